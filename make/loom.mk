# `make test` explores the hand-over between threads with few preemptions. This goes deeper.

PREEMPTIONS ?= 4

.PHONY: test-loom

test-loom: ## Long: the hand-over between threads, with more preemptions
	LOOM_MAX_PREEMPTIONS=$(PREEMPTIONS) $(CARGO) test --release --package onesided-loom
