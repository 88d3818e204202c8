/* Reading a list of extents. A read of part of a swapped or decoded block widens to the block. */
#include "gguf/view/view.h"

#include <assert.h>
#include <stdlib.h>

#include "gguf/source.h"

/* Elements decoded at a time: few reads, and the floats still fit the second-level cache. */
#define DECODE_ELEMS 65536
/* Bytes swapped at a time, for the same reasons. */
#define SWAP_BYTES 131072

enum source {
    SOURCE_MEMORY,
    SOURCE_ZEROS,
    SOURCE_STORED,
    SOURCE_SWAPPED,
    SOURCE_DECODED,
};

struct extent {
    uint64_t start; /* in the view */
    uint64_t n_bytes;
    enum source source;
    bool owns_memory;
    const char *memory;
    struct gguf_file *file;
    uint64_t data_offset;
    const struct gguf_type *type;
};

struct gguf_view {
    struct gguf_snapshot *snapshot;
    struct gguf_buf extents; /* of struct extent, ascending, none empty */
    uint64_t n_bytes;
};

static size_t count_extents(const struct gguf_view *view)
{
    return view->extents.n_bytes / sizeof(struct extent);
}

static struct extent *extents_of(const struct gguf_view *view)
{
    return (struct extent *)view->extents.bytes;
}

struct gguf_view *gguf_view_new(struct gguf_snapshot *snapshot)
{
    struct gguf_view *view = calloc(1, sizeof *view);
    if (view)
        view->snapshot = gguf_snapshot_ref(snapshot);
    return view;
}

void gguf_view_free(struct gguf_view *view)
{
    if (!view)
        return;
    for (size_t i = 0; i < count_extents(view); i++)
        if (extents_of(view)[i].owns_memory)
            free((void *)extents_of(view)[i].memory);
    gguf_buf_free(&view->extents);
    gguf_snapshot_unref(view->snapshot);
    free(view);
}

/* Returns whether the view took the extent. Neighbouring stored bytes become one extent, so that
 * a read across tensors can be spliced. */
static bool add(struct gguf_view *view, struct extent extent)
{
    if (!view || extent.n_bytes == 0)
        return false;
    struct extent *last = view->n_bytes > 0 ? &extents_of(view)[count_extents(view) - 1] : NULL;
    if (last && last->source == SOURCE_STORED && extent.source == SOURCE_STORED &&
        last->file == extent.file && last->data_offset + last->n_bytes == extent.data_offset) {
        last->n_bytes += extent.n_bytes;
    } else {
        extent.start = view->n_bytes;
        gguf_buf_append(&view->extents, &extent, sizeof extent);
        if (view->extents.failed)
            return false;
    }
    view->n_bytes += extent.n_bytes;
    return true;
}

void gguf_view_add_memory(struct gguf_view *view, struct gguf_buf *bytes)
{
    struct extent extent = {.source = SOURCE_MEMORY,
                            .owns_memory = true,
                            .memory = bytes->bytes,
                            .n_bytes = bytes->n_bytes};
    if (view && bytes->failed)
        view->extents.failed = true;
    if (!bytes->failed && add(view, extent))
        *bytes = (struct gguf_buf){0};
    else
        gguf_buf_free(bytes);
}

void gguf_view_add_borrowed(struct gguf_view *view, struct gguf_str bytes)
{
    add(view,
        (struct extent){.source = SOURCE_MEMORY, .memory = bytes.bytes, .n_bytes = bytes.n_bytes});
}

void gguf_view_add_padding(struct gguf_view *view, uint64_t alignment)
{
    if (view)
        add(view,
            (struct extent){.source = SOURCE_ZEROS,
                            .n_bytes = gguf_round_up(view->n_bytes, alignment) - view->n_bytes});
}

void gguf_view_add_stored(struct gguf_view *view, size_t shard, uint64_t data_offset,
                          uint64_t n_bytes)
{
    if (view)
        add(view, (struct extent){.source = SOURCE_STORED,
                                  .file = view->snapshot->shards[shard].file,
                                  .data_offset = data_offset,
                                  .n_bytes = n_bytes});
}

static void add_blocks(struct gguf_view *view, const struct gguf_tensor *tensor, enum source source,
                       uint64_t n_bytes)
{
    add(view, (struct extent){.source = source,
                              .file = view->snapshot->shards[tensor->shard].file,
                              .data_offset = tensor->info.offset,
                              .type = tensor->type,
                              .n_bytes = n_bytes});
}

void gguf_view_add_tensor(struct gguf_view *view, const struct gguf_tensor *tensor,
                          enum gguf_order order)
{
    if (!view)
        return;
    bool swaps = order != view->snapshot->order && tensor->type->swap[0].count > 0;
    add_blocks(view, tensor, swaps ? SOURCE_SWAPPED : SOURCE_STORED, tensor->n_bytes);
}

void gguf_view_add_floats(struct gguf_view *view, const struct gguf_tensor *tensor)
{
    if (view)
        add_blocks(view, tensor, SOURCE_DECODED, tensor->n_elements * sizeof(float));
}

int gguf_view_finish(struct gguf_view *view, struct gguf_view **out, struct gguf_error *err)
{
    if (!view || view->extents.failed) {
        gguf_view_free(view);
        return gguf_fail_memory(err);
    }
    *out = view;
    return 0;
}

uint64_t gguf_view_size(const struct gguf_view *view)
{
    return view->n_bytes;
}

static const struct extent *find_extent(const struct gguf_view *view, uint64_t offset)
{
    const struct extent *extents = extents_of(view);
    size_t low = 0, high = count_extents(view) - 1;
    while (low < high) {
        size_t middle = high - (high - low) / 2;
        if (extents[middle].start <= offset)
            low = middle;
        else
            high = middle - 1;
    }
    return &extents[low];
}

static int read_blocks(const struct extent *extent, uint64_t first, size_t n_blocks, bool swap,
                       void *blocks, struct gguf_error *err)
{
    size_t block_bytes = extent->type->block_bytes;
    int rc = gguf_file_read(extent->file, extent->data_offset + first * block_bytes, blocks,
                            n_blocks * block_bytes, err);
    if (rc >= 0 && swap)
        gguf_type_swap(extent->type, blocks, n_blocks);
    return rc;
}

/* Whole blocks are swapped where they land; only the ends pass through a copy. */
static int read_swapped(const struct extent *extent, uint64_t offset, char *bytes, size_t n_bytes,
                        struct gguf_error *err)
{
    size_t block_bytes = extent->type->block_bytes;
    while (n_bytes > 0) {
        char block[GGUF_MAX_BLOCK_BYTES];
        size_t skip = offset % block_bytes;
        bool is_partial = skip > 0 || n_bytes < block_bytes;
        size_t n_blocks = is_partial ? 1 : GGUF_MIN(n_bytes, SWAP_BYTES) / block_bytes;
        size_t n_done = GGUF_MIN(n_blocks * block_bytes - skip, n_bytes);
        int rc = read_blocks(extent, offset / block_bytes, n_blocks, true,
                             is_partial ? block : bytes, err);
        if (rc < 0)
            return rc;
        if (is_partial)
            memcpy(bytes, block + skip, n_done);
        offset += n_done;
        bytes += n_done;
        n_bytes -= n_done;
    }
    return 0;
}

static int read_decoded(const struct extent *extent, bool swap, uint64_t offset, char *bytes,
                        size_t n_bytes, struct gguf_error *err)
{
    const struct gguf_type *type = extent->type;
    size_t decoded_bytes = type->block_elems * sizeof(float);
    size_t capacity = GGUF_MIN(n_bytes / decoded_bytes + 2, DECODE_ELEMS / type->block_elems);
    float *floats = malloc(capacity * (decoded_bytes + type->block_bytes));
    if (!floats)
        return gguf_fail_memory(err);
    void *blocks = floats + capacity * type->block_elems;
    int rc = 0;
    while (n_bytes > 0) {
        size_t skip = offset % decoded_bytes;
        size_t n_blocks = GGUF_MIN((skip + n_bytes - 1) / decoded_bytes + 1, capacity);
        size_t n_done = GGUF_MIN(n_blocks * decoded_bytes - skip, n_bytes);
        rc = read_blocks(extent, offset / decoded_bytes, n_blocks, swap, blocks, err);
        if (rc < 0)
            break;
        type->dequantize(blocks, floats, n_blocks);
        memcpy(bytes, (char *)floats + skip, n_done);
        offset += n_done;
        bytes += n_done;
        n_bytes -= n_done;
    }
    free(floats);
    return rc;
}

static int read_extent(const struct gguf_view *view, const struct extent *extent, uint64_t offset,
                       char *bytes, size_t n_bytes, struct gguf_error *err)
{
    switch (extent->source) {
    case SOURCE_MEMORY:
        memcpy(bytes, extent->memory + offset, n_bytes);
        break;
    case SOURCE_ZEROS:
        memset(bytes, 0, n_bytes);
        break;
    case SOURCE_STORED:
        return gguf_file_read(extent->file, extent->data_offset + offset, bytes, n_bytes, err);
    case SOURCE_SWAPPED:
        return read_swapped(extent, offset, bytes, n_bytes, err);
    case SOURCE_DECODED:
        return read_decoded(extent, view->snapshot->order != GGUF_HOST_ORDER, offset, bytes,
                            n_bytes, err);
    }
    return 0;
}

int gguf_view_read(const struct gguf_view *view, uint64_t offset, void *bytes, size_t n_bytes,
                   struct gguf_error *err)
{
    assert(offset <= view->n_bytes && n_bytes <= view->n_bytes - offset);
    if (n_bytes == 0)
        return 0;
    const struct extent *extent = find_extent(view, offset);
    for (size_t n_done = 0; n_done < n_bytes; extent++) {
        uint64_t within = offset + n_done - extent->start;
        size_t n_here = GGUF_MIN(n_bytes - n_done, extent->n_bytes - within);
        int rc = read_extent(view, extent, within, (char *)bytes + n_done, n_here, err);
        if (rc < 0)
            return rc;
        n_done += n_here;
    }
    return 0;
}

struct gguf_file *gguf_view_locate(const struct gguf_view *view, uint64_t offset, size_t n_bytes,
                                   uint64_t *data_offset)
{
    if (offset >= view->n_bytes)
        return NULL;
    const struct extent *extent = find_extent(view, offset);
    uint64_t within = offset - extent->start;
    if (extent->source != SOURCE_STORED || n_bytes > extent->n_bytes - within)
        return NULL;
    *data_offset = extent->data_offset + within;
    return extent->file;
}
