/* Parsing a header. A first pass fetches and checks its bytes and keeps nothing, so no count in
 * the file can make us allocate more than the file backs. A second pass, over bytes that no longer
 * move, fills the arrays. */
#include "gguf/header.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "gguf/cursor.h"

struct parsed_header {
    struct gguf_header header;
    atomic_size_t n_references;
    struct gguf_buf raw;
    struct gguf_buf
        recoded; /* all payloads in order, if the file's form is not the one in memory */
    struct gguf_key *keys;
    struct gguf_tensor_info *tensors;
    uint64_t *dims;
};

static int read_limited(struct gguf_cursor *cursor, size_t width, uint64_t limit, const char *what,
                        uint64_t *out)
{
    int rc = gguf_cursor_uint(cursor, width, out);
    if (rc >= 0 && *out > limit)
        return gguf_fail(cursor->err, -EFBIG,
                         "the header gives %" PRIu64 " as %s at byte %zu, past the limit of "
                         "%" PRIu64 ", so the file is damaged; download or convert it again",
                         *out, what, cursor->position - width, limit);
    return rc;
}

static int read_name(struct gguf_cursor *cursor, struct gguf_str *name)
{
    uint64_t n_bytes;
    int rc = read_limited(cursor, cursor->count_width, GGUF_MAX_NAME_BYTES, "the length of a name",
                          &n_bytes);
    if (rc < 0)
        return rc;
    name->n_bytes = n_bytes;
    return gguf_cursor_take(cursor, n_bytes, &name->bytes);
}

/* The magic and the version, which tell the cursor how to read the rest. */
static int read_signature(struct gguf_cursor *cursor, struct gguf_header_fields *fields)
{
    const char *bytes;
    int rc = gguf_cursor_take(cursor, 4, &bytes);
    if (rc < 0 && rc != -ENODATA)
        return rc;
    fields->reversed_magic = rc >= 0 && memcmp(bytes, "FUGG", 4) == 0;
    if (rc < 0 || (!fields->reversed_magic && memcmp(bytes, "GGUF", 4) != 0))
        return gguf_fail(cursor->err, -EMEDIUMTYPE, "the file does not start with GGUF");
    rc = gguf_cursor_take(cursor, 4, &bytes);
    if (rc < 0)
        return rc;
    fields->order = bytes[0] == 0 && bytes[1] == 0 ? GGUF_BIG : GGUF_LITTLE;
    fields->version = gguf_load_uint(bytes, 4, fields->order);
    if (fields->version == 0 || fields->version > UINT16_MAX)
        return gguf_fail(cursor->err, -EBADMSG,
                         "the header gives %" PRIu32 " as its version, so the file is damaged; "
                         "download or convert it again",
                         fields->version);
    cursor->order = fields->order;
    cursor->count_width = fields->version == 1 ? 4 : 8;
    return 0;
}

static int read_start(struct gguf_cursor *cursor, struct gguf_header_fields *fields)
{
    uint64_t n_tensors = 0, n_keys = 0;
    int rc = read_signature(cursor, fields);
    if (rc >= 0)
        rc = read_limited(cursor, cursor->count_width, GGUF_MAX_TENSORS, "the number of tensors",
                          &n_tensors);
    if (rc >= 0)
        rc =
            read_limited(cursor, cursor->count_width, GGUF_MAX_KEYS, "the number of keys", &n_keys);
    fields->n_tensors = n_tensors;
    fields->n_keys = n_keys;
    return rc;
}

/* With `recoded`, the payload is appended there and only its length is set. */
static int read_key(struct gguf_cursor *cursor, struct gguf_key *key, struct gguf_buf *recoded)
{
    int rc = read_name(cursor, &key->name);
    if (rc >= 0)
        rc = gguf_cursor_value_type(cursor, &key->value.type);
    if (rc < 0)
        return rc;
    size_t start = recoded ? recoded->n_bytes : cursor->position;
    rc = gguf_cursor_payload(cursor, key->value.type, recoded, GGUF_LITTLE);
    if (recoded)
        key->value.payload.n_bytes = recoded->n_bytes - start;
    else
        key->value.payload =
            (struct gguf_str){cursor->window.bytes + start, cursor->position - start};
    return rc;
}

static int read_shape(struct gguf_cursor *cursor, struct gguf_tensor_info *tensor, uint64_t *dims)
{
    uint64_t n_dims = 0;
    int rc = read_limited(cursor, 4, GGUF_MAX_DIMS, "a tensor's number of dimensions", &n_dims);
    /* Zeros are left out, so that no product of some of the dimensions wraps either. */
    uint64_t product = 1;
    for (uint64_t i = 0; rc >= 0 && i < n_dims; i++) {
        rc = read_limited(cursor, cursor->count_width, GGUF_MAX_EXTENT / product,
                          "a tensor's dimension", &dims[i]);
        if (rc >= 0 && dims[i] > 0)
            product *= dims[i];
    }
    tensor->n_dims = n_dims;
    tensor->dims = dims;
    return rc;
}

static int read_tensor(struct gguf_cursor *cursor, struct gguf_tensor_info *tensor, uint64_t *dims)
{
    uint64_t type_id = 0;
    int rc = read_name(cursor, &tensor->name);
    if (rc >= 0)
        rc = read_shape(cursor, tensor, dims);
    if (rc >= 0)
        rc = gguf_cursor_uint(cursor, 4, &type_id);
    if (rc >= 0)
        rc = read_limited(cursor, 8, GGUF_MAX_EXTENT, "a tensor's offset", &tensor->offset);
    tensor->type_id = type_id;
    return rc;
}

/* The first pass. It leaves the cursor at the header's end. */
static int survey(struct gguf_cursor *cursor, struct gguf_header_fields *fields, size_t *n_dims)
{
    struct gguf_key key;
    struct gguf_tensor_info tensor = {0};
    uint64_t dims[GGUF_MAX_DIMS];
    int rc = read_start(cursor, fields);
    for (size_t i = 0; rc >= 0 && i < fields->n_keys; i++)
        rc = read_key(cursor, &key, NULL);
    for (size_t i = 0; rc >= 0 && i < fields->n_tensors; i++) {
        rc = read_tensor(cursor, &tensor, dims);
        *n_dims += tensor.n_dims;
    }
    return rc;
}

static int fill_keys(struct parsed_header *parsed, struct gguf_cursor *cursor)
{
    const struct gguf_header_fields *fields = &parsed->header.fields;
    bool recode = fields->order != GGUF_LITTLE || fields->version == 1;
    int rc = 0;
    for (size_t i = 0; rc >= 0 && i < fields->n_keys; i++)
        rc = read_key(cursor, &parsed->keys[i], recode ? &parsed->recoded : NULL);
    if (rc >= 0)
        rc = gguf_buf_check(&parsed->recoded, cursor->err);
    const char *payload = parsed->recoded.bytes;
    for (size_t i = 0; rc >= 0 && recode && i < fields->n_keys; i++) {
        parsed->keys[i].value.payload.bytes = payload;
        payload += parsed->keys[i].value.payload.n_bytes;
    }
    return rc;
}

/* The second pass. */
static int fill(struct parsed_header *parsed, size_t n_dims, struct gguf_error *err)
{
    struct gguf_header *header = &parsed->header;
    struct gguf_header_fields *fields = &header->fields;
    fields->keys = parsed->keys = calloc(fields->n_keys + 1, sizeof *parsed->keys);
    fields->tensors = parsed->tensors = calloc(fields->n_tensors + 1, sizeof *parsed->tensors);
    uint64_t *dims = parsed->dims = calloc(n_dims + 1, sizeof *parsed->dims);
    if (!parsed->keys || !parsed->tensors || !dims)
        return gguf_fail_memory(err);

    struct gguf_cursor cursor = {.window = header->raw, .err = err};
    int rc = read_start(&cursor, fields);
    if (rc >= 0)
        rc = fill_keys(parsed, &cursor);
    for (size_t i = 0; rc >= 0 && i < fields->n_tensors; i++) {
        rc = read_tensor(&cursor, &parsed->tensors[i], dims);
        dims += parsed->tensors[i].n_dims;
    }
    if (rc < 0)
        return rc;
    header->alignment = gguf_header_alignment(fields);
    if (header->alignment > GGUF_MAX_ALIGNMENT)
        return gguf_fail(err, -EFBIG,
                         GGUF_KEY_ALIGNMENT " is %" PRIu64 ", past the limit of 1 GiB, so the file "
                                            "is damaged; download or convert it again",
                         header->alignment);
    header->data_offset = gguf_round_up(header->raw.n_bytes, header->alignment);
    return 0;
}

int gguf_header_read(gguf_read_fn *read, void *source, uint64_t source_bytes,
                     struct gguf_header **out, struct gguf_error *err)
{
    struct parsed_header *parsed = calloc(1, sizeof *parsed);
    if (!parsed)
        return gguf_fail_memory(err);
    atomic_init(&parsed->n_references, 1);
    struct gguf_cursor cursor = {
        .read = read, .source = source, .source_bytes = source_bytes, .err = err};
    size_t n_dims = 0;
    int rc = survey(&cursor, &parsed->header.fields, &n_dims);
    /* A copy of the exact size: thousands of shards must not each keep their read-ahead. */
    if (rc >= 0) {
        gguf_buf_append(&parsed->raw, cursor.window.bytes, cursor.position);
        rc = gguf_buf_check(&parsed->raw, err);
    }
    gguf_buf_free(&cursor.fetched);
    parsed->header.raw = gguf_buf_str(&parsed->raw);
    if (rc >= 0)
        rc = fill(parsed, n_dims, err);
    if (rc < 0) {
        gguf_header_unref(&parsed->header);
        return rc;
    }
    *out = &parsed->header;
    return 0;
}

static int read_memory(void *source, uint64_t offset, void *bytes, size_t n_bytes,
                       struct gguf_error *err)
{
    (void)err;
    memcpy(bytes, ((const struct gguf_str *)source)->bytes + offset, n_bytes);
    return 0;
}

int gguf_header_parse(struct gguf_str bytes, struct gguf_header **out, struct gguf_error *err)
{
    return gguf_header_read(read_memory, &bytes, bytes.n_bytes, out, err);
}

struct gguf_header *gguf_header_ref(struct gguf_header *header)
{
    atomic_fetch_add(&((struct parsed_header *)header)->n_references, 1);
    return header;
}

void gguf_header_unref(struct gguf_header *header)
{
    struct parsed_header *parsed = (struct parsed_header *)header;
    if (!parsed || atomic_fetch_sub(&parsed->n_references, 1) > 1)
        return;
    gguf_buf_free(&parsed->raw);
    gguf_buf_free(&parsed->recoded);
    free(parsed->keys);
    free(parsed->tensors);
    free(parsed->dims);
    free(parsed);
}

static const struct gguf_value *find_value(const struct gguf_header_fields *fields,
                                           const char *name)
{
    struct gguf_str wanted = gguf_str_of(name);
    for (size_t i = 0; i < fields->n_keys; i++)
        if (gguf_str_equal(fields->keys[i].name, wanted))
            return &fields->keys[i].value;
    return NULL;
}

const struct gguf_value *gguf_header_find(const struct gguf_header *header, const char *name)
{
    return find_value(&header->fields, name);
}

uint64_t gguf_header_alignment(const struct gguf_header_fields *fields)
{
    uint64_t alignment = 0;
    gguf_value_uint(find_value(fields, GGUF_KEY_ALIGNMENT), &alignment);
    return alignment > 0 ? alignment : GGUF_DEFAULT_ALIGNMENT;
}

uint64_t gguf_tensor_n_elements(const struct gguf_tensor_info *tensor)
{
    uint64_t n_elements = 1;
    for (uint32_t i = 0; i < tensor->n_dims; i++)
        n_elements *= tensor->dims[i];
    return n_elements;
}
