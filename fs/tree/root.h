/* The top of the tree. */
#ifndef FS_TREE_ROOT_H
#define FS_TREE_ROOT_H

#include "fs/tree/node.h"

extern const struct fs_kind fs_root_kind;
extern const struct fs_kind fs_errors_kind;

/* Whether what is written to ctl is only that command, which edits nothing. */
bool fs_is_pull(struct gguf_str text);

#endif
