/* Where the model lies, if that is not a GGUF on this machine, and fetching the rest of it. */
#ifndef FS_TREE_ORIGIN_H
#define FS_TREE_ORIGIN_H

#include "fs/tree/tree.h"

/* A path that exists wins over any other reading of it. Leaves *source NULL for a local file, which
 * the store opens itself. */
int fs_origin_open(struct fs_tree *tree, const char *model_path, struct gguf_source **source,
                   struct gguf_error *err);
/* The same for the option draft_model, which is given to the engine. */
int fs_origin_open_draft(struct fs_tree *tree, struct gguf_error *err);
/* The lines of info/summary. */
void fs_origin_describe(const struct fs_tree *tree, struct gguf_buf *text);
/* Fetch all of it into the cache. It changes no model, and so needs no lock. */
int fs_origin_pull(struct fs_tree *tree, struct gguf_error *err);

#endif
