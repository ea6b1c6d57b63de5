# What was written against the latest release must work on today's code.

RELEASE := 9d07c92
RELEASED := $(TARGET_DIR)/released-$(RELEASE)

PACKAGES += git
TESTS += test-compat

$(RELEASED)/ready:
	mkdir -p $(@D)
	git archive --output $(@D)/sources.tar $(RELEASE)
	tar -xf $(@D)/sources.tar -C $(@D)
	touch $@

test-compat: $(RELEASED)/ready develop-python ## The latest release's programs, on today's libraries
	CARGO='$(CARGO)' MPIRUN='$(MPIRUN)' TARGET_DIR='$(TARGET_DIR)' make/test-compat '$(RELEASED)'
