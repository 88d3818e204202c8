/* info/: read-only reports on the model. */
#ifndef FS_TREE_INFO_H
#define FS_TREE_INFO_H

#include "fs/tree/tree.h"

extern const struct fs_kind fs_info_kind;
extern const struct fs_kind fs_summary_kind;
extern const struct fs_kind fs_changes_kind;
extern const struct fs_kind fs_history_kind;
extern const struct fs_kind fs_weights_kind;
extern const struct fs_kind fs_map_kind;

/* Append any bytes as one cell of a table. */
void fs_put_cell(struct gguf_buf *text, struct gguf_str cell);

#endif
