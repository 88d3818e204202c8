/* Arenas, maps and failures for compiling a schema. */
#include "infer/schema/build.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#define BLOCK_BYTES ((size_t)16 << 10)
#define SIMPLIFY "simplify the schema"

struct schema_block {
    struct schema_block *next;
    uint64_t bytes[];
};

void schema_fail(struct schema_build *build, int code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(build->reason.message, sizeof build->reason.message, format, arguments);
    va_end(arguments);
    build->rc = code;
    longjmp(*build->escape, 1);
}

/* Append the JSON pointer from `json` down to `wanted`, if that is within it. */
static bool put_pointer(const json_t *json, const json_t *wanted, size_t depth,
                        struct gguf_buf *out)
{
    size_t start = out->n_bytes;
    if (json == wanted || depth > SCHEMA_MAX_DEPTH)
        return json == wanted;
    for (size_t i = 0; i < json_array_size(json); i++) {
        gguf_buf_printf(out, "/%zu", i);
        if (put_pointer(json_array_get(json, i), wanted, depth + 1, out))
            return true;
        gguf_buf_cut(out, start);
    }
    SCHEMA_EACH_MEMBER (json, member) {
        gguf_buf_putc(out, '/');
        gguf_buf_put(out, schema_member_name(member));
        if (put_pointer(json_object_iter_value(member), wanted, depth + 1, out))
            return true;
        gguf_buf_cut(out, start);
    }
    return false;
}

int schema_explain(const struct schema_build *build, struct gguf_error *err)
{
    if (build->rc == -ENOMEM)
        return gguf_fail_memory(err);
    struct gguf_buf pointer = {0};
    gguf_buf_putc(&pointer, '#');
    put_pointer(build->root, build->place.schema, 0, &pointer);
    struct gguf_quoted where = gguf_quote(gguf_buf_str(&pointer));
    gguf_buf_free(&pointer);
    if (!build->place.keyword)
        return gguf_fail(err, build->rc, "the schema at %s %s", where.text, build->reason.message);
    return gguf_fail(err, build->rc, "%s in the schema at %s %s",
                     gguf_quote(gguf_str_of(build->place.keyword)).text, where.text,
                     build->reason.message);
}

void schema_charge(struct schema_build *build, size_t n_steps)
{
    build->n_steps += n_steps;
    if (build->n_steps > SCHEMA_MAX_STEPS)
        schema_fail(build, -EFBIG, "takes more than %d million steps to compile; " SIMPLIFY,
                    SCHEMA_MAX_STEPS / 1000000);
}

static void add_block(struct schema_arena *arena, size_t n_bytes)
{
    struct schema_build *build = arena->build;
    if (build->kept.n_bytes + build->scratch.n_bytes + n_bytes > SCHEMA_MAX_MEMORY_BYTES)
        schema_fail(build, -EFBIG, "takes more than %zu MiB to compile; " SIMPLIFY,
                    SCHEMA_MAX_MEMORY_BYTES >> 20);
    struct schema_block *block = malloc(sizeof *block + n_bytes);
    if (!block)
        schema_fail(build, -ENOMEM, "finds no memory");
    block->next = arena->blocks;
    arena->blocks = block;
    arena->next = (char *)block->bytes;
    arena->n_left = n_bytes;
    arena->n_bytes += n_bytes;
}

void *schema_allocate(struct schema_arena *arena, size_t count, size_t size)
{
    size_t n_bytes = gguf_round_up(count * size, sizeof(uint64_t));
    if (!arena->next || n_bytes > arena->n_left)
        add_block(arena, GGUF_MAX(n_bytes, BLOCK_BYTES));
    schema_charge(arena->build, 1 + n_bytes / 64);
    char *bytes = arena->next;
    arena->next += n_bytes;
    arena->n_left -= n_bytes;
    return memset(bytes, 0, n_bytes);
}

void *schema_copy(struct schema_arena *arena, const void *bytes, size_t n_bytes)
{
    void *copy = schema_allocate(arena, n_bytes, 1);
    return n_bytes ? memcpy(copy, bytes, n_bytes) : copy;
}

void schema_arena_clear(struct schema_arena *arena)
{
    for (struct schema_block *block = arena->blocks, *next; block; block = next) {
        next = block->next;
        free(block);
    }
    *arena = (struct schema_arena){.build = arena->build};
}

/* The capacity is the next power of two. */
void *schema_make_room(struct schema_arena *arena, void *items, size_t count, size_t size)
{
    if (count & (count - 1))
        return items;
    void *larger = schema_allocate(arena, GGUF_MAX(2 * count, 1), size);
    return count ? memcpy(larger, items, count * size) : larger;
}

static struct schema_entry **find_slot(struct schema_map *map, uint32_t hash, struct gguf_str key)
{
    for (size_t at = hash;; at++) {
        struct schema_entry **slot = &map->slots[at & (map->n_slots - 1)];
        schema_charge(map->arena->build, 1);
        if (!*slot || ((*slot)->hash == hash &&
                       gguf_str_equal(key, (struct gguf_str){(*slot)->key, (*slot)->n_bytes})))
            return slot;
    }
}

static void enlarge(struct schema_map *map)
{
    struct schema_map larger = *map;
    larger.n_slots = GGUF_MAX(4 * map->n_slots, 64);
    larger.slots = schema_allocate(map->arena, larger.n_slots, sizeof(struct schema_entry *));
    for (size_t i = 0; i < map->n_slots; i++) {
        struct schema_entry *entry = map->slots[i];
        if (entry)
            *find_slot(&larger, entry->hash, (struct gguf_str){entry->key, entry->n_bytes}) = entry;
    }
    *map = larger;
}

struct schema_entry *schema_enter(struct schema_map *map, const void *key, size_t n_bytes)
{
    if (2 * map->n_entries >= map->n_slots)
        enlarge(map);
    struct gguf_str bytes = {n_bytes ? key : "", n_bytes};
    uint32_t hash = (uint32_t)XXH3_64bits(bytes.bytes, n_bytes);
    schema_charge(map->arena->build, n_bytes / 64);
    struct schema_entry **slot = find_slot(map, hash, bytes);
    if (!*slot) {
        *slot = schema_allocate(map->arena, 1, sizeof **slot + n_bytes);
        **slot = (struct schema_entry){NULL, hash, (uint32_t)map->n_entries++, n_bytes};
        memcpy((*slot)->key, bytes.bytes, n_bytes);
    }
    return *slot;
}
