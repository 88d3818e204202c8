/* The requests that list a directory. */
#ifndef FS_FUSE_LISTING_H
#define FS_FUSE_LISTING_H

#include "fs/fuse/mount.h"

void fs_op_readdir(fuse_req_t req, fuse_ino_t id, size_t max_bytes, off_t offset,
                   struct fuse_file_info *file);
void fs_op_readdirplus(fuse_req_t req, fuse_ino_t id, size_t max_bytes, off_t offset,
                       struct fuse_file_info *file);

#endif
