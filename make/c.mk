# The C library.

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
PROFILE ?= release

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
# Changes only if a program built against an earlier header would break.
SONAME := libonesided.so.0
C_LIBRARY := $(TARGET_DIR)/$(PROFILE:dev=debug)/libonesided_c

PACKAGES += g++

.PHONY: install-library header test-valgrind

# `nodelete`, because the progress thread may outlive a `dlclose`.
install-library: ## Installs the C library under PREFIX
	$(CARGO) rustc --package onesided-c --profile $(PROFILE) --crate-type cdylib,staticlib \
	    -- -C link-arg=-Wl,-soname,$(SONAME),-z,nodelete
	install -D -m 644 ffi/c/include/onesided.h '$(DESTDIR)$(PREFIX)/include/onesided.h'
	install -D -m 644 $(C_LIBRARY).a '$(DESTDIR)$(LIBDIR)/libonesided.a'
	install -m 755 $(C_LIBRARY).so '$(DESTDIR)$(LIBDIR)/libonesided.so.$(VERSION)'
	ln -sf libonesided.so.$(VERSION) '$(DESTDIR)$(LIBDIR)/$(SONAME)'
	ln -sf $(SONAME) '$(DESTDIR)$(LIBDIR)/libonesided.so'
	sed -e 's|@PREFIX@|$(abspath $(PREFIX))|' -e 's|@LIBDIR@|$(abspath $(LIBDIR))|' \
	    -e 's|@VERSION@|$(VERSION)|' ffi/c/onesided.pc.in > $(TARGET_DIR)/onesided.pc
	install -D -m 644 $(TARGET_DIR)/onesided.pc '$(DESTDIR)$(LIBDIR)/pkgconfig/onesided.pc'

header: ## Generates onesided.h again
	UPDATE_HEADER=1 $(CARGO) test --package onesided-c --test abi the_header_is_current

test-valgrind: ## Long: the C tests under Valgrind
	@make/install-packages valgrind
	$(CARGO) test --package onesided-c --test abi valgrind -- --ignored
