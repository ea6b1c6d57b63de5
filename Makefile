# `make help` lists the targets. Each file in make/ adds those of one area, with its Debian PACKAGES,
# its CHECKS, which start no ranks, and its TESTS.

.DEFAULT_GOAL := build
.NOTPARALLEL:

CARGO ?= cargo
RANKS ?= 4
FILE ?= README.md
TARGET_DIR := $(abspath $(or $(CARGO_TARGET_DIR),target))

# Looked up on use, since the launcher may have just been installed.
MPIRUN ?= $(shell command -v mpirun.openmpi || echo mpirun) \
    --allow-run-as-root --oversubscribe --bind-to none

# Whatever runs from here stays on loopback.
export UCX_NET_DEVICES ?= lo
export OMPI_MCA_oob_tcp_if_include ?= lo
export OMPI_MCA_btl_tcp_if_include ?= lo

BUILD_PACKAGES := gcc libc6-dev pkg-config libclang-dev libucx-dev openmpi-bin libpmix2
PACKAGES := $(BUILD_PACKAGES) mpich
CHECKS := check-rust test-docs
TESTS :=
EVERYTHING := --workspace --all-features

include $(wildcard make/*.mk)

.PHONY: help build run test check build-packages packages test-rust $(CHECKS) $(TESTS)

help: ## This list
	@awk -F ':.* ## ' 'FNR == 1 && NR > 1 { print "" } /^[a-z]/ && NF == 2 { printf "%-18s %s\n", $$1, $$2 }' \
	    Makefile $(sort $(wildcard make/*.mk))

build: build-packages ## The Rust library, optimised
	$(CARGO) build --release

# These mostly build each crate once, and start no debugger.
run test: export CARGO_INCREMENTAL ?= 0
run test: export CARGO_PROFILE_DEV_DEBUG ?= false

run: PROFILE = dev
run: export CARGO_PROFILE_DEV_DEBUG_ASSERTIONS ?= false
run: build-packages ## Counts the byte pairs of FILE on RANKS ranks; PROFILE=release optimises it
	$(CARGO) build --package onesided-quickstart --profile $(PROFILE)
	$(MPIRUN) -n $(RANKS) $(TARGET_DIR)/$(PROFILE:dev=debug)/histogram $(FILE)

# Ranks spend much of a test waiting. The checks, which have no time limits, take the cores meanwhile.
test: packages ## Every check, and every test that is not listed here as long
	$(CARGO) build $(EVERYTHING) --lib --tests --examples
	make/side-by-side '$(MAKE) test-rust' \
	    'nice -n 19 $(MAKE) check && $(MAKE) -o develop-python $(TESTS)'

check: $(CHECKS) ## The linters, and the examples in the documentation

test-rust: ## The Rust, C and MPI tests, and a short run of the simulator
	$(CARGO) test $(EVERYTHING) --tests

test-docs:
	$(CARGO) test $(EVERYTHING) --doc

# Part of the shim depends on its MPI. The second pass checks nothing else again.
check-rust:
	$(CARGO) fmt --all --check
	for wrapper in mpicc.mpich mpicc.openmpi; do \
	    MPICC=$$wrapper $(CARGO) clippy $(EVERYTHING) --all-targets -- -D warnings || exit; done
	RUSTDOCFLAGS='-D warnings' $(CARGO) doc --workspace --exclude onesided-sim --no-deps --lib

build-packages:
	@make/install-packages $(BUILD_PACKAGES)

packages:
	@make/install-packages $(sort $(PACKAGES))
