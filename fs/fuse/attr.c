/* Measuring and dating files. */
#include "fs/fuse/attr.h"

#include <sys/stat.h>
#include <time.h>
#include <xxhash.h>

#include "fs/tree/tree.h"
#include "gguf/view/view.h"

mode_t fs_form_type(enum fs_form form)
{
    return form == FS_DIRECTORY ? S_IFDIR : form == FS_FIFO ? 0 : S_IFREG;
}

static bool leads_to_edits(const struct fs_kind *kind)
{
    if (kind->form != FS_DIRECTORY)
        return kind->edits_model;
    for (const struct fs_row *row = kind->directory.rows; row && row->name; row++)
        if (row->kind->edits_model)
            return true;
    return kind->directory.item_kind && kind->directory.item_kind->edits_model;
}

struct fs_attr fs_attr_of(const struct fs_node *node, const struct fs_attr *dir)
{
    if (!node)
        return (struct fs_attr){S_IFREG, .takes_writes = true, .edits_model = dir->edits_model};
    return (struct fs_attr){fs_form_type(node->kind->form),
                            .takes_writes = fs_kind_takes_writes(node->kind),
                            .edits_model = leads_to_edits(node->kind),
                            .can_pull = node->kind->form == FS_CONTROL && node->tree->remote};
}

void fs_attr_touch(struct fs_attr *attr)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    attr->time = now.tv_sec * GGUF_NANOSECONDS + now.tv_nsec;
    attr->is_touched = true;
}

/* A file that cannot be made shows as empty; opening it says why. */
uint64_t fs_attr_measure(const struct fs_node *node, uint64_t *hash)
{
    const struct fs_kind *kind = node->kind;
    struct gguf_error ignored;
    struct gguf_buf text = {0};
    struct gguf_view *view;
    uint64_t n_bytes = *hash = 0;
    if (kind->form == FS_STREAM) {
        n_bytes = *hash = kind->stream.size(node);
    } else if (kind->form == FS_TEXT && kind->text.render(node, &text, &ignored) == 0) {
        n_bytes = text.n_bytes;
        *hash = XXH3_64bits(text.bytes, text.n_bytes);
    } else if (kind->form == FS_BYTES && kind->bytes.size) {
        n_bytes = kind->bytes.size(node);
    } else if (kind->form == FS_BYTES && kind->bytes.open(node, &view, &ignored) == 0) {
        n_bytes = gguf_view_size(view);
        gguf_view_free(view);
    }
    gguf_buf_free(&text);
    return n_bytes;
}

bool fs_attr_is_current(const struct fs_attr *attr, const struct fs_node *node)
{
    if (!attr->is_measured || node->kind->form == FS_STREAM)
        return false;
    return node->kind->form != FS_TEXT ||
           (node->kind->text.follows_snapshot && attr->generation == node->snapshot->generation);
}

/* A file's time moves only when its own text does, or an editor would warn whenever any other key
 * was saved. */
static void date(struct fs_attr *attr, const struct fs_node *node, bool has_changed)
{
    const struct fs_kind *kind = node->kind;
    bool follows_snapshot =
        kind->form == FS_TEXT ? kind->text.follows_snapshot : kind->form != FS_STREAM;
    if (kind->time)
        attr->time = kind->time(node);
    else if (follows_snapshot ? has_changed || kind->form == FS_DIRECTORY
                              : !attr->is_measured && !attr->is_touched)
        attr->time = node->snapshot->time;
    else if (has_changed && !attr->is_touched) /* a log or an answer, which nobody saves */
        fs_attr_touch(attr);
    attr->is_touched = false;
}

void fs_attr_update(struct fs_attr *attr, const struct fs_node *node, uint64_t n_bytes,
                    uint64_t hash)
{
    date(attr, node, !attr->is_measured || hash != attr->hash);
    attr->is_measured = true;
    attr->generation = node->snapshot->generation;
    attr->n_bytes = n_bytes;
    attr->hash = hash;
}
