# The runtime among hosts, devices and failures; see docs/cluster.md.
# `make test` runs the cluster tests and a few kills as part of the Rust tests.

PACKAGES += iproute2 util-linux
GUEST_PACKAGES := qemu-system-x86 busybox-static ibverbs-providers kmod cpio

# Those of tests/api that move data. The rest is too long for an emulator, or calls cargo.
VERBS_TESTS ?= transfers:: accumulate:: atomicity:: requests:: epochs:: dynamic:: batches:: layouts:: model::
KILLS ?= 200
SOAK_SECONDS ?= 600
PLATFORM_TESTS = $(CARGO) test --test platform

.PHONY: test-verbs test-ucx test-kills test-scale test-soak

# The guest cannot write here, so cargo builds outside and has the guest run each test binary.
test-verbs: packages ## Long: the core tests on Soft-RoCE, in an emulated guest
	@make/install-packages $(GUEST_PACKAGES)
	$(IN_GUEST) --test platform -- --ignored verbs::
	$(IN_GUEST) --test agent -- --include-ignored adapter:: endings:: operations:: revocation::
	$(IN_GUEST) --test api -- $(VERBS_TESTS)

IN_GUEST = $(CARGO) test --profile optimized --config "target.'cfg(unix)'.runner = '$(CURDIR)/make/with-soft-roce \
    env HARNESS_SETUPS=verbs,verbs-atomic AGENT_WAY=Rdma HARNESS_SLOWDOWN=10 RUST_TEST_THREADS=1'"

test-ucx: packages ## Long: the Rust tests on the UCX in UCX_DIR
	@test -n '$(UCX_DIR)' || { echo 'usage: make test-ucx UCX_DIR=<prefix of a UCX>' >&2; exit 2; }
	UCX_DIR='$(abspath $(UCX_DIR))' $(CARGO) test --package onesided --all-features

test-kills: packages ## Long: KILLS ranks killed at seeded points
	KILLS=$(KILLS) $(PLATFORM_TESTS) -- --ignored --nocapture many_kills

test-scale: packages ## Long: costs and examples on up to 64 ranks
	$(PLATFORM_TESTS) --profile optimized -- --ignored --nocapture --test-threads 1 scale::

test-soak: packages ## Long: mixed operations for SOAK_SECONDS
	SOAK_SECONDS=$(SOAK_SECONDS) $(PLATFORM_TESTS) --profile optimized -- \
	    --ignored --nocapture --test-threads 3 soak::
