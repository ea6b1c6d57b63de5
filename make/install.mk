# `make install PREFIX=...` installs the C library, the command, and a shim for every MPI it finds.

.PHONY: install install-command install-shims

install: build-packages install-library install-command install-shims ## Installs the C library, the command and the shims under PREFIX

install-command: ## Installs the `onesided` command
	$(CARGO) build $(or $(SELECT),--features cli) --profile $(PROFILE)
	install -D -m 755 $(TARGET_DIR)/$(PROFILE:dev=debug)/onesided '$(DESTDIR)$(PREFIX)/bin/onesided'

# The command finds them from its own place, so they ignore LIBDIR. MPICC may name several wrappers.
install-shims: ## Installs a shim for each MPI found, or each in MPICC
	MAKE='$(MAKE)' TARGET_DIR='$(TARGET_DIR)' make/install-shims '$(DESTDIR)$(PREFIX)/lib/onesided' \
	    $(if $(filter command,$(origin MPICC)),$(MPICC))
