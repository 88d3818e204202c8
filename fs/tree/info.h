/* info/: read-only reports on the model. */
#ifndef FS_TREE_INFO_H
#define FS_TREE_INFO_H

#include "fs/tree/tree.h"

extern const struct fs_kind fs_info_kind;
extern const struct fs_kind fs_summary_kind;
extern const struct fs_kind fs_changes_kind;
extern const struct fs_kind fs_history_kind;

#endif
