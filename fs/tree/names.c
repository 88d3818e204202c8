/* Escaping names, and the index from file names to a directory's items. */
#include "fs/tree/names.h"

#include <ctype.h>
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <xxhash.h>

#include "fs/tree/tree.h"

/* Version 0.1.0 escaped no control beyond ASCII. Its names are not listed, but they still open. */
enum spelling {
    CURRENT,
    FORMER,
};

/* The file names of one kind of directory in one snapshot. */
struct table {
    struct table *next;
    const struct fs_kind *kind;
    enum spelling spelling;
    bool is_built;
    bool has_respelt; /* some name is not what it formerly was */
    uint64_t generation;
    size_t n_names;
    char **names; /* [n_names] */
    struct gguf_index index;
};

struct fs_names {
    pthread_mutex_t lock;
    struct table *tables;
};

void fs_listing_add(struct fs_listing *listing, const char *name, const struct fs_kind *kind)
{
    gguf_buf_append(&listing->names, name, strlen(name) + 1);
    gguf_buf_putc(&listing->forms, (char)kind->form);
}

void fs_listing_free(struct fs_listing *listing)
{
    gguf_buf_free(&listing->names);
    gguf_buf_free(&listing->forms);
}

void fs_name_unescape(const char *file_name, struct gguf_buf *name)
{
    if (strcmp(file_name, "%") == 0)
        return;
    for (const char *at = file_name; *at; at++) {
        if (*at == '%' && isxdigit((unsigned char)at[1]) && isxdigit((unsigned char)at[2])) {
            gguf_buf_putc(name, (char)strtol((char[]){at[1], at[2], '\0'}, NULL, 16));
            at += 2;
        } else {
            gguf_buf_putc(name, *at);
        }
    }
}

/* Returns whether the spellings differ. */
static bool put_escaped(struct gguf_buf *out, struct gguf_str name, enum spelling spelling)
{
    if (name.n_bytes == 0)
        gguf_buf_putc(out, '%');
    bool is_dots = gguf_str_is(name, ".") || gguf_str_is(name, ".."), is_respelt = false;
    size_t at = is_dots ? 0 : gguf_plain_bytes(name);
    gguf_buf_append(out, name.bytes, at);
    while (at < name.n_bytes) {
        int32_t code;
        size_t n_bytes =
            gguf_first_character((struct gguf_str){name.bytes + at, name.n_bytes - at}, &code);
        if (n_bytes == 0) { /* a terminal of 8 bits takes it for Latin-1 */
            code = (unsigned char)name.bytes[at];
            n_bytes = 1;
        }
        bool is_control = gguf_is_control(code) && (code < 0x80 || spelling == CURRENT);
        is_respelt |= is_control && code >= 0x80;
        for (size_t end = at + n_bytes; at < end; at++) {
            if (is_dots || is_control || code == '/' || code == '%')
                gguf_buf_printf(out, "%%%02X", (unsigned char)name.bytes[at]);
            else
                gguf_buf_putc(out, name.bytes[at]);
        }
    }
    return is_respelt;
}

/* The caller frees it. `number` is 1 for the first of equal names. */
static char *file_name_of(struct table *table, struct gguf_str name, size_t number)
{
    enum {
        HASH_MARK_BYTES = 17
    };
    const struct fs_directory *directory = &table->kind->directory;
    const char *suffix = directory->item_suffix ? directory->item_suffix : "";
    struct gguf_buf out = {0};
    table->has_respelt |= put_escaped(&out, name, table->spelling);
    if (number > 1)
        gguf_buf_printf(&out, "#%zu", number);
    size_t room = NAME_MAX - strlen(suffix);
    if (out.n_bytes > room && !out.failed) {
        uint64_t hash = XXH3_64bits(out.bytes, out.n_bytes);
        size_t n_kept = room - HASH_MARK_BYTES;
        for (int i = 0; i < 3 && (out.bytes[n_kept] & 0xC0) == 0x80; i++)
            n_kept--; /* keep UTF-8 characters whole */
        gguf_buf_cut(&out, n_kept);
        gguf_buf_printf(&out, "#%016" PRIx64, hash);
    }
    gguf_buf_puts(&out, suffix);
    if (out.failed)
        gguf_buf_free(&out);
    return out.bytes;
}

static void clear_table(struct table *table)
{
    for (size_t i = 0; i < table->n_names; i++)
        free(table->names[i]);
    free(table->names);
    gguf_index_free(&table->index);
    *table = (struct table){.next = table->next, .kind = table->kind, .spelling = table->spelling};
}

/* Give item `i` a name that is free. n_repeats[first] counts the numbers that the namesakes of an
 * item have used, so that a million of them take linear time. */
static int add_name(struct table *table, const struct fs_node *dir, size_t i, size_t *n_repeats)
{
    struct gguf_buf name = {0};
    dir->kind->directory.item_name(dir, i, &name);
    size_t first = i;
    char *file_name = name.failed ? NULL : file_name_of(table, gguf_buf_str(&name), 1);
    while (file_name) {
        size_t owner = gguf_index_add(&table->index, gguf_str_of(file_name), i);
        if (owner == i)
            break;
        first = first == i ? owner : first;
        free(file_name);
        file_name = file_name_of(table, gguf_buf_str(&name), ++n_repeats[first] + 1);
    }
    gguf_buf_free(&name);
    table->names[table->n_names++] = file_name;
    return file_name ? 0 : -ENOMEM;
}

static int build_table(struct table *table, const struct fs_node *dir, struct gguf_error *err)
{
    clear_table(table);
    size_t n_items = dir->kind->directory.n_items(dir);
    size_t *n_repeats = calloc(n_items + 1, sizeof *n_repeats);
    table->names = calloc(n_items + 1, sizeof *table->names);
    int rc = n_repeats && table->names ? gguf_index_init(&table->index, n_items, err) : -ENOMEM;
    for (size_t i = 0; rc == 0 && i < n_items; i++)
        rc = add_name(table, dir, i, n_repeats);
    free(n_repeats);
    table->is_built = rc == 0;
    table->generation = dir->snapshot->generation;
    return rc == 0 ? 0 : gguf_fail_memory(err);
}

/* The caller holds the lock. */
static int get_table(struct fs_names *names, const struct fs_node *dir, enum spelling spelling,
                     struct table **out, struct gguf_error *err)
{
    struct table *table = names->tables;
    while (table && (table->kind != dir->kind || table->spelling != spelling))
        table = table->next;
    if (!table) {
        table = malloc(sizeof *table);
        if (!table)
            return gguf_fail_memory(err);
        *table = (struct table){.next = names->tables, .kind = dir->kind, .spelling = spelling};
        names->tables = table;
    }
    *out = table;
    bool is_current = table->is_built && table->generation == dir->snapshot->generation;
    return is_current ? 0 : build_table(table, dir, err);
}

int fs_names_find(const struct fs_node *dir, const char *file_name, size_t *index,
                  struct gguf_error *err)
{
    struct fs_names *names = dir->tree->names;
    struct table *table;
    pthread_mutex_lock(&names->lock);
    int rc = get_table(names, dir, CURRENT, &table, err);
    int64_t found = rc == 0 ? gguf_index_find(&table->index, gguf_str_of(file_name)) : -1;
    if (rc == 0 && found < 0 && table->has_respelt &&
        (rc = get_table(names, dir, FORMER, &table, err)) == 0)
        found = gguf_index_find(&table->index, gguf_str_of(file_name));
    pthread_mutex_unlock(&names->lock);
    if (found < 0)
        return rc < 0 ? rc : -ENOENT;
    *index = found;
    return 0;
}

int fs_names_list(const struct fs_node *dir, struct fs_listing *listing, struct gguf_error *err)
{
    struct fs_names *names = dir->tree->names;
    struct table *table;
    pthread_mutex_lock(&names->lock);
    int rc = get_table(names, dir, CURRENT, &table, err);
    for (size_t i = 0; rc == 0 && i < table->n_names; i++)
        fs_listing_add(listing, table->names[i], dir->kind->directory.item_kind);
    pthread_mutex_unlock(&names->lock);
    return rc;
}

struct fs_names *fs_names_new(void)
{
    struct fs_names *names = malloc(sizeof *names);
    if (names)
        *names = (struct fs_names){.lock = PTHREAD_MUTEX_INITIALIZER};
    return names;
}

void fs_names_free(struct fs_names *names)
{
    while (names && names->tables) {
        struct table *table = names->tables;
        names->tables = table->next;
        clear_table(table);
        free(table);
    }
    free(names);
}
