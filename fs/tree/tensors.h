/* The tensor behind a file of tensors/ or npy/. */
#ifndef FS_TREE_TENSORS_H
#define FS_TREE_TENSORS_H

#include "fs/tree/node.h"
#include "gguf/store/edit.h"

#define FS_SHAPE_ATTRIBUTE "user.gguf.shape"
#define FS_OFFSET_ATTRIBUTE "user.gguf.offset"

static inline const struct gguf_tensor *fs_tensor_of(const struct fs_node *node)
{
    return &node->snapshot->tensors[node->index];
}

/* How many earlier tensors have the same name, and how many the same shard. */
size_t fs_tensor_nth(const struct fs_node *node);
size_t fs_tensor_place(const struct fs_node *node);

/* Give the model of `node`, which is any node of it, this tensor. */
int fs_tensor_put(const struct fs_node *node, const struct gguf_content *content, size_t nth,
                  struct gguf_error *err);

#endif
