/* What creating and renaming have in common. */
#ifndef FS_FUSE_ENTRIES_H
#define FS_FUSE_ENTRIES_H

#include "fs/fuse/state.h"

/* Say why `dir`, whose node is given, takes no new file. */
int fs_entries_check(const struct fs_inode *dir, const struct fs_node *node,
                     struct gguf_error *err);
/* Whether an editor may move the file aside in order to write it anew. */
bool fs_node_is_editable(const struct fs_node *node);

#endif
