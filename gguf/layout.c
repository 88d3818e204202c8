/* The sizes, types and shapes of tensors. */
#include "gguf/layout.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <xxhash.h>

const struct gguf_type *gguf_layout_measure(const struct gguf_tensor_info *tensor,
                                            uint64_t *n_bytes)
{
    const struct gguf_type *type = gguf_type_find(tensor->type_id);
    *n_bytes = 0;
    if (!type || gguf_layout_dim(tensor, 0) % type->block_elems != 0)
        return NULL;
    *n_bytes = gguf_tensor_n_elements(tensor) / type->block_elems * type->block_bytes;
    return type;
}

bool gguf_layout_same_shape(const struct gguf_tensor_info *a, const struct gguf_tensor_info *b)
{
    for (uint32_t i = 0; i < GGUF_MAX(a->n_dims, b->n_dims); i++)
        if (gguf_layout_dim(a, i) != gguf_layout_dim(b, i))
            return false;
    return true;
}

size_t gguf_layer_of(struct gguf_str name, struct gguf_str *kind)
{
    size_t start = strlen("blk."), end = start, layer = 0;
    while (end < GGUF_MIN(name.n_bytes, start + 9) && isdigit((unsigned char)name.bytes[end]))
        layer = 10 * layer + (size_t)(name.bytes[end++] - '0');
    bool is_layer = gguf_str_starts(name, "blk.") && end > start && end < name.n_bytes &&
                    name.bytes[end] == '.';
    if (kind)
        *kind = is_layer ? (struct gguf_str){name.bytes + end, name.n_bytes - end} : name;
    return is_layer ? layer : GGUF_NO_LAYER;
}

uint64_t gguf_layout_content_id(const struct gguf_tensor_info *tensor, uint64_t source_id)
{
    uint64_t place[] = {source_id, tensor->offset, tensor->type_id};
    uint64_t seed = XXH64(place, sizeof place, 0);
    return XXH64(tensor->dims, tensor->n_dims * sizeof *tensor->dims, seed);
}

bool gguf_layout_same_content(const struct gguf_tensor_info *a, const struct gguf_tensor_info *b)
{
    return a->offset == b->offset &&
           (a == b || gguf_layout_content_id(a, 0) == gguf_layout_content_id(b, 0));
}

bool gguf_layout_same_data(const struct gguf_header_fields *a, const struct gguf_header_fields *b)
{
    bool is_same = a->n_tensors == b->n_tensors;
    for (size_t i = 0; is_same && i < a->n_tensors; i++)
        is_same = gguf_layout_same_content(&a->tensors[i], &b->tensors[i]);
    return is_same;
}

uint64_t gguf_layout_data_end(const struct gguf_header *header)
{
    uint64_t end = 0;
    for (size_t i = 0; i < header->fields.n_tensors; i++) {
        const struct gguf_tensor_info *tensor = &header->fields.tensors[i];
        uint64_t n_bytes;
        gguf_layout_measure(tensor, &n_bytes);
        if (gguf_tensor_n_elements(tensor) > 0 && !gguf_layout_is_revised(tensor))
            end = GGUF_MAX(end, tensor->offset + GGUF_MAX(n_bytes, 1));
    }
    return end;
}

void gguf_layout_put_type(struct gguf_buf *out, const struct gguf_tensor_info *tensor)
{
    const struct gguf_type *type = gguf_type_find(tensor->type_id);
    if (type)
        gguf_buf_puts(out, type->name);
    else
        gguf_buf_printf(out, "%" PRIu32, tensor->type_id);
}

void gguf_layout_put_shape(struct gguf_buf *out, const struct gguf_tensor_info *tensor)
{
    for (uint32_t i = 0; i < tensor->n_dims; i++)
        gguf_buf_printf(out, "%s%" PRIu64, i > 0 ? "," : "", tensor->dims[i]);
}

struct gguf_quoted gguf_layout_shape(const struct gguf_tensor_info *tensor)
{
    struct gguf_buf shape = {0};
    struct gguf_quoted quoted;
    gguf_layout_put_shape(&shape, tensor);
    snprintf(quoted.text, sizeof quoted.text, "%s", gguf_buf_str(&shape).bytes);
    gguf_buf_free(&shape);
    return quoted;
}

int gguf_layout_parse_shape(struct gguf_str text, struct gguf_tensor_info *tensor,
                            uint64_t dims[GGUF_MAX_DIMS], struct gguf_error *err)
{
    uint64_t product = 1;
    uint32_t n_dims = 0;
    for (size_t at = 0; at <= text.n_bytes; n_dims++) {
        const char *comma = memchr(text.bytes + at, ',', text.n_bytes - at);
        size_t n_bytes = comma ? (size_t)(comma - text.bytes) - at : text.n_bytes - at;
        struct gguf_str digits = gguf_str_trim((struct gguf_str){text.bytes + at, n_bytes});
        uint64_t dim = 0;
        for (size_t i = 0; i < digits.n_bytes && dim <= GGUF_MAX_EXTENT; i++)
            dim = isdigit((unsigned char)digits.bytes[i]) ? 10 * dim + digits.bytes[i] - '0'
                                                          : UINT64_MAX;
        if (n_dims == GGUF_MAX_DIMS || dim == 0 || dim > GGUF_MAX_EXTENT / product)
            return gguf_fail(err, -EINVAL,
                             "%s is not a shape; give the length of a row first, as in 576,49152",
                             gguf_quote(text).text);
        product *= dims[n_dims] = dim;
        at += n_bytes + 1;
    }
    tensor->n_dims = n_dims;
    tensor->dims = dims;
    return 0;
}

int gguf_layout_parse_type(struct gguf_str text, uint32_t *type_id, struct gguf_error *err)
{
    uint32_t id = gguf_type_id_of(gguf_str_trim(text));
    if (id == GGUF_N_TYPE_IDS)
        return gguf_fail(err, -EINVAL, "%s is not a type of tensor; choose " GGUF_ENCODABLE,
                         gguf_quote(text).text);
    *type_id = id;
    return 0;
}

int gguf_layout_fail_value(const struct gguf_tensor_info *tensor, const struct gguf_type *type,
                           uint64_t index, double value, struct gguf_error *err)
{
    uint64_t width = GGUF_MAX(gguf_layout_dim(tensor, 0), 1);
    gguf_error_set(err, "row %" PRIu64 ", column %" PRIu64 " of tensor %s is", index / width,
                   index % width, gguf_quote(tensor->name).text);
    if (!isfinite(value))
        return gguf_fail(err, -ERANGE, "%s %s, which would spoil every answer; make it a number",
                         err ? err->message : "", isnan(value) ? "NaN" : "infinite");
    return gguf_fail(err, -ERANGE,
                     "%s %g, which %s cannot hold; change it, or choose a wider type such as F32",
                     err ? err->message : "", value, type->name);
}
