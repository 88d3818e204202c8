/* The requests that change names. */
#ifndef FS_FUSE_ENTRIES_H
#define FS_FUSE_ENTRIES_H

#include "fs/fuse/mount.h"

void fs_op_create(fuse_req_t req, fuse_ino_t dir_id, const char *name, mode_t mode,
                  struct fuse_file_info *file);
void fs_op_unlink(fuse_req_t req, fuse_ino_t dir_id, const char *name);
void fs_op_mkdir(fuse_req_t req, fuse_ino_t dir_id, const char *name, mode_t mode);
void fs_op_rmdir(fuse_req_t req, fuse_ino_t dir_id, const char *name);
void fs_op_mknod(fuse_req_t req, fuse_ino_t dir_id, const char *name, mode_t mode, dev_t device);
void fs_op_symlink(fuse_req_t req, const char *target, fuse_ino_t dir_id, const char *name);
void fs_op_link(fuse_req_t req, fuse_ino_t id, fuse_ino_t dir_id, const char *name);
void fs_op_rename(fuse_req_t req, fuse_ino_t dir_id, const char *name, fuse_ino_t new_dir_id,
                  const char *new_name, unsigned flags);

#endif
