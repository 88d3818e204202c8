/* The nodes that serve the model's bytes. */
#ifndef FS_TREE_VIEWS_H
#define FS_TREE_VIEWS_H

#include "fs/tree/node.h"

extern const struct fs_kind fs_tensors_kind;
extern const struct fs_kind fs_npy_kind;
extern const struct fs_kind fs_model_kind;
extern const struct fs_kind fs_export_kind;

#endif
