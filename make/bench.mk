# The benchmarks of docs/performance.md and docs/benchmarks.md. Run them on an idle machine.

export PEERS ?= $(HOME)/.cache/onesided-peers
BENCH_DIR := $(TARGET_DIR)/bench

.PHONY: bench bench-collectives bench-docs bench-figures bench-peers bench-shim

# COMPARE takes the flags of benches/compare.py, such as --tables tcp-create --rounds 1.
bench: bench-shim ## Windows against other MPI libraries
	$(MAKE) install-command PREFIX=$(BENCH_DIR)
	benches/compare.py --shim $(BENCH_DIR)/libonesided_mpi.so --command $(BENCH_DIR)/bin/onesided \
	    --save $(BENCH_DIR) $(COMPARE)
	benches/report.py $(BENCH_DIR) --page $(BENCH_DIR)/tables.md --chart $(BENCH_DIR)/chart.svg

bench-docs: ## Copies what `make bench` measured into the manual
	benches/report.py $(BENCH_DIR) --brief --page docs/performance.md --chart docs/performance.svg

# FIGURES names some of them; all by default.
bench-figures: bench-peers ## The manual's other figures
	$(CARGO) bench --bench figures -- $(FIGURES)

# LINKS is shm or tcp; both by default.
bench-collectives: bench-peers ## Collective calls against MPI's
	$(MAKE) install-library PREFIX=$(BENCH_DIR)/c
	python3 benches/collectives.py $(BENCH_DIR)/c $(LINKS)

bench-peers: build-packages
	@make/install-packages libopenmpi-dev iproute2 binutils python3-venv
	benches/install-peers $(PEERS)

bench-shim: bench-peers
	$(MAKE) shim MPICC=mpicc.openmpi OUT=$(BENCH_DIR)

CHECKS += check-bench

check-bench: $(TARGET_DIR)/venv/ready
	$(TARGET_DIR)/venv/bin/pytest -q -p no:cacheprovider benches
