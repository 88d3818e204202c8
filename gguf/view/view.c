/* Building and reading a list of extents. */
#include "gguf/view/view.h"

#include <assert.h>
#include <stdlib.h>

#include "gguf/source/ahead.h"
#include "gguf/source/bypass.h"

/* Of blocks before and after a transform: few reads, and both still fit the second-level cache. */
#define CHUNK_BYTES ((size_t)1 << 18)

/* Bytes of a source, else memory, else zeros. */
struct extent {
    uint64_t start; /* in the view */
    uint64_t n_bytes;
    struct gguf_source *source;
    uint64_t data_offset;
    struct gguf_transform transform; /* {0} leaves the bytes as they are */
    const char *memory;
    bool owns_memory;
};

static bool is_stored(const struct extent *extent)
{
    return extent->source && !extent->transform.apply;
}

/* Reads that follow one another in a view may jump about in the files behind it, which therefore
 * cannot foresee them: an export sorts its tensors, and experts are gathered from all over. */
struct foresight {
    pthread_mutex_t lock;
    struct gguf_ahead ahead;
};

struct gguf_view {
    struct gguf_snapshot *snapshot;
    struct gguf_buf extents; /* of struct extent, ascending, none empty */
    uint64_t n_bytes;
    struct gguf_bypass *bypass;
    struct foresight *foresight; /* or NULL */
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
    for (size_t i = 0; i < count_extents(view); i++) {
        if (extents_of(view)[i].owns_memory)
            free((void *)extents_of(view)[i].memory);
        gguf_source_unref(extents_of(view)[i].source);
    }
    free(view->foresight);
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
    if (last && is_stored(last) && is_stored(&extent) && last->source == extent.source &&
        last->data_offset + last->n_bytes == extent.data_offset) {
        last->n_bytes += extent.n_bytes;
    } else {
        extent.start = view->n_bytes;
        gguf_buf_append(&view->extents, &extent, sizeof extent);
        if (view->extents.failed)
            return false;
        if (extent.source)
            gguf_source_ref(extent.source);
    }
    view->n_bytes += extent.n_bytes;
    return true;
}

void gguf_view_add_memory(struct gguf_view *view, struct gguf_buf *bytes)
{
    struct extent extent = {.owns_memory = true, .memory = bytes->bytes, .n_bytes = bytes->n_bytes};
    if (view && bytes->failed)
        view->extents.failed = true;
    if (!bytes->failed && add(view, extent))
        *bytes = (struct gguf_buf){0};
    else
        gguf_buf_free(bytes);
}

void gguf_view_add_borrowed(struct gguf_view *view, struct gguf_str bytes)
{
    add(view, (struct extent){.memory = bytes.bytes, .n_bytes = bytes.n_bytes});
}

void gguf_view_add_padding(struct gguf_view *view, uint64_t alignment)
{
    if (view)
        add(view,
            (struct extent){.n_bytes = gguf_round_up(view->n_bytes, alignment) - view->n_bytes});
}

void gguf_view_add_stored(struct gguf_view *view, size_t shard, uint64_t data_offset,
                          uint64_t n_bytes)
{
    if (view)
        add(view, (struct extent){.source = view->snapshot->shards[shard].source,
                                  .data_offset = data_offset,
                                  .n_bytes = n_bytes});
}

void gguf_view_add_transformed(struct gguf_view *view, const struct gguf_tensor *tensor,
                               struct gguf_transform transform)
{
    uint64_t n_bytes = transform.apply ? tensor->n_bytes / transform.in_bytes * transform.out_bytes
                                       : tensor->n_bytes;
    add(view, (struct extent){.n_bytes = n_bytes,
                              .source = tensor->source,
                              .data_offset = tensor->offset,
                              .transform = transform});
}

void gguf_view_add_tensor(struct gguf_view *view, const struct gguf_tensor *tensor,
                          enum gguf_order order)
{
    gguf_view_add_transformed(view, tensor,
                              gguf_transform_order(tensor->type, tensor->order, order));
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

static bool announce(void *context, uint64_t offset, uint64_t n_bytes)
{
    const struct gguf_view *view = context;
    uint64_t end = GGUF_MIN(offset + n_bytes, view->n_bytes);
    for (const struct extent *extent = find_extent(view, offset); offset < end; extent++) {
        const struct gguf_transform *transform = &extent->transform;
        uint64_t in_bytes = transform->apply ? transform->in_bytes : 1;
        uint64_t out_bytes = transform->apply ? transform->out_bytes : 1;
        uint64_t first = (offset - extent->start) / out_bytes;
        offset = GGUF_MIN(end, extent->start + extent->n_bytes);
        if (extent->source)
            gguf_source_expect(extent->source, extent->data_offset + first * in_bytes,
                               ((offset - extent->start) / out_bytes - first) * in_bytes);
    }
    return true;
}

/* Without memory for it, the view is only slower. */
static void add_foresight(struct gguf_view *view)
{
    bool is_needed = false;
    for (size_t i = 0; i < count_extents(view); i++) {
        const struct gguf_source *source = extents_of(view)[i].source;
        is_needed |= source && source->kind->expect && !source->kind->reads_ahead;
    }
    if (is_needed && (view->foresight = malloc(sizeof *view->foresight)))
        *view->foresight = (struct foresight){PTHREAD_MUTEX_INITIALIZER,
                                              {view->n_bytes, announce, .context = view}};
}

int gguf_view_finish(struct gguf_view *view, int rc, struct gguf_view **out, struct gguf_error *err)
{
    if (rc < 0 || !view || view->extents.failed) {
        gguf_view_free(view);
        return rc < 0 ? rc : gguf_fail_memory(err);
    }
    add_foresight(view);
    *out = view;
    return 0;
}

uint64_t gguf_view_size(const struct gguf_view *view)
{
    return view->n_bytes;
}

void gguf_view_set_bypass(struct gguf_view *view, struct gguf_bypass *bypass)
{
    view->bypass = bypass;
}

/* A read of part of a block widens to the block, and passes through a buffer. Whole blocks of a
 * transform that works in place are changed where they land. */
static int read_transformed(struct gguf_bypass *bypass, const struct extent *extent,
                            uint64_t offset, char *bytes, size_t n_bytes, struct gguf_error *err)
{
    const struct gguf_transform *transform = &extent->transform;
    size_t in_bytes = transform->in_bytes, out_bytes = transform->out_bytes;
    size_t max_blocks = CHUNK_BYTES / (in_bytes + out_bytes) + 1;
    size_t capacity = transform->is_in_place ? 1 : GGUF_MIN(n_bytes / out_bytes + 2, max_blocks);
    char *buffer = malloc(capacity * (out_bytes + in_bytes));
    if (!buffer)
        return gguf_fail_memory(err);
    int rc = 0;
    while (n_bytes > 0) {
        size_t skip = offset % out_bytes;
        bool lands = transform->is_in_place && skip == 0 && n_bytes >= out_bytes;
        size_t n_blocks = lands ? GGUF_MIN(n_bytes / out_bytes, max_blocks)
                                : GGUF_MIN((skip + n_bytes - 1) / out_bytes + 1, capacity);
        size_t n_done = GGUF_MIN(n_blocks * out_bytes - skip, n_bytes);
        char *out = lands ? bytes : buffer;
        char *in = transform->is_in_place ? out : buffer + capacity * out_bytes;
        rc = gguf_bypass_read(bypass, extent->source,
                              extent->data_offset + offset / out_bytes * in_bytes, in,
                              n_blocks * in_bytes, err);
        if (rc < 0)
            break;
        transform->apply(transform, in, out, n_blocks);
        if (!lands)
            memcpy(bytes, out + skip, n_done);
        offset += n_done;
        bytes += n_done;
        n_bytes -= n_done;
    }
    free(buffer);
    return rc;
}

static int read_extent(struct gguf_bypass *bypass, const struct extent *extent, uint64_t offset,
                       char *bytes, size_t n_bytes, struct gguf_error *err)
{
    if (is_stored(extent))
        return gguf_bypass_read(bypass, extent->source, extent->data_offset + offset, bytes,
                                n_bytes, err);
    if (extent->source)
        return read_transformed(bypass, extent, offset, bytes, n_bytes, err);
    if (extent->memory)
        memcpy(bytes, extent->memory + offset, n_bytes);
    else
        memset(bytes, 0, n_bytes);
    return 0;
}

int gguf_view_read(const struct gguf_view *view, uint64_t offset, void *bytes, size_t n_bytes,
                   struct gguf_error *err)
{
    assert(offset <= view->n_bytes && n_bytes <= view->n_bytes - offset);
    if (n_bytes == 0)
        return 0;
    if (view->foresight) {
        pthread_mutex_lock(&view->foresight->lock);
        gguf_ahead_read(&view->foresight->ahead, offset, n_bytes);
        pthread_mutex_unlock(&view->foresight->lock);
    }
    const struct extent *extent = find_extent(view, offset);
    for (size_t n_done = 0; n_done < n_bytes; extent++) {
        uint64_t within = offset + n_done - extent->start;
        size_t n_here = GGUF_MIN(n_bytes - n_done, extent->n_bytes - within);
        int rc = read_extent(view->bypass, extent, within, (char *)bytes + n_done, n_here, err);
        if (rc < 0)
            return rc;
        n_done += n_here;
    }
    return 0;
}

struct gguf_source *gguf_view_locate(const struct gguf_view *view, uint64_t offset, size_t n_bytes,
                                     uint64_t *data_offset)
{
    if (offset >= view->n_bytes)
        return NULL;
    const struct extent *extent = find_extent(view, offset);
    uint64_t within = offset - extent->start;
    if (!is_stored(extent) || n_bytes > extent->n_bytes - within)
        return NULL;
    *data_offset = extent->data_offset + within;
    return extent->source;
}
