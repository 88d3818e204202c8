/* Making and comparing heads. */
#include "gguf/store/padded.h"

#include <stdlib.h>

void gguf_head_clear(struct gguf_head *head)
{
    gguf_header_unref(head->header);
    gguf_buf_free(&head->padding);
    *head = (struct gguf_head){0};
}

int gguf_head_copy(const struct gguf_head *head, struct gguf_head *out, struct gguf_error *err)
{
    *out = (struct gguf_head){.header = gguf_header_ref(head->header)};
    return head->is_odd ? gguf_head_set_padding(out, gguf_buf_str(&head->padding), err) : 0;
}

int gguf_head_set_padding(struct gguf_head *head, struct gguf_str padding, struct gguf_error *err)
{
    head->is_odd = head->header->raw.n_bytes + padding.n_bytes != head->header->data_offset;
    for (size_t i = 0; !head->is_odd && i < padding.n_bytes; i++)
        head->is_odd = padding.bytes[i] != 0;
    if (head->is_odd)
        gguf_buf_put(&head->padding, padding);
    return gguf_buf_check(&head->padding, err);
}

bool gguf_head_equal(const struct gguf_head *a, const struct gguf_head *b)
{
    return gguf_str_equal(a->header->raw, b->header->raw) && a->is_odd == b->is_odd &&
           gguf_str_equal(gguf_buf_str(&a->padding), gguf_buf_str(&b->padding));
}

uint64_t gguf_head_size(const struct gguf_head *head)
{
    const struct gguf_header *header = head->header;
    return head->is_odd ? header->raw.n_bytes + head->padding.n_bytes : header->data_offset;
}

int gguf_head_put(const struct gguf_head *head, struct gguf_buf *out, struct gguf_error *err)
{
    gguf_buf_put(out, head->header->raw);
    if (head->is_odd)
        gguf_buf_put(out, gguf_buf_str(&head->padding));
    else
        gguf_buf_grow(out, head->header->data_offset - head->header->raw.n_bytes);
    return gguf_buf_check(out, err);
}

struct gguf_shard gguf_head_shard(const struct gguf_head *head, struct gguf_shard shard)
{
    shard.header = head->header;
    shard.odd_padding = head->is_odd ? gguf_buf_str(&head->padding) : (struct gguf_str){0};
    return shard;
}

int gguf_head_encode(const struct gguf_outline *outline, struct gguf_head *out,
                     struct gguf_error *err)
{
    if (gguf_outline_size(outline) > GGUF_MAX_HEADER_BYTES || outline->n_keys > GGUF_MAX_KEYS)
        return gguf_fail(err, -EFBIG,
                         "the keys would pass the limit of 1 GiB or %d keys; remove some",
                         GGUF_MAX_KEYS);
    struct gguf_buf bytes = {0};
    *out = (struct gguf_head){0};
    int rc = gguf_outline_encode_placed(outline, &bytes, err);
    if (rc >= 0)
        rc = gguf_header_parse(gguf_buf_str(&bytes), &out->header, err);
    gguf_buf_free(&bytes);
    return rc;
}

static bool is_spare(const struct gguf_key *key)
{
    return gguf_str_is(key->name, GGUF_KEY_SPARE);
}

uint64_t gguf_head_bare_size(const struct gguf_outline *outline)
{
    uint64_t n_bytes = gguf_outline_size(outline);
    for (size_t i = 0; i < outline->n_keys; i++)
        if (is_spare(&outline->keys[i]))
            n_bytes -= GGUF_SPARE_OVERHEAD - 8 + outline->keys[i].value.payload.n_bytes;
    return n_bytes;
}

bool gguf_head_has_spare(const struct gguf_outline *outline)
{
    return gguf_head_bare_size(outline) != gguf_outline_size(outline);
}

int gguf_head_encode_spare(const struct gguf_outline *outline, uint64_t n_bytes,
                           struct gguf_head *out, struct gguf_error *err)
{
    struct gguf_key *keys = calloc(outline->n_keys + 1, sizeof *keys);
    if (!keys)
        return gguf_fail_memory(err);
    struct gguf_outline spared = *outline;
    spared.keys = keys;
    spared.n_keys = 0;
    for (size_t i = 0; i < outline->n_keys; i++)
        if (!is_spare(&outline->keys[i]))
            keys[spared.n_keys++] = outline->keys[i];

    /* Blanks, since other tools print the value. */
    struct gguf_buf payload = {0};
    if (n_bytes > 0) {
        size_t n_blanks = n_bytes - gguf_outline_size(&spared) - GGUF_SPARE_OVERHEAD;
        gguf_put_bits(&payload, GGUF_VALUE_U64, n_blanks);
        char *blanks = gguf_buf_grow(&payload, n_blanks);
        if (blanks)
            memset(blanks, ' ', n_blanks);
        keys[spared.n_keys++] = (struct gguf_key){gguf_str_of(GGUF_KEY_SPARE),
                                                  {GGUF_VALUE_STRING, gguf_buf_str(&payload)}};
    }
    int rc = gguf_buf_check(&payload, err);
    if (rc >= 0)
        rc = gguf_head_encode(&spared, out, err);
    gguf_buf_free(&payload);
    free(keys);
    return rc;
}
