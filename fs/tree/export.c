/* model.gguf and export/: the model as GGUF files, and as safetensors. */
#include "gguf/view/export.h"

#include "fs/tree/tree.h"
#include "fs/tree/views.h"
#include "gguf/view/quantized.h"
#include "gguf/view/safetensors.h"

static enum gguf_order chosen_order(const struct fs_node *node)
{
    return fs_options_order(node->tree->options, node->snapshot->order);
}

static int open_model(const struct fs_node *node, struct gguf_view **view, struct gguf_error *err)
{
    return gguf_export_model(node->snapshot, chosen_order(node), view, err);
}

static int open_converted(const struct fs_node *node, struct gguf_view **view,
                          struct gguf_error *err)
{
    const enum gguf_order *order = node->item;
    return gguf_export_converted(node->snapshot, *order, view, err);
}

static uint64_t whole_size(const struct fs_node *node)
{
    return node->snapshot->whole.n_bytes;
}

static int open_vocabulary(const struct fs_node *node, struct gguf_view **view,
                           struct gguf_error *err)
{
    return gguf_export_vocabulary(node->snapshot, chosen_order(node), view, err);
}

static size_t count_shards(const struct fs_node *dir)
{
    uint64_t shard_bytes = dir->tree->options->shard_bytes;
    return shard_bytes == 0 ? 0 : gguf_export_n_shards(dir->snapshot, shard_bytes);
}

static void put_shard_name(const struct fs_node *dir, size_t index, struct gguf_buf *name)
{
    gguf_buf_printf(name, "model-%05zu-of-%05zu.gguf", index + 1, count_shards(dir));
}

static int open_shard(const struct fs_node *node, struct gguf_view **view, struct gguf_error *err)
{
    return gguf_export_shard(node->snapshot, node->tree->options->shard_bytes, node->index,
                             chosen_order(node), view, err);
}

static size_t count_mixes(const struct fs_node *dir)
{
    (void)dir;
    return GGUF_N_MIXES;
}

static void put_mix_name(const struct fs_node *dir, size_t index, struct gguf_buf *name)
{
    (void)dir;
    gguf_buf_puts(name, gguf_mixes[index].name);
}

static int open_mix(const struct fs_node *node, struct gguf_view **view, struct gguf_error *err)
{
    return gguf_export_quantized(node->snapshot, &gguf_mixes[node->index], node->tree->imatrix,
                                 chosen_order(node), view, err);
}

static int open_safetensors(const struct fs_node *node, struct gguf_view **view,
                            struct gguf_error *err)
{
    return gguf_safetensors_export(node->snapshot, view, err);
}

const struct fs_kind fs_model_kind = {
    .form = FS_BYTES,
    .bytes = {.open = open_model, .size = whole_size},
};

static const struct fs_kind converted_kind = {
    .form = FS_BYTES,
    .bytes = {.open = open_converted, .size = whole_size},
};

static const struct fs_kind vocabulary_kind = {
    .form = FS_BYTES,
    .bytes = {.open = open_vocabulary},
};

static const struct fs_kind shard_kind = {
    .form = FS_BYTES,
    .bytes = {.open = open_shard},
};

static const struct fs_kind shards_kind = {
    .form = FS_DIRECTORY,
    .directory = {.n_items = count_shards, .item_name = put_shard_name, .item_kind = &shard_kind},
};

static const struct fs_kind mix_kind = {
    .form = FS_BYTES,
    .bytes = {.open = open_mix},
};

static const struct fs_kind quantized_kind = {
    .form = FS_DIRECTORY,
    .directory = {.n_items = count_mixes,
                  .item_name = put_mix_name,
                  .item_kind = &mix_kind,
                  .item_suffix = ".gguf"},
};

static const struct fs_kind safetensors_kind = {
    .form = FS_BYTES,
    .bytes = {.open = open_safetensors},
};

static const enum gguf_order little = GGUF_LITTLE, big = GGUF_BIG;

static const struct fs_row rows[] = {
    {"little-endian.gguf", &converted_kind, &little},
    {"big-endian.gguf", &converted_kind, &big},
    {"vocab-only.gguf", &vocabulary_kind, NULL},
    {"model.safetensors", &safetensors_kind, NULL},
    {"shards", &shards_kind, NULL},
    {"quantized", &quantized_kind, NULL},
    {0},
};

const struct fs_kind fs_export_kind = {.form = FS_DIRECTORY, .directory = {.rows = rows}};
