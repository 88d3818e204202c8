# `make` builds build/ggufs and installs nothing. docs/development.md describes the other targets.
VERSION := 0.1.0
BUILD ?= build
CFLAGS ?= -O2 -g
PKG_CONFIG ?= pkg-config

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SECONDARY:

PACKAGES := fuse3 openblas libpcre2-8 jansson libutf8proc libxxhash
# Contraction stays off so that results do not depend on the compiler or the CPU.
COMPILE_FLAGS = -std=c11 -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -DGGUFS_VERSION='"$(VERSION)"' -I. \
	-pthread -ffp-contract=off -Wall -Wextra -Wshadow -Wmissing-prototypes -Wvla \
	$(PACKAGE_FLAGS) $(CPPFLAGS)
PACKAGE_FLAGS := $(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --silence-errors --cflags $(PACKAGES)))
LIBRARIES := -Wl,--as-needed $(shell $(PKG_CONFIG) --silence-errors --libs $(PACKAGES)) -lm -pthread

SOURCES := $(sort $(shell find gguf infer fs -name '*.c'))
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o)
ARCHIVE := $(BUILD)/libggufs.a

# Sets TARGET_FLAGS for the files that are built for one instruction set.
-include infer/simd/targets.mk
include tests/rules.mk

.PHONY: all clean
all: $(BUILD)/ggufs

$(BUILD)/ggufs: $(BUILD)/fs/main.o $(ARCHIVE)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBRARIES) $(LDLIBS)

$(ARCHIVE): $(filter-out $(BUILD)/fs/main.o,$(OBJECTS))
	@rm -f $@
	@$(AR) rcs $@ $^

$(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	@echo "  CC $<"
	@$(CC) $(COMPILE_FLAGS) $(CFLAGS) $(TARGET_FLAGS) -MMD -MP -c -o $@ $<

clean:
	rm -rf $(BUILD)

-include $(OBJECTS:.o=.d) $(TEST_SOURCES:%.c=$(BUILD)/%.d)
