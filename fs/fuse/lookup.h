/* The requests that find names. */
#ifndef FS_FUSE_LOOKUP_H
#define FS_FUSE_LOOKUP_H

#include "fs/fuse/mount.h"

void fs_op_lookup(fuse_req_t req, fuse_ino_t dir_id, const char *name);
void fs_op_forget(fuse_req_t req, fuse_ino_t id, uint64_t n_lookups);
void fs_op_readlink(fuse_req_t req, fuse_ino_t id);

/* Gives a reference to the inode of a name that shows. `node` is {0} if the tree lacks the name. */
int fs_inode_get(struct fs_mount *mount, struct fs_inode *dir, const char *name,
                 const struct fs_node *node, struct fs_inode **out);

#endif
