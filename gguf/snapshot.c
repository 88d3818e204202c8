/* Joining the headers of shards into one model, and refusing what only salvage allows. */
#include "gguf/snapshot.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "gguf/layout.h"
#include "gguf/split.h"

struct counted_snapshot {
    struct gguf_snapshot snapshot;
    atomic_size_t n_references;
    struct gguf_index keys_by_name;
    struct gguf_index tensors_by_name;
    struct gguf_buf odd_padding;
};

static atomic_uint_fast64_t last_generation;

static const char *shard_path(const struct gguf_snapshot *snapshot, size_t shard)
{
    return snapshot->shards[shard].source->address;
}

static int take_shards(struct counted_snapshot *counted, const struct gguf_shard *shards,
                       size_t n_shards, struct gguf_error *err)
{
    struct gguf_snapshot *snapshot = &counted->snapshot;
    snapshot->shards = calloc(n_shards, sizeof *shards);
    if (!snapshot->shards)
        return gguf_fail_memory(err);
    snapshot->n_shards = n_shards;
    for (size_t i = 0; i < n_shards; i++)
        snapshot->shards[i] = (struct gguf_shard){
            .header = gguf_header_ref(shards[i].header),
            .source = gguf_source_ref(shards[i].source),
            .stored = shards[i].stored ? gguf_header_ref(shards[i].stored) : NULL,
        };

    const struct gguf_header *first = shards[0].header;
    struct gguf_split split;
    snapshot->order = first->fields.order;
    snapshot->is_split = gguf_split_read(first, &split);
    if (snapshot->is_split && split.n_shards > n_shards)
        snapshot->n_missing_shards = split.n_shards - n_shards;

    struct gguf_str padding = shards[0].odd_padding;
    uint64_t n_usual = first->data_offset - first->raw.n_bytes;
    if (padding.bytes && (padding.n_bytes == n_usual ||
                          (padding.n_bytes < n_usual && shards[0].source->data_bytes == 0))) {
        gguf_buf_put(&counted->odd_padding, padding);
        snapshot->shards[0].odd_padding = gguf_buf_str(&counted->odd_padding);
    }
    return gguf_buf_check(&counted->odd_padding, err);
}

/* Also gives the size of a header that has these keys, and __SPARE, but no tensors. */
static int take_keys(struct counted_snapshot *counted, bool salvage, uint64_t *header_bytes,
                     struct gguf_error *err)
{
    struct gguf_snapshot *snapshot = &counted->snapshot;
    const struct gguf_header_fields *first = &snapshot->shards[0].header->fields;
    struct gguf_header_fields kept = {.keys = first->keys, .n_keys = first->n_keys};
    snapshot->keys = calloc(first->n_keys + 1, sizeof *snapshot->keys);
    snapshot->key_times = calloc(first->n_keys + 1, sizeof *snapshot->key_times);
    if (!snapshot->keys || !snapshot->key_times)
        return gguf_fail_memory(err);
    if (snapshot->is_split) {
        kept.n_keys = gguf_split_strip(first->keys, first->n_keys, snapshot->keys);
        kept.keys = snapshot->keys;
    }
    *header_bytes = gguf_header_encoded_size(&kept);

    int rc = gguf_index_init(&counted->keys_by_name, kept.n_keys, err);
    for (size_t i = 0; rc >= 0 && i < kept.n_keys; i++) {
        struct gguf_key key = kept.keys[i];
        if (gguf_str_is(key.name, GGUF_KEY_SPARE))
            continue;
        size_t position = snapshot->n_keys++;
        snapshot->keys[position] = key;
        if (gguf_index_add(&counted->keys_by_name, key.name, position) != position && !salvage)
            rc = gguf_fail(err, -EBADMSG,
                           "%s has the key %s twice; mount it with -o salvage and remove one of "
                           "them from metadata/",
                           shard_path(snapshot, 0), gguf_quote(key.name).text);
    }
    return rc;
}

static int compare_offsets(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

/* Where the shard's tensors start, ascending, those removed under an overlay included. */
static uint64_t *sorted_offsets(const struct gguf_header_fields *fields)
{
    uint64_t *offsets = calloc(fields->n_tensors + 1, sizeof *offsets);
    if (!offsets)
        return NULL;
    for (size_t i = 0; i < fields->n_tensors; i++)
        offsets[i] = fields->tensors[i].offset;
    qsort(offsets, fields->n_tensors, sizeof *offsets, compare_offsets);
    return offsets;
}

static uint64_t distance_to_next(const uint64_t *offsets, size_t n_offsets, uint64_t offset,
                                 uint64_t data_bytes)
{
    size_t low = 0, high = n_offsets;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (offsets[middle] <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    /* One byte where the file has none, so that the tensor counts as cut. */
    return (low < n_offsets ? offsets[low] : GGUF_MAX(data_bytes, offset + 1)) - offset;
}

static int fail_cut(const struct gguf_shard *shard, const struct gguf_tensor *tensor,
                    struct gguf_error *err)
{
    const struct gguf_header *header = shard->header;
    uint64_t end = GGUF_MAX(gguf_layout_data_end(header), tensor->info.offset + tensor->n_bytes);
    uint64_t n_missing = gguf_round_up(end, header->alignment) - shard->source->data_bytes;
    if (shard->odd_padding.bytes)
        n_missing += header->data_offset - header->raw.n_bytes - shard->odd_padding.n_bytes;
    return gguf_fail(err, -ENODATA,
                     "%s is cut short: %" PRIu64 " bytes are missing, starting with tensor %s; "
                     "resume or repeat the download, or mount it with -o salvage to read the rest",
                     shard->source->address, n_missing, gguf_quote(tensor->info.name).text);
}

static int take_shard_tensors(struct gguf_snapshot *snapshot, size_t index, struct gguf_error *err)
{
    const struct gguf_shard *shard = &snapshot->shards[index];
    const struct gguf_header_fields *fields = &shard->header->fields;
    const struct gguf_header_fields *stored = shard->stored ? &shard->stored->fields : fields;
    uint64_t data_bytes = shard->source->data_bytes;
    uint64_t *offsets = NULL;
    for (size_t i = 0; i < fields->n_tensors; i++) {
        struct gguf_tensor *tensor = &snapshot->tensors[snapshot->n_tensors++];
        tensor->info = fields->tensors[i];
        tensor->shard = index;
        tensor->source = gguf_source_ref(shard->source);
        tensor->order = snapshot->order;
        tensor->offset = tensor->info.offset;
        tensor->content_id = gguf_layout_content_id(&tensor->info, shard->source->id);
        tensor->n_elements = gguf_tensor_n_elements(&tensor->info);
        tensor->type = gguf_layout_measure(&tensor->info, &tensor->n_bytes);
        if (!tensor->type && tensor->n_elements > 0) {
            if (!offsets && !(offsets = sorted_offsets(stored)))
                return gguf_fail_memory(err);
            tensor->n_bytes =
                distance_to_next(offsets, stored->n_tensors, tensor->info.offset, data_bytes);
        }
        tensor->is_cut = tensor->n_bytes > 0 && tensor->info.offset + tensor->n_bytes > data_bytes;
    }
    snapshot->whole.is_repacked |= !gguf_layout_same_data(stored, fields);
    free(offsets);
    return 0;
}

static int fail_repeated(const struct gguf_snapshot *snapshot, const struct gguf_tensor *first,
                         const struct gguf_tensor *second, struct gguf_error *err)
{
    struct gguf_quoted name = gguf_quote(first->info.name);
    if (first->shard == second->shard)
        return gguf_fail(err, -EBADMSG,
                         "%s has the tensor %s twice; mount it with -o salvage and rename one of "
                         "them in tensors/",
                         shard_path(snapshot, first->shard), name.text);
    return gguf_fail(err, -EBADMSG,
                     "the tensor %s is both in %s and in %s; download both from the same set, or "
                     "mount with -o salvage and rename one of them in tensors/",
                     name.text, shard_path(snapshot, first->shard),
                     gguf_source_name(snapshot->shards[second->shard].source));
}

static int take_tensors(struct counted_snapshot *counted, bool salvage, struct gguf_error *err)
{
    struct gguf_snapshot *snapshot = &counted->snapshot;
    size_t n_tensors = 0;
    for (size_t i = 0; i < snapshot->n_shards; i++)
        n_tensors += snapshot->shards[i].header->fields.n_tensors;
    struct gguf_tensor *tensors = snapshot->tensors = calloc(n_tensors + 1, sizeof *tensors);
    if (!tensors)
        return gguf_fail_memory(err);
    int rc = gguf_index_init(&counted->tensors_by_name, n_tensors, err);
    for (size_t i = 0; rc >= 0 && i < snapshot->n_shards; i++)
        rc = take_shard_tensors(snapshot, i, err);
    for (size_t i = 0; rc >= 0 && i < n_tensors; i++) {
        uint32_t first = gguf_index_add(&counted->tensors_by_name, tensors[i].info.name, i);
        if (first != i && !salvage)
            rc = fail_repeated(snapshot, &tensors[first], &tensors[i], err);
    }
    return rc;
}

static int amend(struct gguf_snapshot *snapshot, const struct gguf_amendment *amendment,
                 bool salvage, struct gguf_error *err)
{
    int rc = amendment ? amendment->amend(amendment->context, snapshot, err) : 0;
    for (size_t i = 0; rc >= 0 && i < snapshot->n_tensors; i++) {
        const struct gguf_tensor *tensor = &snapshot->tensors[i];
        const struct gguf_shard *shard = &snapshot->shards[tensor->shard];
        snapshot->whole.is_repacked |= tensor->source != shard->source;
        if (tensor->is_cut && !salvage)
            rc = fail_cut(shard, tensor->adapted ? &tensor->adapted->plain : tensor, err);
    }
    return rc;
}

static int lay_out_whole(struct gguf_snapshot *snapshot, uint64_t header_bytes,
                         struct gguf_error *err)
{
    const struct gguf_shard *first = &snapshot->shards[0];
    struct gguf_whole *whole = &snapshot->whole;
    uint64_t empty_header_bytes = gguf_header_encoded_size(&(struct gguf_header_fields){0});
    for (size_t i = 0; i < snapshot->n_shards; i++) {
        struct gguf_header_fields tensors_only = snapshot->shards[i].header->fields;
        tensors_only.n_keys = 0;
        header_bytes += gguf_header_encoded_size(&tensors_only) - empty_header_bytes;
    }
    whole->is_repacked |= snapshot->is_split || snapshot->n_shards > 1;
    whole->alignment = first->header->alignment;
    whole->data_offset = gguf_round_up(header_bytes, whole->alignment);

    uint64_t end = whole->data_offset;
    for (size_t i = 0; i < snapshot->n_tensors; i++) {
        struct gguf_tensor *tensor = &snapshot->tensors[i];
        tensor->whole_offset = whole->is_repacked ? end : whole->data_offset + tensor->info.offset;
        end += gguf_round_up(tensor->n_bytes, whole->alignment);
        if (end > GGUF_MAX_EXTENT)
            return gguf_fail(err, -EFBIG,
                             "the tensors of %s add up to more than 64 PiB, so it is damaged; "
                             "download or convert it again",
                             shard_path(snapshot, tensor->shard));
    }
    if (!whole->is_repacked) {
        bool keeps_padding = first->odd_padding.bytes && first->header->fields.version != 1;
        end = keeps_padding ? header_bytes + first->odd_padding.n_bytes : whole->data_offset;
        end += first->source->data_bytes;
    }
    whole->n_bytes = end;
    return 0;
}

int gguf_snapshot_new(const struct gguf_shard *shards, size_t n_shards, bool salvage,
                      const struct gguf_amendment *amendment, struct gguf_snapshot **out,
                      struct gguf_error *err)
{
    struct counted_snapshot *counted = calloc(1, sizeof *counted);
    if (!counted)
        return gguf_fail_memory(err);
    atomic_init(&counted->n_references, 1);
    counted->snapshot.generation = atomic_fetch_add(&last_generation, 1) + 1;
    uint64_t header_bytes = 0;
    int rc = take_shards(counted, shards, n_shards, err);
    if (rc >= 0)
        rc = take_keys(counted, salvage, &header_bytes, err);
    if (rc >= 0)
        rc = take_tensors(counted, salvage, err);
    if (rc >= 0)
        rc = amend(&counted->snapshot, amendment, salvage, err);
    if (rc >= 0)
        rc = lay_out_whole(&counted->snapshot, header_bytes, err);
    if (rc < 0) {
        gguf_snapshot_unref(&counted->snapshot);
        return rc;
    }
    *out = &counted->snapshot;
    return 0;
}

bool gguf_snapshot_same_tensors(const struct gguf_snapshot *a, const struct gguf_snapshot *b)
{
    bool is_same = a->n_tensors == b->n_tensors;
    for (size_t i = 0; is_same && i < a->n_tensors; i++)
        is_same = a->tensors[i].content_id == b->tensors[i].content_id &&
                  gguf_str_equal(a->tensors[i].info.name, b->tensors[i].info.name);
    return is_same;
}

void gguf_snapshot_date(struct gguf_snapshot *snapshot, const struct gguf_snapshot *earlier,
                        int64_t time)
{
    /* A file's time is coarse, yet two saves within one tick must differ. */
    if (earlier && time <= earlier->time && earlier->time - time < GGUF_NANOSECONDS)
        time = earlier->time + 1;
    snapshot->time = time;
    snapshot->tensors_time =
        earlier && gguf_snapshot_same_tensors(earlier, snapshot) ? earlier->tensors_time : time;
    for (size_t i = 0; i < snapshot->n_keys; i++) {
        const struct gguf_key *key = &snapshot->keys[i];
        const struct gguf_key *was = earlier ? gguf_snapshot_key(earlier, key->name) : NULL;
        bool is_same = was && gguf_value_equal(&was->value, &key->value);
        snapshot->key_times[i] = is_same ? earlier->key_times[was - earlier->keys] : time;
    }
}

struct gguf_snapshot *gguf_snapshot_ref(struct gguf_snapshot *snapshot)
{
    atomic_fetch_add(&((struct counted_snapshot *)snapshot)->n_references, 1);
    return snapshot;
}

void gguf_snapshot_unref(struct gguf_snapshot *snapshot)
{
    struct counted_snapshot *counted = (struct counted_snapshot *)snapshot;
    if (!counted || atomic_fetch_sub(&counted->n_references, 1) > 1)
        return;
    for (size_t i = 0; i < snapshot->n_tensors; i++)
        gguf_source_unref(snapshot->tensors[i].source);
    for (size_t i = 0; i < snapshot->n_shards; i++) {
        gguf_header_unref(snapshot->shards[i].header);
        gguf_header_unref(snapshot->shards[i].stored);
        gguf_source_unref(snapshot->shards[i].source);
    }
    gguf_index_free(&counted->keys_by_name);
    gguf_index_free(&counted->tensors_by_name);
    gguf_buf_free(&counted->odd_padding);
    free(snapshot->shards);
    free(snapshot->keys);
    free(snapshot->key_times);
    free(snapshot->tensors);
    free(counted);
}

const struct gguf_key *gguf_snapshot_key(const struct gguf_snapshot *snapshot, struct gguf_str name)
{
    const struct counted_snapshot *counted = (const struct counted_snapshot *)snapshot;
    int64_t position = gguf_index_find(&counted->keys_by_name, name);
    return position < 0 ? NULL : &snapshot->keys[position];
}

const struct gguf_tensor *gguf_snapshot_tensor(const struct gguf_snapshot *snapshot,
                                               struct gguf_str name)
{
    const struct counted_snapshot *counted = (const struct counted_snapshot *)snapshot;
    int64_t position = gguf_index_find(&counted->tensors_by_name, name);
    return position < 0 ? NULL : &snapshot->tensors[position];
}

const struct gguf_tensor *gguf_snapshot_namesake(const struct gguf_snapshot *snapshot,
                                                 struct gguf_str name, size_t nth)
{
    const struct gguf_tensor *tensor = gguf_snapshot_tensor(snapshot, name);
    for (; tensor && tensor < snapshot->tensors + snapshot->n_tensors; tensor++)
        if (gguf_str_equal(tensor->info.name, name) && nth-- == 0)
            return tensor;
    return NULL;
}

const struct gguf_value *gguf_snapshot_value(const struct gguf_snapshot *snapshot, const char *name)
{
    const struct gguf_key *key = gguf_snapshot_key(snapshot, gguf_str_of(name));
    return key ? &key->value : NULL;
}

int gguf_snapshot_find_suffixed(const struct gguf_snapshot *snapshot, struct gguf_str stem,
                                const char *suffix, const struct gguf_tensor **out,
                                struct gguf_error *err)
{
    struct gguf_buf name = {0};
    gguf_buf_put(&name, stem);
    gguf_buf_puts(&name, suffix);
    int rc = gguf_buf_check(&name, err);
    *out = rc < 0 ? NULL : gguf_snapshot_tensor(snapshot, gguf_buf_str(&name));
    gguf_buf_free(&name);
    return rc;
}
