/* The format is a 64-bit length, a JSON object that gives each tensor's type, shape and range, and
 * then the data, little-endian and without gaps. Its names for plain types are GGUF's. */
#include "gguf/view/safetensors.h"

#include <inttypes.h>
#include <jansson.h>

#include "gguf/source/recode.h"
#include "gguf/text/lines.h"
#include "gguf/view/export.h"

#define METADATA "__metadata__"
#define LENGTH_BYTES 8

static const struct gguf_type *exported_type(const struct gguf_tensor *tensor)
{
    return tensor->type->block_elems == 1 ? tensor->type : gguf_type_find(GGUF_F32);
}

static int check_tensor(const struct gguf_snapshot *snapshot, const struct gguf_tensor *tensor,
                        struct gguf_error *err)
{
    struct gguf_str name = tensor->info.name;
    if (!gguf_is_utf8(name) || gguf_str_is(name, METADATA) ||
        gguf_snapshot_tensor(snapshot, name) != tensor)
        return gguf_fail(err, -ENOTSUP,
                         "safetensors cannot hold the name %s, which is taken or not UTF-8; rename "
                         "that tensor in tensors/",
                         gguf_quote(name).text);
    return gguf_tensor_check_decodable(tensor, err);
}

/* Wide types come first, which aligns each tensor to its own. Start from NULL. */
static const struct gguf_tensor *next_tensor(const struct gguf_snapshot *snapshot,
                                             const struct gguf_tensor *last)
{
    size_t index = last ? (size_t)(last - snapshot->tensors) + 1 : 0;
    for (size_t width = last ? exported_type(last)->block_bytes : 8; width > 0; width /= 2) {
        for (; index < snapshot->n_tensors; index++)
            if (exported_type(&snapshot->tensors[index])->block_bytes == width)
                return &snapshot->tensors[index];
        index = 0;
    }
    return NULL;
}

static int append(const char *bytes, size_t n_bytes, void *buf)
{
    gguf_buf_append(buf, bytes, n_bytes);
    return 0;
}

static void put_header(const struct gguf_snapshot *snapshot, struct gguf_buf *header)
{
    gguf_buf_grow(header, LENGTH_BYTES);
    /* transformers asks for this. */
    gguf_buf_puts(header, "{\"" METADATA "\":{\"format\":\"pt\"}");
    uint64_t offset = 0;
    for (const struct gguf_tensor *tensor = NULL; (tensor = next_tensor(snapshot, tensor));) {
        const struct gguf_type *type = exported_type(tensor);
        json_t *name = json_stringn(tensor->info.name.bytes, tensor->info.name.n_bytes);
        gguf_buf_putc(header, ',');
        header->failed |= json_dump_callback(name, append, header, JSON_ENCODE_ANY) < 0;
        json_decref(name);
        gguf_buf_printf(header, ":{\"dtype\":\"%s\",\"shape\":[", type->name);
        for (uint32_t i = tensor->info.n_dims; i-- > 0;)
            gguf_buf_printf(header, "%" PRIu64 "%s", tensor->info.dims[i], i > 0 ? "," : "");
        uint64_t end = offset + tensor->n_elements * type->block_bytes;
        gguf_buf_printf(header, "],\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}", offset, end);
        offset = end;
    }
    gguf_buf_printf(header, "}%*s", (int)(-(header->n_bytes + 1) % LENGTH_BYTES), "");
    if (!header->failed)
        gguf_store_uint(header->bytes, header->n_bytes - LENGTH_BYTES, LENGTH_BYTES, GGUF_LITTLE);
}

static int add_data(struct gguf_view *view, const struct gguf_tensor *tensor,
                    struct gguf_error *err)
{
    if (exported_type(tensor) == tensor->type) {
        gguf_view_add_tensor(view, tensor, GGUF_LITTLE);
        return 0;
    }
    struct gguf_tensor decoded;
    int rc =
        gguf_recode(tensor, &(struct gguf_recoding){GGUF_F32, .order = GGUF_LITTLE}, &decoded, err);
    if (rc < 0)
        return rc;
    gguf_view_add_tensor(view, &decoded, GGUF_LITTLE);
    gguf_source_unref(decoded.source);
    return 0;
}

int gguf_safetensors_export(struct gguf_snapshot *snapshot, struct gguf_view **out,
                            struct gguf_error *err)
{
    int rc = gguf_export_check_complete(snapshot, err);
    for (size_t i = 0; rc >= 0 && i < snapshot->n_tensors; i++)
        rc = check_tensor(snapshot, &snapshot->tensors[i], err);
    if (rc < 0)
        return rc;
    struct gguf_buf header = {0};
    put_header(snapshot, &header);
    struct gguf_view *view = gguf_view_new(snapshot);
    gguf_view_add_memory(view, &header);
    for (const struct gguf_tensor *tensor = NULL;
         rc >= 0 && (tensor = next_tensor(snapshot, tensor));)
        rc = add_data(view, tensor, err);
    return gguf_view_finish(view, rc, out, err);
}
