/* What all stages of compiling a schema share: memory, a budget, and the way out.
 * Nothing is freed singly, so a failure simply jumps back to infer_grammar_new. */
#ifndef INFER_SCHEMA_BUILD_H
#define INFER_SCHEMA_BUILD_H

#include <jansson.h>
#include <setjmp.h>

#include "gguf/base/error.h"

/* The limits of docs/schemas.md. */
#define SCHEMA_MAX_TEXT_BYTES ((size_t)1 << 20)
#define SCHEMA_MAX_MEMORY_BYTES ((size_t)64 << 20)
#define SCHEMA_MAX_STEPS 30000000
#define SCHEMA_MAX_DEPTH 128
#define SCHEMA_MAX_STATES 100000
#define SCHEMA_MAX_CHOICES 1024

#define SCHEMA_UNBOUNDED UINT32_MAX

struct schema_arena {
    struct schema_build *build;
    struct schema_block *blocks;
    char *next;
    size_t n_left, n_bytes;
};

/* From bytes to a pointer. Start from {arena}. */
struct schema_map {
    struct schema_arena *arena;
    struct schema_entry **slots;
    size_t n_slots, n_entries;
};

struct schema_entry {
    void *value; /* NULL at first */
    uint32_t hash;
    uint32_t number; /* how many came before it */
    size_t n_bytes;
    _Alignas(uint64_t) char key[];
};

struct schema_place {
    const json_t *schema;
    const char *keyword; /* or NULL */
};

struct schema_build {
    struct schema_arena kept;                       /* becomes the grammar's */
    struct schema_arena scratch;                    /* emptied after each automaton */
    struct schema_map patterns[2], names, products; /* automata and classes that are made already */
    size_t n_steps;
    const json_t *root;
    struct schema_place place; /* what a failure is blamed on */
    jmp_buf *escape;
    int rc;
    struct gguf_error reason;
};

_Noreturn void schema_fail(struct schema_build *build, int code, const char *format, ...)
    GGUF_PRINTF(3);
/* Put the reason and its place into words. */
int schema_explain(const struct schema_build *build, struct gguf_error *err);

/* Every loop whose length a schema can choose must allocate or be charged. */
void schema_charge(struct schema_build *build, size_t n_steps);

/* Zeroed, and never NULL. */
void *schema_allocate(struct schema_arena *arena, size_t count, size_t size)
    __attribute__((returns_nonnull));
void *schema_copy(struct schema_arena *arena, const void *bytes, size_t n_bytes)
    __attribute__((returns_nonnull));
void schema_arena_clear(struct schema_arena *arena);

/* Append to an array that has grown in no other way. */
void *schema_make_room(struct schema_arena *arena, void *items, size_t count, size_t size)
    __attribute__((returns_nonnull));
#define SCHEMA_PUSH(arena, items, count, ...)                                                      \
    do {                                                                                           \
        __typeof__(*(items)) pushed = __VA_ARGS__;                                                 \
        (items) = schema_make_room(arena, items, count, sizeof(__typeof__(pushed)));               \
        (items)[(count)++] = pushed;                                                               \
    } while (0)

/* The entry for this key, which is made if there is none. It never moves. */
struct schema_entry *schema_enter(struct schema_map *map, const void *key, size_t n_bytes);

static inline struct gguf_str schema_string(const json_t *string)
{
    return (struct gguf_str){json_string_value(string), json_string_length(string)};
}

/* jansson's own loop lacks const, and cuts a name at a NUL. */
#define SCHEMA_EACH_MEMBER(object, member)                                                         \
    for (void *(member) = json_object_iter((json_t *)(object)); (member);                          \
         (member) = json_object_iter_next((json_t *)(object), member))

static inline struct gguf_str schema_member_name(void *member)
{
    return (struct gguf_str){json_object_iter_key(member), json_object_iter_key_len(member)};
}

#endif
