# What was written against the latest release must work on today's code.
# `make test-compat` builds and runs it; `make test-semver` compares the two Rust APIs.

RELEASE := c040333
RELEASED := $(TARGET_DIR)/released-$(RELEASE)

PACKAGES += git
CHECKS += test-compat

.PHONY: test-semver

$(RELEASED)/ready:
	mkdir -p $(@D)
	git archive --output $(@D)/sources.tar $(RELEASE)
	tar -xf $(@D)/sources.tar -C $(@D)
	touch $@

test-compat: $(RELEASED)/ready develop-python
	CARGO='$(CARGO)' MPIRUN='$(MPIRUN)' TARGET_DIR='$(TARGET_DIR)' make/test-compat '$(RELEASED)'

# A patch release may break nothing. The tool takes minutes to build, so this is outside `make test`.
test-semver: build-packages
	$(CARGO) semver-checks --version || $(CARGO) install --locked cargo-semver-checks
	$(CARGO) semver-checks --package onesided --baseline-rev $(RELEASE) --release-type patch
