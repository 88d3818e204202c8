# `make` builds build/ggufs and installs nothing. docs/development.md describes the other targets.
VERSION := 0.1.0
BUILD ?= build
CFLAGS ?= -O2 -g
PKG_CONFIG ?= pkg-config
PREFIX ?= /usr/local
JOBS := $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SECONDARY:

# OpenBLAS, libcurl and libmicrohttpd are loaded at run time. Building needs the last two's headers.
PACKAGES := 'fuse3 >= 3.14' 'libpcre2-8 >= 10.40' 'jansson >= 2.14' libutf8proc 'libxxhash >= 0.8' \
	nettle libedit
HEADERS := 'libcurl >= 7.85' 'libmicrohttpd >= 0.9.75'
# Contraction stays off so that results do not depend on the compiler or the CPU.
COMPILE_FLAGS = -std=c11 -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -DGGUFS_VERSION='"$(VERSION)"' -I. \
	-pthread -ffp-contract=off -Wall -Wextra -Wshadow -Wmissing-prototypes -Wvla \
	$(PACKAGE_FLAGS) $(CPPFLAGS)
PACKAGE_FLAGS := $(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --silence-errors --cflags $(PACKAGES) $(HEADERS)))
# libfuse ends its threads by cancelling them. For that glibc loads libgcc_s, unless it is there
# already, and aborts if no descriptor or memory is left.
LIBRARIES := -Wl,--no-as-needed -lgcc_s \
	-Wl,--as-needed $(shell $(PKG_CONFIG) --silence-errors --libs $(PACKAGES)) -lm -pthread

SOURCES := $(sort $(shell find gguf infer fs -name '*.c'))
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o)
ARCHIVE := $(BUILD)/libggufs.a

# Sets TARGET_FLAGS for the files that are built for one instruction set.
-include infer/simd/targets.mk
include tests/rules.mk

.PHONY: all libraries deps demo install uninstall deb clean
all: $(BUILD)/ggufs

$(BUILD)/ggufs: $(BUILD)/fs/main.o $(ARCHIVE)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBRARIES) $(LDLIBS)

$(ARCHIVE): $(filter-out $(BUILD)/fs/main.o,$(OBJECTS))
	@rm -f $@
	@$(AR) rcs $@ $^

TOO_OLD := Debian 12 and later have all that is needed, and 'make deps' installs it there.
libraries:
	@$(PKG_CONFIG) --print-errors --short-errors --exists $(PACKAGES) $(HEADERS) || \
		{ echo "A library is missing or too old. $(TOO_OLD)" >&2; exit 1; }
	@echo '_Static_assert(__GLIBC_PREREQ(2, 34), "glibc is too old");' | \
		$(CC) $(CPPFLAGS) -include features.h -fsyntax-only -xc - || \
		{ echo "Building needs a C compiler and glibc 2.34 or later. $(TOO_OLD)" >&2; exit 1; }

$(BUILD)/%.o: %.c | libraries
	@mkdir -p $(@D)
	@echo "  CC $<"
	@$(CC) $(COMPILE_FLAGS) $(CFLAGS) $(TARGET_FLAGS) -MMD -MP -c -o $@ $<

deps:
	@.ci/deps test

# A second make builds, since this one looked for the libraries before they were installed.
demo:
	@.ci/deps demo
	@$(MAKE) --no-print-directory $(JOBS) all
	@GGUFS=$(BUILD)/ggufs examples/demo.sh "$$MODEL"

$(BUILD)/ggufs.1: docs/ggufs.1.scd
	@mkdir -p $(@D)
	scdoc <$< >$@

PROGRAM = $(DESTDIR)$(PREFIX)/bin/ggufs
MANUAL = $(DESTDIR)$(PREFIX)/share/man/man1/ggufs.1
COMPLETION = $(DESTDIR)$(PREFIX)/share/bash-completion/completions/ggufs

install: $(BUILD)/ggufs $(BUILD)/ggufs.1
	install -D -m 755 $(BUILD)/ggufs "$(PROGRAM)"
	install -D -m 644 $(BUILD)/ggufs.1 "$(MANUAL)"
	install -D -m 644 fs/package/completion.bash "$(COMPLETION)"

uninstall:
	rm -f "$(PROGRAM)" "$(MANUAL)" "$(COMPLETION)"

deb:
	rm -rf $(BUILD)/deb
	$(MAKE) --no-print-directory install DESTDIR=$(BUILD)/deb/debian/ggufs PREFIX=/usr
	fs/package/deb.sh $(VERSION) $(BUILD)/deb $(BUILD)

clean:
	rm -rf $(BUILD)

-include $(OBJECTS:.o=.d) $(TEST_SOURCES:%.c=$(BUILD)/%.d)
