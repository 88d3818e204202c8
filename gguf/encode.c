/* Encoding the fields as a header of either byte order. */
#include <inttypes.h>

#include "gguf/cursor.h"

uint64_t gguf_header_encoded_size(const struct gguf_header_fields *fields)
{
    uint64_t n_bytes = 4 + 4 + 8 + 8;
    for (size_t i = 0; i < fields->n_keys; i++)
        n_bytes += 8 + fields->keys[i].name.n_bytes + 4 + fields->keys[i].value.payload.n_bytes;
    for (size_t i = 0; i < fields->n_tensors; i++)
        n_bytes += 8 + fields->tensors[i].name.n_bytes + 4 +
                   8 * (uint64_t)fields->tensors[i].n_dims + 4 + 8;
    return n_bytes;
}

static void put_name(struct gguf_buf *out, struct gguf_str name, enum gguf_order order)
{
    gguf_buf_put_uint(out, name.n_bytes, 8, order);
    gguf_buf_put(out, name);
}

static void put_payload(struct gguf_buf *out, const struct gguf_value *value, enum gguf_order order)
{
    struct gguf_cursor cursor = {.window = value->payload, .order = GGUF_LITTLE, .count_width = 8};
    if (order == GGUF_LITTLE)
        gguf_buf_put(out, value->payload);
    else if (gguf_cursor_payload(&cursor, value->type, out, order) < 0)
        out->failed = true;
}

static void put_tensor(struct gguf_buf *out, const struct gguf_tensor_info *tensor,
                       enum gguf_order order)
{
    put_name(out, tensor->name, order);
    gguf_buf_put_uint(out, tensor->n_dims, 4, order);
    for (uint32_t i = 0; i < tensor->n_dims; i++)
        gguf_buf_put_uint(out, tensor->dims[i], 8, order);
    gguf_buf_put_uint(out, tensor->type_id, 4, order);
    gguf_buf_put_uint(out, tensor->offset, 8, order);
}

static bool holds_data_offset(const struct gguf_key *key)
{
    enum gguf_value_kind kind = gguf_value_traits[key->value.type].kind;
    return gguf_str_is(key->name, GGUF_KEY_DATA_OFFSET) &&
           (kind == GGUF_KIND_UNSIGNED || kind == GGUF_KIND_SIGNED);
}

/* A data_offset of 0 leaves general.data_offset as it is. */
static void encode(const struct gguf_header_fields *fields, uint64_t data_offset,
                   struct gguf_buf *out)
{
    enum gguf_order order = fields->order;
    gguf_buf_puts(out, fields->reversed_magic ? "FUGG" : "GGUF");
    gguf_buf_put_uint(out, fields->version == 1 ? 3 : fields->version, 4, order);
    gguf_buf_put_uint(out, fields->n_tensors, 8, order);
    gguf_buf_put_uint(out, fields->n_keys, 8, order);
    for (size_t i = 0; i < fields->n_keys; i++) {
        const struct gguf_key *key = &fields->keys[i];
        put_name(out, key->name, order);
        gguf_buf_put_uint(out, key->value.type, 4, order);
        if (data_offset > 0 && holds_data_offset(key))
            gguf_buf_put_uint(out, data_offset, key->value.payload.n_bytes, order);
        else
            put_payload(out, &key->value, order);
    }
    for (size_t i = 0; i < fields->n_tensors; i++)
        put_tensor(out, &fields->tensors[i], order);
}

void gguf_header_encode(const struct gguf_header_fields *fields, struct gguf_buf *out)
{
    encode(fields, 0, out);
}

int gguf_header_encode_placed(const struct gguf_header_fields *fields, struct gguf_buf *out,
                              struct gguf_error *err)
{
    uint64_t data_offset =
        gguf_round_up(gguf_header_encoded_size(fields), gguf_header_alignment(fields));
    for (size_t i = 0; i < fields->n_keys; i++) {
        const struct gguf_value_traits *traits = &gguf_value_traits[fields->keys[i].value.type];
        size_t n_bits = 8 * traits->width - (traits->kind == GGUF_KIND_SIGNED);
        if (holds_data_offset(&fields->keys[i]) && n_bits < 64 && data_offset >> n_bits)
            return gguf_fail(err, -ERANGE,
                             GGUF_KEY_DATA_OFFSET " is a %s, which cannot hold %" PRIu64
                                                  "; set its user.gguf.type to u64",
                             traits->name, data_offset);
    }
    encode(fields, data_offset, out);
    return gguf_buf_check(out, err);
}
