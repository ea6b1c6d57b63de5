# The package with NIXL's API, the long checks of agents, and their benchmark; see docs/agents.md.

CLIENTS ?= 1000
FUZZ_CASES ?= 100000
NIXL_VERSION := 1.5.2

TESTS += test-nixl

.PHONY: develop-nixl test-churn test-fuzz bench-transfer

develop-nixl: develop-python
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --force-reinstall --no-deps ./ffi/nixl

test-nixl: develop-nixl ## The tests of the package with NIXL's API
	$(VENV)/bin/pytest -q -p no:cacheprovider ffi/nixl/tests

test-churn: packages ## Long: an agent outlives CLIENTS killed clients
	CLIENTS=$(CLIENTS) $(CARGO) test --test agent -- --nocapture churn::

test-fuzz: packages ## Long: FUZZ_CASES generated connections to an agent
	FUZZ_CASES=$(FUZZ_CASES) $(CARGO) test --lib --test agent -- agent::tests generated_frames

# TRANSFER takes the flags of benches/transfer.py. Without its dependencies, NIXL needs no GPU.
bench-transfer: DEVELOP_PROFILE = release
bench-transfer: develop-nixl ## Agents and ffi/nixl against NIXL
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --no-deps nixl-cu12==$(NIXL_VERSION)
	$(VENV)/bin/python benches/transfer.py $(TRANSFER)
