/* The way from an inode to its node. */
#ifndef FS_FUSE_RESOLVE_H
#define FS_FUSE_RESOLVE_H

#include "fs/fuse/mount.h"

/* The node of `inode`, or of its entry `name` unless that is NULL, on the newest snapshot and after
 * all messages that were sent have been delivered. After a failure it is {0}. */
int fs_inode_resolve(struct fs_mount *mount, const struct fs_inode *inode, const char *name,
                     struct fs_node *node, struct gguf_error *err);

#endif
