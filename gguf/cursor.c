/* Reading header fields and walking values in any of the file's forms. */
#include "gguf/cursor.h"

#include <inttypes.h>

#define LEAST_FETCH_BYTES 16384

/* Whether n_items of item_bytes each could follow. Dividing, since a product could wrap. */
static int check_room(const struct gguf_cursor *cursor, uint64_t n_items, size_t item_bytes)
{
    uint64_t source_bytes = cursor->read ? cursor->source_bytes : cursor->window.n_bytes;
    if (n_items > (GGUF_MAX_HEADER_BYTES - cursor->position) / item_bytes)
        return gguf_fail(cursor->err, -EFBIG,
                         "a length near byte %zu takes the header past the limit of 1 GiB, so the "
                         "file is damaged; download or convert it again",
                         cursor->position);
    if (n_items > (source_bytes - cursor->position) / item_bytes)
        return gguf_fail(cursor->err, -ENODATA,
                         "the file ends inside its header, after %" PRIu64
                         " bytes, so it is an incomplete download or copy; download it again",
                         source_bytes);
    return 0;
}

/* Reading ahead by a quarter keeps the calls few, and reads little of the tensor data. */
static int fetch(struct gguf_cursor *cursor, uint64_t n_bytes)
{
    int rc = check_room(cursor, n_bytes, 1);
    if (rc < 0)
        return rc;
    size_t have = cursor->window.n_bytes;
    uint64_t end = GGUF_MAX(cursor->position + n_bytes, have + have / 4 + LEAST_FETCH_BYTES);
    end = GGUF_MIN(end, GGUF_MIN(cursor->source_bytes, GGUF_MAX_HEADER_BYTES));
    char *added = gguf_buf_grow(&cursor->fetched, end - have);
    if (!added)
        return gguf_fail_memory(cursor->err);
    cursor->window = gguf_buf_str(&cursor->fetched);
    return cursor->read(cursor->source, have, added, end - have, cursor->err);
}

int gguf_cursor_take(struct gguf_cursor *cursor, uint64_t n_bytes, const char **out)
{
    if (n_bytes > cursor->window.n_bytes - cursor->position) {
        int rc = fetch(cursor, n_bytes);
        if (rc < 0)
            return rc;
    }
    *out = cursor->window.bytes + cursor->position;
    cursor->position += n_bytes;
    return 0;
}

int gguf_cursor_uint(struct gguf_cursor *cursor, size_t width, uint64_t *out)
{
    const char *bytes;
    int rc = gguf_cursor_take(cursor, width, &bytes);
    if (rc < 0)
        return rc;
    *out = gguf_load_uint(bytes, width, cursor->order);
    return 0;
}

int gguf_cursor_string(struct gguf_cursor *cursor, struct gguf_str *out)
{
    uint64_t n_bytes;
    int rc = gguf_cursor_uint(cursor, cursor->count_width, &n_bytes);
    if (rc < 0)
        return rc;
    out->n_bytes = n_bytes;
    return gguf_cursor_take(cursor, n_bytes, &out->bytes);
}

int gguf_cursor_value_type(struct gguf_cursor *cursor, enum gguf_value_type *out)
{
    uint64_t id;
    int rc = gguf_cursor_uint(cursor, 4, &id);
    if (rc < 0)
        return rc;
    if (id >= GGUF_N_VALUE_TYPES)
        return gguf_fail(cursor->err, -EBADMSG,
                         "the header has an unknown value type, %" PRIu64 ", at byte %zu, so the "
                         "file is damaged; download or convert it again",
                         id, cursor->position - 4);
    *out = id;
    return 0;
}

struct walk {
    struct gguf_cursor *cursor;
    struct gguf_buf *copy;
    enum gguf_order copy_order;
};

static void copy_uint(const struct walk *walk, uint64_t value, size_t width)
{
    if (walk->copy)
        gguf_buf_put_uint(walk->copy, value, width, walk->copy_order);
}

static int walk_numbers(const struct walk *walk, size_t width, uint64_t n_numbers)
{
    const char *bytes;
    int rc = gguf_cursor_take(walk->cursor, n_numbers * width, &bytes);
    for (uint64_t i = 0; rc >= 0 && walk->copy && i < n_numbers; i++)
        copy_uint(walk, gguf_load_uint(bytes + i * width, width, walk->cursor->order), width);
    return rc;
}

static int walk_string(const struct walk *walk)
{
    struct gguf_str text;
    int rc = gguf_cursor_string(walk->cursor, &text);
    if (rc >= 0 && walk->copy) {
        copy_uint(walk, text.n_bytes, 8);
        gguf_buf_put(walk->copy, text);
    }
    return rc;
}

static int walk_payloads(const struct walk *walk, enum gguf_value_type type, uint64_t n_payloads,
                         int depth);

static int walk_array(const struct walk *walk, int depth)
{
    struct gguf_cursor *cursor = walk->cursor;
    if (depth > GGUF_MAX_NESTING)
        return gguf_fail(cursor->err, -EFBIG,
                         "arrays at byte %zu are nested deeper than the limit of %d; flatten them "
                         "in the program that wrote the file",
                         cursor->position, GGUF_MAX_NESTING);
    enum gguf_value_type element_type;
    uint64_t n_elements;
    int rc = gguf_cursor_value_type(cursor, &element_type);
    if (rc >= 0)
        rc = gguf_cursor_uint(cursor, cursor->count_width, &n_elements);
    if (rc < 0)
        return rc;
    size_t width = gguf_value_traits[element_type].width;
    rc = check_room(cursor, n_elements, width ? width : cursor->count_width);
    if (rc < 0)
        return rc;
    copy_uint(walk, element_type, 4);
    copy_uint(walk, n_elements, 8);
    return walk_payloads(walk, element_type, n_elements, depth);
}

static int walk_payloads(const struct walk *walk, enum gguf_value_type type, uint64_t n_payloads,
                         int depth)
{
    if (gguf_value_traits[type].width > 0)
        return walk_numbers(walk, gguf_value_traits[type].width, n_payloads);
    int rc = 0;
    for (uint64_t i = 0; rc >= 0 && i < n_payloads; i++)
        rc = type == GGUF_VALUE_STRING ? walk_string(walk) : walk_array(walk, depth + 1);
    return rc;
}

int gguf_cursor_payload(struct gguf_cursor *cursor, enum gguf_value_type type,
                        struct gguf_buf *copy, enum gguf_order copy_order)
{
    return walk_payloads(&(struct walk){cursor, copy, copy_order}, type, 1, 0);
}
