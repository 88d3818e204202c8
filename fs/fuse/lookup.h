/* The requests that find names. */
#ifndef FS_FUSE_LOOKUP_H
#define FS_FUSE_LOOKUP_H

#include "fs/fuse/mount.h"

void fs_op_lookup(fuse_req_t req, fuse_ino_t dir_id, const char *name);
void fs_op_forget(fuse_req_t req, fuse_ino_t id, uint64_t n_lookups);
void fs_op_readlink(fuse_req_t req, fuse_ino_t id);
void fs_op_readdir(fuse_req_t req, fuse_ino_t id, size_t max_bytes, off_t offset,
                   struct fuse_file_info *file);

#endif
