# `make test-slurm` runs Rust, MPI and Python programs under a Slurm of its own. It needs root.

SLURM_PACKAGES := slurmctld slurmd slurm-client slurm-wlm-basic-plugins munge
SLURM_PREFIX := $(TARGET_DIR)/slurm

.PHONY: test-slurm

test-slurm: packages develop-python ## Long: programs under a Slurm of its own, as root
	@make/install-packages $(SLURM_PACKAGES)
	$(CARGO) build --example histogram
	$(MAKE) install-command install-shims PROFILE=dev PREFIX=$(SLURM_PREFIX) \
	    MPICC='mpicc.openmpi mpicc.mpich'
	TARGET_DIR=$(TARGET_DIR) PATH="$(SLURM_PREFIX)/bin:$$PATH" make/with-slurm make/test-slurm
