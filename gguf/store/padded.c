/* Making and comparing padded headers. */
#include "gguf/store/padded.h"

#include <stdlib.h>

void gguf_padded_clear(struct gguf_padded_header *padded)
{
    gguf_header_unref(padded->header);
    gguf_buf_free(&padded->padding);
    *padded = (struct gguf_padded_header){0};
}

int gguf_padded_copy(const struct gguf_padded_header *padded, struct gguf_padded_header *out,
                     struct gguf_error *err)
{
    *out = (struct gguf_padded_header){.header = gguf_header_ref(padded->header)};
    return padded->is_odd ? gguf_padded_set_padding(out, gguf_buf_str(&padded->padding), err) : 0;
}

int gguf_padded_set_padding(struct gguf_padded_header *padded, struct gguf_str padding,
                            struct gguf_error *err)
{
    padded->is_odd = padded->header->raw.n_bytes + padding.n_bytes != padded->header->data_offset;
    for (size_t i = 0; !padded->is_odd && i < padding.n_bytes; i++)
        padded->is_odd = padding.bytes[i] != 0;
    if (padded->is_odd)
        gguf_buf_put(&padded->padding, padding);
    return gguf_buf_check(&padded->padding, err);
}

bool gguf_padded_equal(const struct gguf_padded_header *a, const struct gguf_padded_header *b)
{
    return gguf_str_equal(a->header->raw, b->header->raw) && a->is_odd == b->is_odd &&
           gguf_str_equal(gguf_buf_str(&a->padding), gguf_buf_str(&b->padding));
}

uint64_t gguf_padded_size(const struct gguf_padded_header *padded)
{
    const struct gguf_header *header = padded->header;
    return padded->is_odd ? header->raw.n_bytes + padded->padding.n_bytes : header->data_offset;
}

int gguf_padded_put(const struct gguf_padded_header *padded, struct gguf_buf *out,
                    struct gguf_error *err)
{
    gguf_buf_put(out, padded->header->raw);
    if (padded->is_odd)
        gguf_buf_put(out, gguf_buf_str(&padded->padding));
    else
        gguf_buf_grow(out, padded->header->data_offset - padded->header->raw.n_bytes);
    return gguf_buf_check(out, err);
}

int gguf_padded_of(const struct gguf_shard *shard, struct gguf_padded_header *out,
                   struct gguf_error *err)
{
    *out = (struct gguf_padded_header){.header = gguf_header_ref(shard->header)};
    return shard->odd_padding.bytes ? gguf_padded_set_padding(out, shard->odd_padding, err) : 0;
}

int gguf_padded_snapshot(const struct gguf_shard *shards, size_t n_shards,
                         const struct gguf_padded_header *headers, size_t first, size_t n_headers,
                         bool salvage, const struct gguf_amendment *amendment,
                         struct gguf_snapshot **out, struct gguf_error *err)
{
    struct gguf_shard *changed = calloc(n_shards, sizeof *changed);
    if (!changed)
        return gguf_fail_memory(err);
    memcpy(changed, shards, n_shards * sizeof *changed);
    for (size_t i = 0; i < n_headers; i++) {
        const struct gguf_padded_header *padded = &headers[i];
        if (!padded->header)
            continue;
        changed[first + i].header = padded->header;
        changed[first + i].odd_padding =
            padded->is_odd ? gguf_buf_str(&padded->padding) : (struct gguf_str){0};
    }
    int rc = gguf_snapshot_new(changed, n_shards, salvage, amendment, out, err);
    free(changed);
    return rc;
}

int gguf_padded_encode(const struct gguf_header_fields *fields, struct gguf_padded_header *out,
                       struct gguf_error *err)
{
    if (gguf_header_encoded_size(fields) > GGUF_MAX_HEADER_BYTES || fields->n_keys > GGUF_MAX_KEYS)
        return gguf_fail(err, -EFBIG,
                         "the keys would pass the limit of 1 GiB or %d keys; remove some",
                         GGUF_MAX_KEYS);
    if (fields->n_tensors > GGUF_MAX_TENSORS)
        return gguf_fail(err, -EFBIG, "a file holds at most %d tensors; remove some",
                         GGUF_MAX_TENSORS);
    struct gguf_buf bytes = {0};
    *out = (struct gguf_padded_header){0};
    int rc = gguf_header_encode_placed(fields, &bytes, err);
    if (rc >= 0)
        rc = gguf_header_parse(gguf_buf_str(&bytes), &out->header, err);
    gguf_buf_free(&bytes);
    return rc;
}

static bool is_spare(const struct gguf_key *key)
{
    return gguf_str_is(key->name, GGUF_KEY_SPARE);
}

uint64_t gguf_padded_bare_size(const struct gguf_header_fields *fields)
{
    uint64_t n_bytes = gguf_header_encoded_size(fields);
    for (size_t i = 0; i < fields->n_keys; i++)
        if (is_spare(&fields->keys[i]))
            n_bytes -= GGUF_SPARE_OVERHEAD - 8 + fields->keys[i].value.payload.n_bytes;
    return n_bytes;
}

bool gguf_padded_has_spare(const struct gguf_header_fields *fields)
{
    return gguf_padded_bare_size(fields) != gguf_header_encoded_size(fields);
}

int gguf_padded_encode_spare(const struct gguf_header_fields *fields, uint64_t n_bytes,
                             struct gguf_padded_header *out, struct gguf_error *err)
{
    struct gguf_key *keys = calloc(fields->n_keys + 1, sizeof *keys);
    if (!keys)
        return gguf_fail_memory(err);
    struct gguf_header_fields spared = *fields;
    spared.keys = keys;
    spared.n_keys = 0;
    for (size_t i = 0; i < fields->n_keys; i++)
        if (!is_spare(&fields->keys[i]))
            keys[spared.n_keys++] = fields->keys[i];

    /* Blanks, since other tools print the value. */
    struct gguf_buf payload = {0};
    if (n_bytes > 0) {
        size_t n_blanks = n_bytes - gguf_header_encoded_size(&spared) - GGUF_SPARE_OVERHEAD;
        gguf_put_bits(&payload, GGUF_VALUE_U64, n_blanks);
        char *blanks = gguf_buf_grow(&payload, n_blanks);
        if (blanks)
            memset(blanks, ' ', n_blanks);
        keys[spared.n_keys++] = (struct gguf_key){gguf_str_of(GGUF_KEY_SPARE),
                                                  {GGUF_VALUE_STRING, gguf_buf_str(&payload)}};
    }
    int rc = gguf_buf_check(&payload, err);
    if (rc >= 0)
        rc = gguf_padded_encode(&spared, out, err);
    gguf_buf_free(&payload);
    free(keys);
    return rc;
}
