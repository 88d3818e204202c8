/* One parse or one rendering: its memory, its budgets and its way out.
 *
 * Nearly any operation of the language can fail, so a failure does not return: it jumps back to
 * jinja_protect. Nothing leaks, since all memory belongs to the run and is freed with it. Code in
 * this folder must therefore hold no other resource while it calls anything that takes a run. */
#ifndef INFER_JINJA_RUN_H
#define INFER_JINJA_RUN_H

#include <jansson.h>
#include <setjmp.h>

#include "gguf/base/error.h"

/* A fuzzer would spend its time in running up to the real budgets. */
#ifdef __has_feature
#if __has_feature(coverage_sanitizer)
#define JINJA_MAX_MEMORY ((size_t)4 << 20)
#define JINJA_MAX_STEPS 100000
#endif
#endif
#ifndef JINJA_MAX_STEPS
#define JINJA_MAX_MEMORY ((size_t)512 << 20)
#define JINJA_MAX_STEPS 50000000
#endif
#define JINJA_MAX_DEPTH 1000

enum jinja_flow {
    JINJA_GO_ON,
    JINJA_BREAK,
    JINJA_CONTINUE,
};

/* Start from {0}. */
struct jinja_run {
    struct jinja_block *blocks;
    size_t n_bytes, n_steps;
    int depth;
    int line; /* for messages; 0 before the template is reached */
    int code;
    struct gguf_error *err;
    jmp_buf *escape;
    /* The rest is for rendering. */
    struct jinja_builder *out;
    enum jinja_flow flow;
    struct jinja_binding *spare_bindings;
    json_t *parsed; /* by the latest from_json */
};

/* Call `body`, and return 0 or the code that it failed with. */
int jinja_protect(struct jinja_run *run, void (*body)(struct jinja_run *, void *), void *context,
                  struct gguf_error *err);
void jinja_run_free(struct jinja_run *run);

_Noreturn void jinja_fail(struct jinja_run *run, const char *format, ...) GGUF_PRINTF(2);
/* `what` is followed by the limit: "takes more steps". */
_Noreturn void jinja_fail_limit(struct jinja_run *run, const char *what, size_t limit);

/* Zeroed, and never NULL. */
void *jinja_allocate(struct jinja_run *run, size_t count, size_t size)
    __attribute__((returns_nonnull));
#define JINJA_NEW(run, type) ((type *)jinja_allocate(run, 1, sizeof(type)))
/* Move `count` items to a larger array if `needed` do not fit. The old one stays readable. */
void *jinja_reserve(struct jinja_run *run, void *items, size_t count, size_t *capacity,
                    size_t needed, size_t size) __attribute__((returns_nonnull));

/* Every loop whose length a template can choose must allocate or be charged. */
static inline void jinja_charge(struct jinja_run *run, size_t n_steps)
{
    run->n_steps += n_steps;
    if (run->n_steps > JINJA_MAX_STEPS)
        jinja_fail_limit(run, "takes more steps", JINJA_MAX_STEPS);
}

/* Around every recursion. */
static inline void jinja_enter(struct jinja_run *run)
{
    jinja_charge(run, 1);
    if (++run->depth > JINJA_MAX_DEPTH)
        jinja_fail_limit(run, "nests deeper", JINJA_MAX_DEPTH);
}

static inline void jinja_leave(struct jinja_run *run)
{
    run->depth--;
}

#endif
