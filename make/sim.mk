# `make test` runs a few hundred seeds of the simulator without optimisation. This runs many:
# SEEDS of them, from SEED on. SEED alone replays one.

.PHONY: test-sim test-sim-planted scale-sim

test-sim: build-packages ## Long: SEEDS seeds of the simulator
	SEED=$(SEED) SEEDS=$(or $(SEEDS),$(if $(SEED),1,10000)) \
	    $(CARGO) test --profile optimized --package onesided-sim -- --nocapture

# The table of simulated costs in docs/cluster.md.
scale-sim: build-packages ## Long: simulated costs at up to 16,384 ranks
	$(CARGO) test --profile optimized --package onesided-sim -- --ignored --nocapture --test-threads 1 at_scale

test-sim-planted: build-packages ## Long: the simulator finds planted faults
	CARGO=$(CARGO) CARGO_TARGET_DIR=$(TARGET_DIR)/planted make/plant-faults
