# The rsmpi example is a package of its own, because it needs an MPI to build.

PACKAGES += libopenmpi-dev
CHECKS += check-rsmpi

RSMPI := --manifest-path examples/rsmpi/Cargo.toml

check-rsmpi: export CARGO_TARGET_DIR := $(TARGET_DIR)
check-rsmpi: export MPICC = $(shell command -v mpicc.openmpi || echo mpicc)
check-rsmpi:
	$(CARGO) fmt $(RSMPI) --check
	$(CARGO) clippy $(RSMPI) -- -D warnings
	$(CARGO) build $(RSMPI)
	$(MPIRUN) --timeout 60 -n 3 $(TARGET_DIR)/debug/onesided-rsmpi-example
	ONESIDED_SHM=off UCX_TLS=tcp,self \
	    $(MPIRUN) --timeout 60 -n 3 $(TARGET_DIR)/debug/onesided-rsmpi-example
