/* Reading and building metadata values. */
#include "gguf/value.h"

#include "gguf/base/half.h"

#define LENGTH_BYTES 8
#define TYPE_BYTES 4

const struct gguf_value_traits gguf_value_traits[GGUF_N_VALUE_TYPES] = {
    [GGUF_VALUE_U8] = {"u8", GGUF_KIND_UNSIGNED, 1},
    [GGUF_VALUE_I8] = {"i8", GGUF_KIND_SIGNED, 1},
    [GGUF_VALUE_U16] = {"u16", GGUF_KIND_UNSIGNED, 2},
    [GGUF_VALUE_I16] = {"i16", GGUF_KIND_SIGNED, 2},
    [GGUF_VALUE_U32] = {"u32", GGUF_KIND_UNSIGNED, 4},
    [GGUF_VALUE_I32] = {"i32", GGUF_KIND_SIGNED, 4},
    [GGUF_VALUE_F32] = {"f32", GGUF_KIND_FLOAT, 4},
    [GGUF_VALUE_BOOL] = {"bool", GGUF_KIND_BOOL, 1},
    [GGUF_VALUE_STRING] = {"string", GGUF_KIND_STRING, 0},
    [GGUF_VALUE_ARRAY] = {"array", GGUF_KIND_ARRAY, 0},
    [GGUF_VALUE_U64] = {"u64", GGUF_KIND_UNSIGNED, 8},
    [GGUF_VALUE_I64] = {"i64", GGUF_KIND_SIGNED, 8},
    [GGUF_VALUE_F64] = {"f64", GGUF_KIND_FLOAT, 8},
};

static bool is_kind(const struct gguf_value *value, enum gguf_value_kind kind)
{
    return value && gguf_value_traits[value->type].kind == kind;
}

static struct gguf_str after(struct gguf_str str, size_t n_bytes)
{
    return (struct gguf_str){str.bytes + n_bytes, str.n_bytes - n_bytes};
}

bool gguf_value_equal(const struct gguf_value *a, const struct gguf_value *b)
{
    return a->type == b->type && gguf_str_equal(a->payload, b->payload);
}

uint64_t gguf_value_bits(const struct gguf_value *value)
{
    return gguf_load_uint(value->payload.bytes, gguf_value_traits[value->type].width, GGUF_LITTLE);
}

static int64_t sign_extended(const struct gguf_value *value)
{
    uint64_t sign = (uint64_t)1 << (8 * value->payload.n_bytes - 1);
    return (int64_t)((gguf_value_bits(value) ^ sign) - sign);
}

bool gguf_value_uint(const struct gguf_value *value, uint64_t *out)
{
    bool fits = is_kind(value, GGUF_KIND_UNSIGNED) ||
                (is_kind(value, GGUF_KIND_SIGNED) && sign_extended(value) >= 0);
    if (fits)
        *out = gguf_value_bits(value);
    return fits;
}

bool gguf_value_int(const struct gguf_value *value, int64_t *out)
{
    if (is_kind(value, GGUF_KIND_SIGNED))
        *out = sign_extended(value);
    else if (is_kind(value, GGUF_KIND_UNSIGNED) && gguf_value_bits(value) <= INT64_MAX)
        *out = (int64_t)gguf_value_bits(value);
    else
        return false;
    return true;
}

bool gguf_value_float(const struct gguf_value *value, double *out)
{
    if (is_kind(value, GGUF_KIND_SIGNED)) {
        *out = (double)sign_extended(value);
    } else if (is_kind(value, GGUF_KIND_UNSIGNED)) {
        *out = (double)gguf_value_bits(value);
    } else if (is_kind(value, GGUF_KIND_FLOAT)) {
        uint64_t bits = gguf_value_bits(value);
        if (value->type == GGUF_VALUE_F32)
            *out = gguf_float_of_bits((uint32_t)bits);
        else
            memcpy(out, &bits, sizeof *out);
    } else {
        return false;
    }
    return true;
}

bool gguf_value_bool(const struct gguf_value *value, bool *out)
{
    if (!is_kind(value, GGUF_KIND_BOOL))
        return false;
    *out = gguf_value_bits(value) != 0;
    return true;
}

bool gguf_value_string(const struct gguf_value *value, struct gguf_str *out)
{
    if (!is_kind(value, GGUF_KIND_STRING))
        return false;
    *out = after(value->payload, LENGTH_BYTES);
    return true;
}

static struct gguf_array array_at(struct gguf_str bytes)
{
    return (struct gguf_array){
        .element_type = gguf_load_uint(bytes.bytes, TYPE_BYTES, GGUF_LITTLE),
        .n_elements = gguf_load_uint(bytes.bytes + TYPE_BYTES, LENGTH_BYTES, GGUF_LITTLE),
        .rest = after(bytes, TYPE_BYTES + LENGTH_BYTES),
    };
}

bool gguf_value_array(const struct gguf_value *value, struct gguf_array *out)
{
    if (!is_kind(value, GGUF_KIND_ARRAY))
        return false;
    *out = array_at(value->payload);
    return true;
}

/* The length of the payload that starts `bytes`. */
static size_t payload_size(enum gguf_value_type type, struct gguf_str bytes)
{
    if (type == GGUF_VALUE_STRING)
        return LENGTH_BYTES + gguf_load_uint(bytes.bytes, LENGTH_BYTES, GGUF_LITTLE);
    if (type != GGUF_VALUE_ARRAY)
        return gguf_value_traits[type].width;
    struct gguf_array array = array_at(bytes);
    for (uint64_t i = 0; i < array.n_elements; i++)
        array.rest = after(array.rest, payload_size(array.element_type, array.rest));
    return bytes.n_bytes - array.rest.n_bytes;
}

bool gguf_array_next(struct gguf_array *array, struct gguf_value *element)
{
    if (array->rest.n_bytes == 0)
        return false;
    size_t n_bytes = payload_size(array->element_type, array->rest);
    *element = (struct gguf_value){array->element_type, {array->rest.bytes, n_bytes}};
    array->rest = after(array->rest, n_bytes);
    return true;
}

void gguf_put_bits(struct gguf_buf *payload, enum gguf_value_type type, uint64_t bits)
{
    gguf_buf_put_uint(payload, bits, gguf_value_traits[type].width, GGUF_LITTLE);
}

void gguf_put_string(struct gguf_buf *payload, struct gguf_str text)
{
    gguf_buf_put_uint(payload, text.n_bytes, LENGTH_BYTES, GGUF_LITTLE);
    gguf_buf_put(payload, text);
}

void gguf_put_array_start(struct gguf_buf *payload, enum gguf_value_type element_type,
                          uint64_t n_elements)
{
    gguf_buf_put_uint(payload, element_type, TYPE_BYTES, GGUF_LITTLE);
    gguf_buf_put_uint(payload, n_elements, LENGTH_BYTES, GGUF_LITTLE);
}

struct gguf_key gguf_number_key(const char *name, enum gguf_value_type type, uint64_t number,
                                char *payload)
{
    size_t width = gguf_value_traits[type].width;
    gguf_store_uint(payload, number, width, GGUF_LITTLE);
    return (struct gguf_key){gguf_str_of(name), {type, {payload, width}}};
}
