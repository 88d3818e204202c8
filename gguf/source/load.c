/* Reading the headers of a model's files, and checking that the shards belong together. */
#include "gguf/source/load.h"

#include <inttypes.h>
#include <stdlib.h>

#include "gguf/base/parallel.h"
#include "gguf/layout.h"
#include "gguf/source/local.h"
#include "gguf/source/sniff.h"
#include "gguf/split.h"

#define MAX_ODD_PADDING ((uint64_t)1 << 20)
#define MAGIC_BYTES 4
#define MAX_OPENED_AT_ONCE 16

struct loader {
    const struct gguf_load_options *options;
    struct gguf_shard given;   /* the file that the user named */
    struct gguf_split split;   /* what it says of its set */
    struct gguf_shard *shards; /* [split.n_shards], empty where not yet found */
    uint64_t n_tensors;        /* in those found */
    uint64_t header_bytes;
    struct gguf_error *err;
};

static void shard_clear(struct gguf_shard *shard)
{
    gguf_header_unref(shard->header);
    gguf_header_unref(shard->stored);
    gguf_source_unref(shard->source);
    free((void *)shard->odd_padding.bytes);
    *shard = (struct gguf_shard){0};
}

void gguf_shards_free(struct gguf_shard *shards, size_t n_shards)
{
    for (size_t i = 0; shards && i < n_shards; i++)
        shard_clear(&shards[i]);
    free(shards);
}

int gguf_load_header(struct gguf_source *source, struct gguf_header **out, struct gguf_error *err)
{
    struct gguf_error cause;
    uint64_t file_bytes = source->n_bytes;
    int rc = gguf_header_read(gguf_source_read_absolute, source, file_bytes, out, &cause);
    if (rc == -EMEDIUMTYPE) {
        char start[GGUF_SNIFF_BYTES];
        size_t n_bytes = GGUF_MIN(file_bytes, sizeof start);
        rc = gguf_source_read_absolute(source, 0, start, n_bytes, &cause);
        if (rc >= 0)
            rc = gguf_sniff((struct gguf_str){start, n_bytes}, &cause);
    }
    if (rc < 0)
        return gguf_fail(err, rc, "%s: %s", source->address, cause.message);
    gguf_source_set_data_offset(source, (*out)->data_offset);
    return 0;
}

static bool has_magic_at(struct gguf_source *source, uint64_t offset,
                         const struct gguf_header *like)
{
    char magic[MAGIC_BYTES];
    return offset + sizeof magic <= source->n_bytes &&
           gguf_source_read_absolute(source, offset, magic, sizeof magic, NULL) >= 0 &&
           memcmp(magic, like->raw.bytes, sizeof magic) == 0;
}

static int read_header(const struct gguf_load_options *options, struct gguf_shard *out,
                       struct gguf_error *err)
{
    const struct gguf_source_kind *kind = out->source->kind;
    int rc = options->load_header
                 ? options->load_header(options->context, out->source, &out->header, err)
                 : gguf_load_header(out->source, &out->header, err);
    bool lacks_data = rc >= 0 && gguf_layout_data_end(out->header) > out->source->data_bytes;
    if (!kind->explain_cut || !(lacks_data || rc == -ENODATA))
        return rc;
    int cause = kind->explain_cut(out->source, lacks_data && options->salvage, err);
    return cause < 0 ? cause : rc;
}

static int read_odd_padding(struct gguf_shard *shard, struct gguf_error *err)
{
    const struct gguf_header *header = shard->header;
    uint64_t start = header->raw.n_bytes, file_bytes = shard->source->n_bytes;
    /* Without the magic, the header is that of an interrupted edit and exists only in memory. */
    if (file_bytes < start || !has_magic_at(shard->source, 0, header))
        return 0;
    size_t n_bytes = GGUF_MIN(header->data_offset, file_bytes) - start;
    if (n_bytes > MAX_ODD_PADDING)
        return 0;
    char *bytes = calloc(n_bytes + 1, 1);
    if (!bytes)
        return gguf_fail_memory(err);
    int rc = gguf_source_read_absolute(shard->source, start, bytes, n_bytes, err);
    bool is_zeros = memcmp(bytes, bytes + 1, n_bytes) == 0;
    if (rc >= 0 && (!is_zeros || file_bytes < header->data_offset))
        shard->odd_padding = (struct gguf_str){bytes, n_bytes};
    else
        free(bytes);
    return rc;
}

static bool differ(uint64_t a, uint64_t b)
{
    return a != b && a != GGUF_SPLIT_UNSTATED && b != GGUF_SPLIT_UNSTATED;
}

/* Why a file cannot be shard `index` of the given one's set, or NULL. */
static const char *find_mismatch(const struct loader *loader, const struct gguf_header *header,
                                 uint64_t index)
{
    struct gguf_split split;
    gguf_split_read(header, &split);
    if (split.index == GGUF_SPLIT_UNSTATED)
        return "it has no " GGUF_KEY_SPLIT_NO;
    if (differ(split.n_shards, loader->split.n_shards))
        return "its " GGUF_KEY_SPLIT_COUNT " differs";
    if (differ(split.n_tensors, loader->split.n_tensors))
        return "its " GGUF_KEY_SPLIT_TENSORS " differs";
    if (split.index != index || index >= loader->split.n_shards || loader->shards[index].source)
        return "its " GGUF_KEY_SPLIT_NO " does not fit its place";
    if (header->fields.order != loader->given.header->fields.order)
        return "its byte order differs";
    return NULL;
}

/* Takes references of its own. */
static int place_shard(struct loader *loader, const struct gguf_shard *shard, uint64_t index)
{
    const char *mismatch = find_mismatch(loader, shard->header, index);
    if (mismatch)
        return gguf_fail(loader->err, -EBADMSG,
                         "%s%s does not belong to the set of %s: %s; download all shards from the "
                         "same place, under their own names",
                         shard->source->is_slice ? "a shard joined into " : "",
                         shard->source->address, gguf_source_name(loader->given.source), mismatch);
    loader->n_tensors += shard->header->fields.n_tensors;
    loader->header_bytes += shard->header->raw.n_bytes;
    if (loader->n_tensors > GGUF_MAX_TENSORS || loader->header_bytes > GGUF_MAX_HEADER_BYTES)
        return gguf_fail(loader->err, -EFBIG,
                         "with %s the shards pass the limit of %d tensors or 1 GiB of headers, so "
                         "they are damaged; download them again",
                         shard->source->address, GGUF_MAX_TENSORS);
    loader->shards[index] = (struct gguf_shard){.header = gguf_header_ref(shard->header),
                                                .source = gguf_source_ref(shard->source)};
    return 0;
}

/* Where another shard starts right behind this one's data, or else the end of the file. */
static uint64_t find_joint(struct gguf_source *source, const struct gguf_header *header)
{
    uint64_t data_end = gguf_layout_data_end(header);
    uint64_t padded = header->data_offset + gguf_round_up(data_end, header->alignment);
    uint64_t unpadded = data_end > 0 ? header->data_offset + data_end : header->raw.n_bytes;
    if (has_magic_at(source, padded, header))
        return padded;
    if (unpadded != padded && has_magic_at(source, unpadded, header))
        return unpadded;
    return source->n_bytes;
}

/* Place the shard at *start in a file that was made by cat, and advance to the next. */
static int take_joined_shard(struct loader *loader, uint64_t *start)
{
    struct gguf_source *whole = loader->given.source, *rest = NULL;
    struct gguf_shard shard = {0};
    int rc = gguf_source_slice(whole, *start, whole->n_bytes - *start, &rest, loader->err);
    if (rc >= 0)
        rc = gguf_load_header(rest, &shard.header, loader->err);
    if (rc >= 0)
        rc = gguf_source_slice(whole, *start, find_joint(rest, shard.header), &shard.source,
                               loader->err);
    if (rc >= 0) {
        struct gguf_split split;
        gguf_split_read(shard.header, &split);
        gguf_source_set_data_offset(shard.source, shard.header->data_offset);
        *start += shard.source->n_bytes;
        rc = place_shard(loader, &shard, split.index);
    }
    gguf_source_unref(rest);
    shard_clear(&shard);
    return rc;
}

static int place_given(struct loader *loader)
{
    uint64_t file_bytes = loader->given.source->n_bytes;
    if (find_joint(loader->given.source, loader->given.header) == file_bytes)
        return place_shard(loader, &loader->given, loader->split.index);
    int rc = 0;
    for (uint64_t start = 0; rc >= 0 && start < file_bytes;)
        rc = take_joined_shard(loader, &start);
    return rc;
}

static int fail_missing(const struct loader *loader, uint64_t index, const struct gguf_buf *path,
                        struct gguf_error *err)
{
    uint64_t n_shards = loader->split.n_shards, own = loader->split.index + 1;
    if (path->n_bytes > 0)
        return gguf_fail(err, -ENOENT, "shard %" PRIu64 " of %" PRIu64 " is missing: download %s%s",
                         index + 1, n_shards, path->bytes,
                         index > 0 ? ", or mount with -o salvage to read the others" : "");
    if (loader->shards[own - 1].source != loader->given.source)
        return gguf_fail(err, -ENOENT,
                         "%s is shards joined by cat, but lacks shard %" PRIu64 " of %" PRIu64
                         "; mount the shards themselves",
                         loader->given.source->address, index + 1, n_shards);
    return gguf_fail(err, -ENOENT,
                     "%s is shard %" PRIu64 " of %" PRIu64 ", but its name does not say so, and "
                     "the others are found by name; make it end in -%05" PRIu64 "-of-%05" PRIu64
                     ".gguf and put them beside it",
                     loader->given.source->address, own, n_shards, own, n_shards);
}

/* Shards that are opened together, and then placed in order. */
struct batch {
    const struct loader *loader;
    uint64_t first;
    struct gguf_shard shards[MAX_OPENED_AT_ONCE];
};

static int excuse(const struct loader *loader, uint64_t index, int rc)
{
    bool is_fault = rc == -ENOENT || rc == -ENODATA || rc == -EMEDIUMTYPE || rc == -EBADMSG;
    return is_fault && loader->options->salvage && index > 0 ? 0 : rc;
}

static int open_sibling(void *context, size_t place, struct gguf_error *err)
{
    struct batch *batch = context;
    const struct loader *loader = batch->loader;
    uint64_t index = batch->first + place;
    if (loader->shards[index].source)
        return 0;
    struct gguf_buf path = {0};
    struct gguf_shard *shard = &batch->shards[place];
    const struct gguf_source *given = loader->given.source;
    bool is_found = given->kind->find_shard(given, &loader->split, index, &path);
    int rc = gguf_buf_check(&path, err);
    if (rc >= 0)
        rc = is_found ? given->kind->open_shard(given, path.bytes, &shard->source, err)
                      : fail_missing(loader, index, &path, err);
    if (rc >= 0)
        rc = read_header(loader->options, shard, err);
    if (rc < 0)
        shard_clear(shard);
    gguf_buf_free(&path);
    return excuse(loader, index, rc);
}

static int place_siblings(struct loader *loader, uint64_t first, size_t count)
{
    struct batch batch = {loader, .first = first};
    int rc = gguf_parallel_waits(count, open_sibling, &batch, loader->err);
    for (size_t i = 0; i < count; i++) {
        if (rc >= 0 && batch.shards[i].source)
            rc = excuse(loader, first + i, place_shard(loader, &batch.shards[i], first + i));
        shard_clear(&batch.shards[i]);
    }
    return rc;
}

static int gather_set(struct loader *loader, const char *path)
{
    const struct gguf_split *split = &loader->split;
    size_t n_at_once = loader->given.source->kind->expect ? MAX_OPENED_AT_ONCE : 1;
    int rc = place_given(loader);
    for (uint64_t i = 0; rc >= 0 && i < split->n_shards; i += n_at_once)
        rc = place_siblings(loader, i, GGUF_MIN(n_at_once, split->n_shards - i));
    if (rc >= 0 && differ(loader->n_tensors, split->n_tensors) && !loader->options->salvage)
        return gguf_fail(loader->err, -EBADMSG,
                         "the shards of %s hold %" PRIu64 " tensors but should hold %" PRIu64
                         ", so they come from different sets; download them all from the same "
                         "place, or mount with -o salvage",
                         path, loader->n_tensors, split->n_tensors);
    return rc;
}

static int load_set(struct loader *loader, const char *path, size_t *n_shards)
{
    if (loader->split.n_shards > GGUF_MAX_SHARDS)
        return gguf_fail(loader->err, -EFBIG,
                         "%s gives %" PRIu64 " as the number of shards, past the limit of %d, so "
                         "it is damaged; download it again",
                         path, loader->split.n_shards, GGUF_MAX_SHARDS);
    loader->shards = calloc(loader->split.n_shards, sizeof *loader->shards);
    if (!loader->shards)
        return gguf_fail_memory(loader->err);
    int rc = gather_set(loader, path);
    for (size_t i = 0; i < loader->split.n_shards; i++)
        if (loader->shards[i].source)
            loader->shards[(*n_shards)++] = loader->shards[i];
    return rc;
}

static int load_single(struct loader *loader, size_t *n_shards)
{
    loader->shards = calloc(1, sizeof *loader->shards);
    if (!loader->shards)
        return gguf_fail_memory(loader->err);
    loader->shards[(*n_shards)++] = loader->given;
    loader->given = (struct gguf_shard){0};
    return read_odd_padding(&loader->shards[0], loader->err);
}

int gguf_load_shards(const char *path, const struct gguf_load_options *options,
                     struct gguf_shard **shards, size_t *n_shards, struct gguf_error *err)
{
    static const struct gguf_load_options defaults;
    struct loader loader = {.options = options ? options : &defaults, .err = err};
    size_t n_found = 0;
    int rc = 0;
    if (loader.options->given)
        loader.given.source = gguf_source_ref(loader.options->given);
    else
        rc = gguf_local_open(path, &loader.given.source, err);
    if (rc >= 0)
        rc = read_header(loader.options, &loader.given, err);
    if (rc >= 0)
        rc = gguf_split_read(loader.given.header, &loader.split) ? load_set(&loader, path, &n_found)
                                                                 : load_single(&loader, &n_found);
    shard_clear(&loader.given);
    if (rc < 0) {
        gguf_shards_free(loader.shards, n_found);
        return rc;
    }
    *shards = loader.shards;
    *n_shards = n_found;
    return 0;
}

int gguf_load(const char *path, const struct gguf_load_options *options, struct gguf_snapshot **out,
              struct gguf_error *err)
{
    struct gguf_shard *shards = NULL;
    size_t n_shards = 0;
    int rc = gguf_load_shards(path, options, &shards, &n_shards, err);
    if (rc >= 0)
        rc = gguf_snapshot_new(shards, n_shards, options && options->salvage, NULL, out, err);
    gguf_shards_free(shards, n_shards);
    return rc;
}
