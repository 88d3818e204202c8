/* tensors/ and npy/: a file for each tensor, raw or for numpy. */
#include <inttypes.h>

#include "fs/tree/views.h"
#include "fs/tree/walk.h"
#include "gguf/layout.h"
#include "gguf/store/edit.h"
#include "gguf/view/export.h"
#include "gguf/view/npy.h"

static const struct gguf_tensor *tensor_of(const struct fs_node *node)
{
    return &node->snapshot->tensors[node->index];
}

static size_t count_tensors(const struct fs_node *dir)
{
    return dir->snapshot->n_tensors;
}

static void put_name(const struct fs_node *dir, size_t index, struct gguf_buf *name)
{
    gguf_buf_put(name, dir->snapshot->tensors[index].info.name);
}

static int open_raw(const struct fs_node *node, struct gguf_view **view, struct gguf_error *err)
{
    enum gguf_order order = fs_options_order(node->tree->options, node->snapshot->order);
    return gguf_export_tensor(node->snapshot, tensor_of(node), order, view, err);
}

static uint64_t raw_size(const struct fs_node *node)
{
    return tensor_of(node)->n_bytes;
}

static int open_npy(const struct fs_node *node, struct gguf_view **view, struct gguf_error *err)
{
    return gguf_npy_export(node->snapshot, tensor_of(node), view, err);
}

/* It outlasts edits of keys, and so does what the kernel has cached. */
static uint64_t identify(const struct fs_node *node)
{
    return tensor_of(node)->content_id;
}

static int64_t time_of(const struct fs_node *node)
{
    return node->snapshot->tensors_time;
}

static void get_type(const struct fs_node *node, struct gguf_buf *value)
{
    gguf_layout_put_type(value, &tensor_of(node)->info);
}

static void get_shape(const struct fs_node *node, struct gguf_buf *value)
{
    gguf_layout_put_shape(value, &tensor_of(node)->info);
}

static void get_offset(const struct fs_node *node, struct gguf_buf *value)
{
    gguf_buf_printf(value, "%" PRIu64, tensor_of(node)->whole_offset);
}

/* How many earlier tensors have the same name. */
static size_t count_namesakes(const struct fs_node *node)
{
    const struct gguf_tensor *tensor = tensor_of(node);
    const struct gguf_tensor *other = gguf_snapshot_tensor(node->snapshot, tensor->info.name);
    size_t n_namesakes = 0;
    for (; other < tensor; other++)
        n_namesakes += gguf_str_equal(other->info.name, tensor->info.name);
    return n_namesakes;
}

/* Without a new name the tensor is removed. */
static int edit_tensor(const struct fs_node *node, const struct gguf_str *new_name,
                       struct gguf_error *err)
{
    struct gguf_str name = tensor_of(node)->info.name;
    size_t nth = count_namesakes(node);
    struct gguf_edit *edit;
    int rc = fs_node_begin_edit(node, &edit, err);
    if (rc >= 0)
        rc = new_name ? gguf_edit_rename_tensor(edit, name, nth, *new_name, err)
                      : gguf_edit_remove_tensor(edit, name, nth, err);
    return fs_node_end_edit(node, edit, rc, err);
}

static int remove_tensor(const struct fs_node *node, struct gguf_error *err)
{
    return edit_tensor(node, NULL, err);
}

static int rename_tensor(const struct fs_node *node, struct gguf_str name, struct gguf_error *err)
{
    return edit_tensor(node, &name, err);
}

static const struct fs_attribute attributes[] = {
    {.name = FS_TYPE_ATTRIBUTE, .get = get_type},
    {.name = "user.gguf.shape", .get = get_shape},
    {.name = "user.gguf.offset", .get = get_offset},
    {0},
};

static const struct fs_kind raw_kind = {
    .form = FS_BYTES,
    .bytes = {.open = open_raw, .size = raw_size, .version = identify},
    .attributes = attributes,
    .time = time_of,
    .remove = remove_tensor,
    .rename = rename_tensor,
    .edits_model = true,
};

static const struct fs_kind array_kind = {
    .form = FS_BYTES,
    .bytes = {.open = open_npy, .version = identify},
    .attributes = attributes,
    .time = time_of,
};

const struct fs_kind fs_tensors_kind = {
    .form = FS_DIRECTORY,
    .directory = {.n_items = count_tensors, .item_name = put_name, .item_kind = &raw_kind},
};

const struct fs_kind fs_npy_kind = {
    .form = FS_DIRECTORY,
    .directory = {.n_items = count_tensors,
                  .item_name = put_name,
                  .item_kind = &array_kind,
                  .item_suffix = ".npy"},
};
