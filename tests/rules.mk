# Test programs. Under tests/, a .c file with a .h beside it is support code; any other is a program.
TEST_SOURCES := $(sort $(shell find tests -name '*.c'))
SUPPORT_SOURCES := $(filter $(patsubst %.h,%.c,$(shell find tests -name '*.h')),$(TEST_SOURCES))
SUPPORT_ARCHIVE := $(BUILD)/libsupport.a

$(SUPPORT_ARCHIVE): $(SUPPORT_SOURCES:%.c=$(BUILD)/%.o)
	@rm -f $@
	@$(AR) rcs $@ $^

$(BUILD)/tests/fuzz/%: PROGRAM_FLAGS := -fsanitize=fuzzer
$(BUILD)/tests/%: $(BUILD)/tests/%.o $(SUPPORT_ARCHIVE) $(ARCHIVE)
	@echo "  LD $@"
	@$(CC) $(CFLAGS) $(LDFLAGS) $(PROGRAM_FLAGS) -o $@ $^ $(LIBRARIES) -lcmocka $(LDLIBS)

# A variant is the whole build again in a folder of its own: `make build/asan/ggufs`.
ifeq ($(BUILD),build)
SANITIZE := -O1 -g -fno-omit-frame-pointer -fsanitize=address,undefined -fno-sanitize-recover=all
.PHONY: FORCE
build/asan/%: FORCE
	@$(MAKE) --no-print-directory BUILD=build/asan CFLAGS='$(SANITIZE)' $@
build/tsan/%: FORCE
	@$(MAKE) --no-print-directory BUILD=build/tsan CC=clang CFLAGS='-O1 -g -fsanitize=thread' $@
build/fuzz/%: FORCE
	@$(MAKE) --no-print-directory BUILD=build/fuzz CC=clang \
		CFLAGS='$(SANITIZE) -fsanitize=fuzzer-no-link' $@
endif
