/* infer/: the files of a conversation, and the directory of further conversations. */
#ifndef FS_TREE_INFER_H
#define FS_TREE_INFER_H

#include "fs/tree/tree.h"

struct infer_options;

extern const struct fs_kind fs_infer_kind;

/* Set tree->infer. This checks the inference options, and loads nothing. */
int fs_infer_open(struct fs_tree *tree, struct gguf_error *err);
/* End the conversations and their jobs. tree->infer may be NULL. */
void fs_infer_close(struct fs_tree *tree);

/* The inference options among those of -o, for the caller to free. */
int fs_infer_options(const struct fs_options *given, struct infer_options **out,
                     struct gguf_error *err);
/* A copy of infer/options/ as it is now, likewise. */
int fs_infer_current_options(struct fs_tree *tree, struct infer_options **out,
                             struct gguf_error *err);

#endif
