/* The requests about a file's status. */
#ifndef FS_FUSE_STATUS_H
#define FS_FUSE_STATUS_H

#include "fs/fuse/mount.h"

void fs_op_getattr(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file);
void fs_op_setattr(fuse_req_t req, fuse_ino_t id, struct stat *wanted, int fields,
                   struct fuse_file_info *file);
void fs_op_statfs(fuse_req_t req, fuse_ino_t id);
/* Describe an inode as it is now. `node` is its node, or NULL if the tree has none. */
struct fuse_entry_param fs_inode_stat(struct fs_mount *mount, struct fs_inode *inode,
                                      const struct fs_node *node);

#endif
