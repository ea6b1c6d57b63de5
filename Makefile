# `make run` builds and runs an example on 4 ranks. `make test` runs every check.
# Each file in make/ adds the targets of one area, with its CHECKS and Debian PACKAGES.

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
CHECKS := check-format check-clippy check-docs test-rust

include $(wildcard make/*.mk)

.PHONY: build run test build-packages packages $(CHECKS)

build: build-packages
	$(CARGO) build --release

run: build-packages
	$(CARGO) build --release --example histogram
	$(MPIRUN) -n $(RANKS) $(TARGET_DIR)/release/examples/histogram $(FILE)

test: packages $(CHECKS)

build-packages:
	@make/install-packages $(BUILD_PACKAGES)

packages:
	@make/install-packages $(sort $(PACKAGES))

check-format:
	$(CARGO) fmt --all --check

check-clippy:
	$(CARGO) clippy --workspace --all-targets --all-features -- -D warnings

check-docs:
	RUSTDOCFLAGS='-D warnings' $(CARGO) doc --workspace --exclude onesided-sim --no-deps --lib

test-rust:
	$(CARGO) test --workspace --all-features
