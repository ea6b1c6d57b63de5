# The collections against bucketing by hand. Run it on an idle machine.

.PHONY: bench-irregular

# COMPARE takes the flags of benches/irregular/kernels.py, such as --links shm --ranks 8.
bench-irregular: build-packages ## Mailboxes, maps and arrays against MPI's Alltoallv
	@make/install-packages libopenmpi-dev python3
	$(CARGO) build --release --package onesided-irregular
	mpicc.openmpi -O3 -Wall -Wextra -Werror -o $(TARGET_DIR)/release/buckets benches/irregular/buckets.c
	MPIRUN='$(MPIRUN)' python3 benches/irregular/kernels.py $(TARGET_DIR)/release $(COMPARE)
