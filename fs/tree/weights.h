/* The reports that read the weights. */
#ifndef FS_TREE_WEIGHTS_H
#define FS_TREE_WEIGHTS_H

#include "fs/tree/tree.h"
#include "gguf/check/findings.h"

/* Add the findings of `check --data`, with a bar on the terminal. */
int fs_check_weights(struct fs_tree *tree, const struct gguf_snapshot *snapshot,
                     struct gguf_findings *findings, struct gguf_error *err);

#endif
