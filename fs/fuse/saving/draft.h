/* What creating a file needs of drafts. */
#ifndef FS_FUSE_SAVING_DRAFT_H
#define FS_FUSE_SAVING_DRAFT_H

#include "fs/fuse/saving/slot.h"

/* As fs_draft_open, for the file that has just been created at the spot. */
int fs_draft_create(struct fs_spot *spot, struct fs_inode *inode, int flags, struct fs_draft **out,
                    struct gguf_error *err);

#endif
