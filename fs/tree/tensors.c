/* tensors/ and npy/: a file for each tensor, raw or for numpy. */
#include "fs/tree/tensors.h"

#include <inttypes.h>

#include "fs/tree/views.h"
#include "fs/tree/walk.h"
#include "gguf/layout.h"
#include "gguf/view/export.h"
#include "gguf/view/npy.h"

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
    return gguf_export_tensor(node->snapshot, fs_tensor_of(node), order, view, err);
}

static uint64_t raw_size(const struct fs_node *node)
{
    return fs_tensor_of(node)->n_bytes;
}

static int open_npy(const struct fs_node *node, struct gguf_view **view, struct gguf_error *err)
{
    return gguf_npy_export(node->snapshot, fs_tensor_of(node), view, err);
}

/* It outlasts edits of keys, and so does what the kernel has cached. */
static uint64_t identify(const struct fs_node *node)
{
    return fs_tensor_of(node)->content_id;
}

static int64_t time_of(const struct fs_node *node)
{
    return node->snapshot->tensors_time;
}

static void get_type(const struct fs_node *node, struct gguf_buf *value)
{
    gguf_layout_put_type(value, &fs_tensor_of(node)->info);
}

static void get_shape(const struct fs_node *node, struct gguf_buf *value)
{
    gguf_layout_put_shape(value, &fs_tensor_of(node)->info);
}

static void get_offset(const struct fs_node *node, struct gguf_buf *value)
{
    gguf_buf_printf(value, "%" PRIu64, fs_tensor_of(node)->whole_offset);
}

size_t fs_tensor_nth(const struct fs_node *node)
{
    const struct gguf_tensor *tensor = fs_tensor_of(node);
    const struct gguf_tensor *other = gguf_snapshot_tensor(node->snapshot, tensor->info.name);
    size_t n_namesakes = 0;
    for (; other < tensor; other++)
        n_namesakes += gguf_str_equal(other->info.name, tensor->info.name);
    return n_namesakes;
}

size_t fs_tensor_place(const struct fs_node *node)
{
    size_t place = node->index;
    for (size_t i = 0; i < fs_tensor_of(node)->shard; i++)
        place -= node->snapshot->shards[i].header->fields.n_tensors;
    return place;
}

int fs_tensor_put(const struct fs_node *node, const struct gguf_content *content, size_t nth,
                  struct gguf_error *err)
{
    struct gguf_edit *edit;
    int rc = fs_node_begin_edit(node, &edit, err);
    if (rc == 0)
        rc = gguf_edit_put_tensor(edit, content, nth, err);
    return fs_node_end_edit(node, edit, rc, err);
}

static struct gguf_content content_of(const struct fs_node *node)
{
    return (struct gguf_content){*fs_tensor_of(node), .type_id = fs_tensor_of(node)->info.type_id};
}

static int copy_tensor(const struct fs_node *node, const struct fs_node *other,
                       struct gguf_error *err)
{
    struct gguf_content content = content_of(node);
    return fs_tensor_put(other, &content, fs_tensor_nth(node), err);
}

static int set_type(const struct fs_node *node, struct gguf_str text, struct gguf_error *err)
{
    struct gguf_content content = content_of(node);
    content.changed = &(struct gguf_runs){0};
    int rc = gguf_layout_parse_type(text, &content.type_id, err);
    return rc < 0 ? rc : fs_tensor_put(node, &content, fs_tensor_nth(node), err);
}

static int set_shape(const struct fs_node *node, struct gguf_str text, struct gguf_error *err)
{
    struct gguf_content content = content_of(node);
    content.changed = &(struct gguf_runs){0};
    uint64_t dims[GGUF_MAX_DIMS];
    int rc = gguf_layout_parse_shape(text, &content.tensor.info, dims, err);
    if (rc == 0 && gguf_tensor_n_elements(&content.tensor.info) != content.tensor.n_elements)
        rc = gguf_fail(err, -EINVAL,
                       "the shape %s does not have the tensor's %" PRIu64 " values; to add or "
                       "drop some, save an array in npy/",
                       gguf_quote(text).text, content.tensor.n_elements);
    return rc < 0 ? rc : fs_tensor_put(node, &content, fs_tensor_nth(node), err);
}

/* Without a new name the tensor is removed. */
static int edit_tensor(const struct fs_node *node, const struct gguf_str *new_name,
                       struct gguf_error *err)
{
    struct gguf_str name = fs_tensor_of(node)->info.name;
    size_t nth = fs_tensor_nth(node);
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

static int remove_array(const struct fs_node *node, struct gguf_error *err)
{
    (void)node;
    return gguf_fail(err, -EPERM,
                     "this only shows a tensor; remove that in tensors/, or replace it with cp");
}

static const struct fs_attribute attributes[] = {
    {.name = FS_TYPE_ATTRIBUTE, .get = get_type, .set = set_type},
    {.name = FS_SHAPE_ATTRIBUTE, .get = get_shape, .set = set_shape},
    {.name = FS_OFFSET_ATTRIBUTE, .get = get_offset},
    {0},
};

static const struct fs_kind raw_kind = {
    .form = FS_BYTES,
    .bytes = {.open = open_raw,
              .size = raw_size,
              .version = identify,
              .upload = FS_UPLOAD_RAW,
              .copy = copy_tensor},
    .attributes = attributes,
    .time = time_of,
    .remove = remove_tensor,
    .rename = rename_tensor,
    .edits_model = true,
};

static const struct fs_kind array_kind = {
    .form = FS_BYTES,
    .bytes = {.open = open_npy, .version = identify, .upload = FS_UPLOAD_NPY, .copy = copy_tensor},
    .attributes = attributes,
    .time = time_of,
    .remove = remove_array,
    .edits_model = true,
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
