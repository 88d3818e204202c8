/* A run's memory and failures. */
#include "infer/jinja/run.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* One to an allocation, so that sanitizers see every overrun. */
struct jinja_block {
    struct jinja_block *next;
    max_align_t content[];
};
#define BLOCK_OVERHEAD (2 * sizeof(struct jinja_block))

int jinja_protect(struct jinja_run *run, void (*body)(struct jinja_run *, void *), void *context,
                  struct gguf_error *err)
{
    jmp_buf escape;
    run->err = err;
    run->escape = &escape;
    if (setjmp(escape) == 0)
        body(run, context);
    run->escape = NULL;
    return run->code;
}

void jinja_run_free(struct jinja_run *run)
{
    json_decref(run->parsed);
    run->parsed = NULL;
    while (run->blocks) {
        struct jinja_block *block = run->blocks;
        run->blocks = block->next;
        free(block);
    }
}

static _Noreturn void escape(struct jinja_run *run, int code, const char *cause)
{
    if (run->line)
        gguf_error_set(run->err, "line %d: %s", run->line, cause);
    else
        gguf_error_set(run->err, "%s", cause);
    run->code = code;
    longjmp(*run->escape, 1);
}

void jinja_fail(struct jinja_run *run, const char *format, ...)
{
    char cause[800];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    escape(run, -EINVAL, cause);
}

void jinja_fail_limit(struct jinja_run *run, const char *what, size_t limit)
{
    char cause[200];
    snprintf(cause, sizeof cause,
             "the template %s than the limit of %zu; simplify it or give it less input", what,
             limit);
    escape(run, -EFBIG, cause);
}

void *jinja_allocate(struct jinja_run *run, size_t count, size_t size)
{
    size_t n_bytes;
    if (__builtin_mul_overflow(count, size, &n_bytes) || n_bytes > JINJA_MAX_MEMORY ||
        (run->n_bytes += n_bytes + BLOCK_OVERHEAD) > JINJA_MAX_MEMORY)
        jinja_fail_limit(run, "needs more MiB of memory", JINJA_MAX_MEMORY >> 20);
    struct jinja_block *block = calloc(1, sizeof *block + n_bytes);
    if (!block)
        escape(run, -ENOMEM, "out of memory; close other programs or raise the memory limit");
    block->next = run->blocks;
    run->blocks = block;
    return block->content;
}

void *jinja_reserve(struct jinja_run *run, void *items, size_t count, size_t *capacity,
                    size_t needed, size_t size)
{
    if (items && needed <= *capacity)
        return items;
    *capacity = GGUF_MAX(needed, count + count / 2) + 64 / size;
    void *larger = jinja_allocate(run, *capacity, size);
    return items ? memcpy(larger, items, count * size) : larger;
}
