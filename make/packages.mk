# `make test-packages` uses each of the four packages from outside the checkout.

.PHONY: test-packages

test-packages: packages wheel ## Long: each package, used from outside the checkout
	CARGO='$(CARGO)' MPIRUN='$(MPIRUN)' PYTHON='$(PYTHON)' TARGET_DIR=$(TARGET_DIR) make/test-packages
