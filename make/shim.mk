# `make shim MPICC=<wrapper> OUT=<dir>` writes <dir>/libonesided_mpi.so for that wrapper's MPI.

MPICC ?= mpicc
OUT ?= $(TARGET_DIR)/shim
PROFILE ?= release

# Only the wrapper's flags are used, since the compiler that it names may not be installed.
MPI_FLAGS = $(filter -%,$(shell $(MPICC) -show))
MPI_RPATH = $(patsubst -L%,-Xlinker -rpath=%,$(filter -L%,$(MPI_FLAGS)))
SHIM_ARCHIVE := $(TARGET_DIR)/$(PROFILE:dev=debug)/libonesided_mpi.a

PACKAGES += gfortran libmpich-dev libopenmpi-dev
CHECKS += check-shim

.PHONY: shim

# -Bsymbolic-functions keeps each PMPI_* from calling a profiler's MPI_* again.
shim:
	@command -v '$(MPICC)' > /dev/null || { echo 'no $(MPICC): set MPICC to the C wrapper of an MPI' >&2; exit 1; }
	MPICC='$(MPICC)' $(CARGO) build --package onesided-mpi --profile $(PROFILE)
	mkdir -p '$(OUT)'
	$(CC) -shared -fPIC -Wall -Wextra -Werror -o '$(OUT)/libonesided_mpi.so' ffi/mpi/src/host/handles.c \
	    -Wl,--whole-archive '$(SHIM_ARCHIVE)' -Wl,--no-whole-archive,--gc-sections,-Bsymbolic-functions \
	    -Wl,--version-script=ffi/mpi/exports.map,-soname,libonesided_mpi.so,-z,nodelete \
	    $(MPI_FLAGS) $(MPI_RPATH) -pthread -ldl -lm

# Part of the shim depends on the host, and check-clippy sees only the default one.
check-shim:
	for wrapper in mpicc.mpich mpicc.openmpi; do \
	    MPICC=$$wrapper $(CARGO) clippy --package onesided-mpi -- -D warnings || exit; done

# The standard ABI needs MPICH 5, which this takes from conda-forge unless MPICH_DIR names one.
.PHONY: test-abi
test-abi: packages $(if $(MPICH_DIR),,bench-peers)
	MPICC=$(MPICH_5)/bin/mpicc_abi $(CARGO) clippy --package onesided-mpi -- -D warnings
	MPICH_DIR=$(MPICH_5) $(CARGO) test --package onesided-mpi --test shim -- --ignored standard_abi

MPICH_5 = $(abspath $(or $(MPICH_DIR),$(PEERS)/mpich))

# NWCHEM takes the flags of benches/nwchem, such as --transports tcp --rounds 1.
.PHONY: bench-nwchem
bench-nwchem: bench-shim
	@make/install-packages nwchem-openmpi
	PYTHONPATH=benches python3 -m nwchem --shim $(BENCH_DIR)/libonesided_mpi.so $(NWCHEM)
