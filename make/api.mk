# The rsmpi example is a package of its own, because it needs an MPI to build.

PACKAGES += libopenmpi-dev
CHECKS += check-rsmpi
TESTS += test-rsmpi

RSMPI := --manifest-path examples/rsmpi/Cargo.toml
RSMPI_CARGO = CARGO_TARGET_DIR=$(TARGET_DIR) MPICC=$(shell command -v mpicc.openmpi || echo mpicc) $(CARGO)

check-rsmpi:
	$(CARGO) fmt $(RSMPI) --check
	$(RSMPI_CARGO) clippy $(RSMPI) -- -D warnings
	$(RSMPI_CARGO) build $(RSMPI)

test-rsmpi: check-rsmpi ## The example that shares its ranks with rsmpi
	$(MPIRUN) --timeout 60 -n 3 $(TARGET_DIR)/debug/onesided-rsmpi-example
	ONESIDED_SHM=off UCX_TLS=tcp,self \
	    $(MPIRUN) --timeout 60 -n 3 $(TARGET_DIR)/debug/onesided-rsmpi-example
