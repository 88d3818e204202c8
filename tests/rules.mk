# Tests, benchmarks and linters.
# Under tests/, a .c file with a .h beside it supports its folder; any other is a program.
TEST_SOURCES := $(sort $(shell find tests -name '*.c'))
SUPPORT_SOURCES := $(filter $(patsubst %.h,%.c,$(shell find tests -name '*.h')),$(TEST_SOURCES))
support_in = $(patsubst %.c,$(BUILD)/%.o,$(filter tests/$(1)/%,$(SUPPORT_SOURCES)))

CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/ggufs
ifdef CROSS
TRIPLET := $(CROSS)-linux-gnu
SYSROOT_LIBRARIES := $(SYSROOT)/usr/lib/$(TRIPLET)
override CC := $(TRIPLET)-gcc --sysroot=$(SYSROOT)
PACKAGE_FLAGS := -isystem $(SYSROOT)/usr/include/fuse3
LIBRARIES := -L$(SYSROOT_LIBRARIES) $(filter-out -L%,$(LIBRARIES))
# Only arithmetic can depend on the optimiser, or takes longer to emulate than to optimise.
$(foreach folder,gguf/blocks infer/simd infer/compute tests,$(BUILD)/$(folder)/%.o): \
	override CFLAGS += -O2
endif

.SECONDEXPANSION:
$(BUILD)/tests/fuzz/%: PROGRAM_FLAGS := -fsanitize=fuzzer
$(BUILD)/tests/%: $(BUILD)/tests/%.o $$(call support_in,$$(*D)) $(ARCHIVE)
	@echo "  LD $@"
	@$(CC) $(CFLAGS) $(LDFLAGS) $(PROGRAM_FLAGS) -o $@ $^ $(LIBRARIES) -lcmocka $(LDLIBS)

# A variant is the whole build again in a folder of its own: `make build/asan/ggufs`.
ifeq ($(BUILD),build)
# Line numbers are all that a report needs, and compiling these is half of what the tests cost.
SANITIZE := -O1 -g1 -fno-omit-frame-pointer -fsanitize=address,undefined -fno-sanitize-recover=all
.PHONY: FORCE
build/asan/%: FORCE
	@$(MAKE) --no-print-directory BUILD=build/asan CFLAGS='$(SANITIZE)' $@
build/tsan/%: FORCE
	@$(MAKE) --no-print-directory BUILD=build/tsan CC=clang CFLAGS='-O1 -g1 -fsanitize=thread' $@
build/fuzz/%: FORCE
	@$(MAKE) --no-print-directory BUILD=build/fuzz CC=clang \
		CFLAGS='$(SANITIZE) -fsanitize=fuzzer-no-link' $@
build/aarch64/%: FORCE
	@$(MAKE) --no-print-directory BUILD=build/aarch64 CFLAGS=-O0 CROSS=aarch64 \
		SYSROOT=$(CACHE)/sysroot-arm64 $@
build/s390x/%: FORCE
	@$(MAKE) --no-print-directory BUILD=build/s390x CFLAGS=-O0 CROSS=s390x \
		SYSROOT=$(CACHE)/sysroot-s390x $@
endif

.PHONY: test bench fuzz lint lint-c lint-format lint-python lint-shell
PYTHON := PYTHONPATH=tests .venv/bin/python

test:
	@.ci/deps test
	@$(MAKE) --no-print-directory $(JOBS) all
	@$(PYTHON) -m pytest -q -n auto --dist worksteal tests $(TESTS)

bench:
	@.ci/deps test
	@$(MAKE) --no-print-directory $(JOBS) all
	@$(PYTHON) -m bench $(BENCH)

fuzz:
	@.ci/deps test
	@$(PYTHON) -m tools.fuzzing $(or $(FUZZ_SECONDS),600) $(TARGETS)

EXAMPLE_SOURCES := $(wildcard examples/*.c)
C_FILES := $(shell find gguf infer fs tests examples -name '*.[ch]' -o -name '*.inc')
SHELL_FILES := $(wildcard .ci/*) $(shell find fs tests examples -name '*.sh' -o -name '*.bash')

lint: lint-format lint-python lint-shell
	.ci/layers
	@$(MAKE) --no-print-directory BUILD=build/lint lint-c

# Here an object is only a stamp. Its name gives it the flags that the real one gets.
ifeq ($(BUILD),build/lint)
LINT_STAMPS := $(patsubst %.c,$(BUILD)/%.o,$(SOURCES) $(EXAMPLE_SOURCES) $(TEST_SOURCES))
lint-c: $(LINT_STAMPS)
$(LINT_STAMPS): $(BUILD)/%.o: %.c .clang-tidy
	@mkdir -p $(@D)
	@$(CC) $(COMPILE_FLAGS) $(TARGET_FLAGS) $(if $(filter tests/%,$<),,-Werror) -fsyntax-only \
		-MMD -MP -MT $@ -MF $(@:.o=.d) $<
	@clang-tidy --quiet $< -- $(COMPILE_FLAGS) $(TARGET_FLAGS) -fno-caret-diagnostics
	@touch $@
endif

lint-format:
	@clang-format --dry-run -Werror $(C_FILES)

lint-python:
	.venv/bin/ruff format -q --check --no-cache .
	.venv/bin/ruff check -q --no-cache .
	cd examples && ../.venv/bin/mypy --config-file ../.mypy.ini .

lint-shell:
	@shellcheck $(SHELL_FILES)
