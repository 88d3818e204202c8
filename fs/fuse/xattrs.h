/* The requests about extended attributes. */
#ifndef FS_FUSE_XATTRS_H
#define FS_FUSE_XATTRS_H

#include "fs/fuse/mount.h"

void fs_op_listxattr(fuse_req_t req, fuse_ino_t id, size_t max_bytes);
void fs_op_getxattr(fuse_req_t req, fuse_ino_t id, const char *name, size_t max_bytes);
void fs_op_setxattr(fuse_req_t req, fuse_ino_t id, const char *name, const char *value,
                    size_t n_bytes, int flags);
void fs_op_removexattr(fuse_req_t req, fuse_ino_t id, const char *name);

#endif
