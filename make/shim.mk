# `make shim MPICC=<wrapper> OUT=<dir>` writes <dir>/libonesided_mpi.so for that wrapper's MPI, and
# beside it the library of `onesided run --share-heap`.

MPICC ?= mpicc
OUT ?= $(TARGET_DIR)/shim
PROFILE ?= release
# SELECT replaces the packages that cargo is asked for, so that the tests can share their build.

PACKAGES += g++ gfortran libmpich-dev libopenmpi-dev python3-numpy

.PHONY: shim

# Optimising at link time would compile the runtime again for each MPI. The quick paths are inlined
# without that.
shim: ## The shim for the MPI of MPICC, in the folder OUT
	@command -v '$(MPICC)' > /dev/null || { echo 'no $(MPICC): set MPICC to the C wrapper of an MPI' >&2; exit 1; }
	MPICC='$(MPICC)' $(CARGO) build $(or $(SELECT),--package onesided-mpi) --profile $(PROFILE) \
	    --config profile.release.lto=false
	install -D -m 755 $(TARGET_DIR)/$(PROFILE:dev=debug)/libonesided_mpi.so '$(OUT)/libonesided_mpi.so'
	$(CC) -O2 -Wall -Wextra -Werror -fPIC -fno-builtin -shared ffi/mpi/heap/malloc.c -ldl -o '$(OUT)/libonesided_heap.so'

# The standard ABI needs MPICH 5, which this takes from conda-forge unless MPICH_DIR names one.
.PHONY: test-abi
test-abi: packages $(if $(MPICH_DIR),,bench-peers) ## Long: the shim for the standard ABI
	MPICC=$(MPICH_5)/bin/mpicc_abi $(CARGO) clippy --package onesided-mpi -- -D warnings
	MPICH_DIR=$(MPICH_5) $(CARGO) test --package onesided-mpi --test shim -- --ignored standard_abi

MPICH_5 = $(abspath $(or $(MPICH_DIR),$(PEERS)/mpich))

.PHONY: test-vendors
test-vendors: packages bench-peers ## Long: the shim of Debian's MPICH on Intel MPI, MVAPICH and MPICH 5
	benches/install-peers $(PEERS) mvapich
	PEERS=$(abspath $(PEERS)) $(CARGO) test $(EVERYTHING) --test shim -- --ignored family

# NWCHEM takes the flags of benches/nwchem, such as --transports tcp --rounds 1.
.PHONY: bench-nwchem
bench-nwchem: bench-shim ## NWChem with and without the shim
	@make/install-packages nwchem-openmpi
	PYTHONPATH=benches python3 -m nwchem --shim $(BENCH_DIR)/libonesided_mpi.so $(NWCHEM)
