/* The top of the tree. */
#ifndef FS_TREE_ROOT_H
#define FS_TREE_ROOT_H

#include "fs/tree/node.h"

extern const struct fs_kind fs_root_kind;
extern const struct fs_kind fs_errors_kind;

#endif
