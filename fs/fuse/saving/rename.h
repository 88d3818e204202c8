/* Renaming, which may save, set aside or rename a key. */
#ifndef FS_FUSE_SAVING_RENAME_H
#define FS_FUSE_SAVING_RENAME_H

#include "fs/fuse/mount.h"

int fs_saving_rename(struct fs_mount *mount, struct fs_inode *dir, const char *name,
                     struct fs_inode *new_dir, const char *new_name, struct gguf_error *err);

#endif
