/* The handlers of requests. fuse_lowlevel.h has their contracts. */
#ifndef FS_FUSE_OPS_H
#define FS_FUSE_OPS_H

#include "fs/fuse/mount.h"

/* status.c */
void fs_op_getattr(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file);
void fs_op_setattr(fuse_req_t req, fuse_ino_t id, struct stat *wanted, int fields,
                   struct fuse_file_info *file);
void fs_op_statfs(fuse_req_t req, fuse_ino_t id);
/* Describe an inode as it is now. `node` is its node, or NULL if the tree has none. */
struct fuse_entry_param fs_inode_describe(struct fs_mount *mount, struct fs_inode *inode,
                                          const struct fs_node *node);

/* xattrs.c */
void fs_op_listxattr(fuse_req_t req, fuse_ino_t id, size_t max_bytes);
void fs_op_getxattr(fuse_req_t req, fuse_ino_t id, const char *name, size_t max_bytes);
void fs_op_setxattr(fuse_req_t req, fuse_ino_t id, const char *name, const char *value,
                    size_t n_bytes, int flags);
void fs_op_removexattr(fuse_req_t req, fuse_ino_t id, const char *name);

/* lookup.c */
void fs_op_lookup(fuse_req_t req, fuse_ino_t dir_id, const char *name);
void fs_op_forget(fuse_req_t req, fuse_ino_t id, uint64_t n_lookups);
void fs_op_readlink(fuse_req_t req, fuse_ino_t id);
void fs_op_readdir(fuse_req_t req, fuse_ino_t id, size_t max_bytes, off_t offset,
                   struct fuse_file_info *file);

/* entries.c */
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

/* handles.c. Directories are opened and released as files are. */
void fs_op_open(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file);
void fs_op_read(fuse_req_t req, fuse_ino_t id, size_t n_bytes, off_t offset,
                struct fuse_file_info *file);
void fs_op_write(fuse_req_t req, fuse_ino_t id, const char *bytes, size_t n_bytes, off_t offset,
                 struct fuse_file_info *file);
void fs_op_flush(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file);
void fs_op_fsync(fuse_req_t req, fuse_ino_t id, int only_data, struct fuse_file_info *file);
void fs_op_release(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file);

#endif
