/* Laying a model out as GGUF files. One file keeps its own layout, gaps and trailing bytes
 * included, in either byte order, so that converting it back gives the same file. Anything else is
 * packed as ggml demands. */
#include "gguf/view/export.h"

#include <inttypes.h>
#include <stdlib.h>

#include "gguf/source.h"
#include "gguf/split.h"

static int check_order(const struct gguf_tensor *tensor, enum gguf_order order,
                       struct gguf_error *err)
{
    if (tensor->type || order == tensor->order)
        return 0;
    return gguf_fail(err, -ENOTSUP,
                     "the byte order of tensor %s cannot be changed, since its layout (type "
                     "%" PRIu32 ") is unknown; mount with -o byteorder=file and read it as stored",
                     gguf_quote(tensor->info.name).text, tensor->info.type_id);
}

int gguf_export_check_complete(const struct gguf_snapshot *snapshot, struct gguf_error *err)
{
    if (snapshot->n_missing_shards == 0)
        return 0;
    return gguf_fail(err, -ENODATA,
                     "the model cannot be served whole while %zu of its shards are missing or "
                     "damaged; mount without salvage to see which",
                     snapshot->n_missing_shards);
}

static int add_header(struct gguf_view *view, const struct gguf_header_fields *fields,
                      struct gguf_error *err)
{
    struct gguf_buf encoded = {0};
    int rc = gguf_header_encode_placed(fields, &encoded, err);
    gguf_view_add_memory(view, &encoded);
    return rc;
}

int gguf_export_tensor(struct gguf_snapshot *snapshot, const struct gguf_tensor *tensor,
                       enum gguf_order order, struct gguf_view **out, struct gguf_error *err)
{
    int rc = check_order(tensor, order, err);
    if (rc < 0)
        return rc;
    struct gguf_view *view = gguf_view_new(snapshot);
    gguf_view_add_tensor(view, tensor, order);
    return gguf_view_finish(view, 0, out, err);
}

int gguf_export_packed(struct gguf_snapshot *snapshot, struct gguf_header_fields fields,
                       const struct gguf_tensor *tensors, struct gguf_view **out,
                       struct gguf_error *err)
{
    struct gguf_tensor_info *infos = calloc(fields.n_tensors + 1, sizeof *infos);
    if (!infos)
        return gguf_fail_memory(err);
    fields.version = snapshot->shards[0].header->fields.version;
    fields.tensors = infos;
    uint64_t alignment = gguf_header_alignment(&fields), offset = 0;
    int rc = 0;
    for (size_t i = 0; rc >= 0 && i < fields.n_tensors; i++) {
        rc = check_order(&tensors[i], fields.order, err);
        infos[i] = tensors[i].info;
        infos[i].offset = offset;
        offset += gguf_round_up(tensors[i].n_bytes, alignment);
    }

    struct gguf_view *view = gguf_view_new(snapshot);
    if (rc >= 0)
        rc = add_header(view, &fields, err);
    gguf_view_add_padding(view, alignment);
    for (size_t i = 0; rc >= 0 && i < fields.n_tensors; i++) {
        gguf_view_add_tensor(view, &tensors[i], fields.order);
        gguf_view_add_padding(view, alignment);
    }
    free(infos);
    return gguf_view_finish(view, rc, out, err);
}

static int export_repacked(struct gguf_snapshot *snapshot, enum gguf_order order,
                           struct gguf_view **out, struct gguf_error *err)
{
    const struct gguf_header_fields *first = &snapshot->shards[0].header->fields;
    struct gguf_header_fields fields = {.order = order,
                                        .n_keys = first->n_keys,
                                        .keys = first->keys,
                                        .n_tensors = snapshot->n_tensors};
    struct gguf_key *keys = NULL;
    if (snapshot->is_split) {
        if (!(fields.keys = keys = calloc(first->n_keys + 1, sizeof *keys)))
            return gguf_fail_memory(err);
        fields.n_keys = gguf_split_strip(first->keys, first->n_keys, keys);
    }
    int rc = gguf_export_check_complete(snapshot, err);
    if (rc >= 0)
        rc = gguf_export_packed(snapshot, fields, snapshot->tensors, out, err);
    free(keys);
    return rc;
}

static int compare_places(const void *a, const void *b)
{
    const struct gguf_tensor *left = a, *right = b;
    return (left->info.offset > right->info.offset) - (left->info.offset < right->info.offset);
}

static int check_swappable(const struct gguf_tensor *tensor, const struct gguf_tensor *previous,
                           struct gguf_error *err)
{
    if (tensor->is_cut)
        return gguf_fail(err, -ENODATA,
                         "the model's byte order cannot be changed, since tensor %s is cut short; "
                         "resume the download, or mount with -o byteorder=file",
                         gguf_quote(tensor->info.name).text);
    if (previous && tensor->info.offset < previous->info.offset + previous->n_bytes)
        return gguf_fail(err, -ENOTSUP,
                         "the model's byte order cannot be changed, since tensors %s and %s "
                         "overlap; mount with -o byteorder=file and read it as stored",
                         gguf_quote(previous->info.name).text, gguf_quote(tensor->info.name).text);
    return 0;
}

/* Tied weights: two names for the same blocks. */
static bool is_alias(const struct gguf_tensor *tensor, const struct gguf_tensor *previous)
{
    return previous && previous->info.offset == tensor->info.offset &&
           previous->n_bytes == tensor->n_bytes && previous->type == tensor->type;
}

/* Add the only shard's data up to the end of its last tensor, and say where that is. */
static int add_swapped_data(struct gguf_view *view, const struct gguf_snapshot *snapshot,
                            enum gguf_order order, uint64_t *end, struct gguf_error *err)
{
    struct gguf_tensor *sorted = calloc(snapshot->n_tensors + 1, sizeof *sorted);
    if (!sorted)
        return gguf_fail_memory(err);
    memcpy(sorted, snapshot->tensors, snapshot->n_tensors * sizeof *sorted);
    qsort(sorted, snapshot->n_tensors, sizeof *sorted, compare_places);
    const struct gguf_tensor *previous = NULL;
    int rc = 0;
    for (size_t i = 0; i < snapshot->n_tensors; i++) {
        const struct gguf_tensor *tensor = &sorted[i];
        if (tensor->n_bytes == 0 || is_alias(tensor, previous))
            continue;
        rc = check_order(tensor, order, err);
        if (rc >= 0)
            rc = check_swappable(tensor, previous, err);
        if (rc < 0)
            break;
        gguf_view_add_stored(view, 0, *end, tensor->info.offset - *end);
        gguf_view_add_tensor(view, tensor, order);
        *end = tensor->info.offset + tensor->n_bytes;
        previous = tensor;
    }
    free(sorted);
    return rc;
}

static int export_whole(struct gguf_snapshot *snapshot, enum gguf_order order, bool keep_header,
                        struct gguf_view **out, struct gguf_error *err)
{
    if (snapshot->whole.is_repacked)
        return export_repacked(snapshot, order, out, err);
    const struct gguf_shard *shard = &snapshot->shards[0];
    struct gguf_header_fields fields = shard->header->fields;
    fields.order = order;
    fields.reversed_magic = false;

    struct gguf_view *view = gguf_view_new(snapshot);
    int rc = 0;
    if (keep_header && order == snapshot->order && fields.version != 1)
        gguf_view_add_borrowed(view, shard->header->raw);
    else
        rc = add_header(view, &fields, err);
    if (shard->odd_padding.bytes && fields.version != 1)
        gguf_view_add_borrowed(view, shard->odd_padding);
    else
        gguf_view_add_padding(view, snapshot->whole.alignment);

    uint64_t n_added = 0;
    if (rc >= 0 && order != snapshot->order)
        rc = add_swapped_data(view, snapshot, order, &n_added, err);
    gguf_view_add_stored(view, 0, n_added, shard->source->data_bytes - n_added);
    return gguf_view_finish(view, rc, out, err);
}

int gguf_export_model(struct gguf_snapshot *snapshot, enum gguf_order order, struct gguf_view **out,
                      struct gguf_error *err)
{
    return export_whole(snapshot, order, true, out, err);
}

int gguf_export_converted(struct gguf_snapshot *snapshot, enum gguf_order order,
                          struct gguf_view **out, struct gguf_error *err)
{
    return export_whole(snapshot, order, false, out, err);
}

int gguf_export_vocabulary(struct gguf_snapshot *snapshot, enum gguf_order order,
                           struct gguf_view **out, struct gguf_error *err)
{
    struct gguf_header_fields fields = {
        .order = order, .n_keys = snapshot->n_keys, .keys = snapshot->keys};
    return gguf_export_packed(snapshot, fields, snapshot->tensors, out, err);
}

/* The position of the first tensor after the shard that starts at `first`. */
static size_t end_of_shard(const struct gguf_snapshot *snapshot, uint64_t shard_bytes, size_t first)
{
    uint64_t n_bytes = 0;
    for (size_t i = first; i < snapshot->n_tensors; i++) {
        n_bytes += gguf_round_up(snapshot->tensors[i].n_bytes, GGUF_DEFAULT_ALIGNMENT);
        if (n_bytes > shard_bytes && i > first)
            return i;
    }
    return snapshot->n_tensors;
}

/* Counting shards and finding one each take a pass over the tensors, and a listing does both for
 * every shard. So a thread remembers where it was. */
static _Thread_local struct cut {
    uint64_t generation, shard_bytes;
    size_t n_shards;
    size_t index, first; /* a shard, and the position of its first tensor */
} cut;

size_t gguf_export_n_shards(const struct gguf_snapshot *snapshot, uint64_t shard_bytes)
{
    if (cut.n_shards > 0 && cut.generation == snapshot->generation &&
        cut.shard_bytes == shard_bytes)
        return cut.n_shards;
    cut = (struct cut){snapshot->generation, shard_bytes, .n_shards = 1};
    for (size_t end = 0; (end = end_of_shard(snapshot, shard_bytes, end)) < snapshot->n_tensors;)
        cut.n_shards++;
    return cut.n_shards;
}

int gguf_export_shard(struct gguf_snapshot *snapshot, uint64_t shard_bytes, size_t index,
                      enum gguf_order order, struct gguf_view **out, struct gguf_error *err)
{
    size_t n_shards = gguf_export_n_shards(snapshot, shard_bytes);
    if (n_shards > GGUF_MAX_SHARDS)
        return gguf_fail(err, -ERANGE,
                         "shard_size makes %zu shards, and a set holds at most %d; raise it",
                         n_shards, GGUF_MAX_SHARDS);
    int rc = gguf_export_check_complete(snapshot, err);
    if (rc < 0)
        return rc;
    if (cut.index > index)
        cut.index = cut.first = 0;
    for (; cut.index < index; cut.index++)
        cut.first = end_of_shard(snapshot, shard_bytes, cut.first);
    size_t first = cut.first;

    const struct gguf_header_fields *source = &snapshot->shards[0].header->fields;
    size_t n_keys = index == 0 ? source->n_keys : 0;
    char payloads[3][4];
    struct gguf_key *keys = calloc(n_keys + GGUF_COUNT(payloads), sizeof *keys);
    if (!keys)
        return gguf_fail_memory(err);
    n_keys = gguf_split_strip(source->keys, n_keys, keys);
    keys[n_keys++] = gguf_number_key(GGUF_KEY_SPLIT_NO, GGUF_VALUE_U16, index, payloads[0]);
    keys[n_keys++] =
        gguf_number_key(GGUF_KEY_SPLIT_TENSORS, GGUF_VALUE_I32, snapshot->n_tensors, payloads[1]);
    keys[n_keys++] = gguf_number_key(GGUF_KEY_SPLIT_COUNT, GGUF_VALUE_U16, n_shards, payloads[2]);
    struct gguf_header_fields fields = {.order = order,
                                        .n_keys = n_keys,
                                        .keys = keys,
                                        .n_tensors =
                                            end_of_shard(snapshot, shard_bytes, first) - first};
    rc = gguf_export_packed(snapshot, fields, snapshot->tensors + first, out, err);
    free(keys);
    return rc;
}
