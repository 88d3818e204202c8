/* A model's problems: the file info/problems, and the repair that ctl and `check --fix` share. */
#ifndef FS_TREE_PROBLEMS_H
#define FS_TREE_PROBLEMS_H

#include "fs/tree/tree.h"
#include "gguf/check/findings.h"

extern const struct fs_kind fs_problems_kind;

/* Reads no tensor data. */
int fs_find_problems(struct fs_tree *tree, const struct gguf_snapshot *snapshot,
                     struct gguf_findings *findings, struct gguf_error *err);

/* Add what the weights show, with a progress bar on a terminal. */
int fs_check_weights(struct fs_tree *tree, const struct gguf_snapshot *snapshot,
                     struct gguf_findings *findings, struct gguf_error *err);

/* Apply every remedy that has one right answer, as one undo step. `done` gets a line for each, and
 * `left` the findings that remain, also after a failure. */
int fs_repair(struct fs_tree *tree, struct gguf_buf *done, struct gguf_findings *left,
              struct gguf_error *err);
/* The same, with both as lines of `errors`. */
int fs_repair_and_report(struct fs_tree *tree, struct gguf_error *err);

#endif
