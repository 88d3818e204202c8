/* The nodes for metadata/ and metadata.json. */
#ifndef FS_TREE_METADATA_H
#define FS_TREE_METADATA_H

#include "fs/tree/node.h"

extern const struct fs_kind fs_metadata_kind;
extern const struct fs_kind fs_metadata_json_kind;

#endif
