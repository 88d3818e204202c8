/* Drafts. saving.h has their states. All saves of one draft in a row are one undo step. */
#ifndef FS_FUSE_SAVING_DRAFT_H
#define FS_FUSE_SAVING_DRAFT_H

#include "fs/fuse/saving/spot.h"

struct fs_draft;

#define FS_DRAFT_END UINT64_MAX

/* `flags` are those of open. -ESTALE has the kernel look the name up again. */
int fs_draft_open(struct fs_mount *mount, struct fs_inode *inode, int flags, struct fs_draft **out,
                  struct gguf_error *err);
/* As fs_draft_open, for the file that has just been created at the spot. */
int fs_draft_create(struct fs_spot *spot, struct fs_inode *inode, int flags, struct fs_draft **out,
                    struct gguf_error *err);
uint64_t fs_draft_size(struct fs_draft *draft);
int fs_draft_read(struct fs_draft *draft, uint64_t offset, size_t max_bytes, struct gguf_buf *part,
                  struct gguf_error *err);
/* Once a write is refused, so is everything else until the text is cut. */
int fs_draft_write(struct fs_draft *draft, uint64_t offset, struct gguf_str bytes,
                   struct gguf_error *err);
int fs_draft_resize(struct fs_draft *draft, uint64_t n_bytes, struct gguf_error *err);
/* For flush; or for fsync, which is final and never taken back. */
int fs_draft_save(struct fs_draft *draft, bool is_final, struct gguf_error *err);
/* For the last close. A failure goes to `errors`. */
void fs_draft_finish(struct fs_draft *draft);
/* Finish the truncated drafts whose last close the kernel has yet to report. */
void fs_drafts_finish_closed(struct fs_mount *mount);
/* It saves nothing. */
void fs_draft_free(struct fs_draft *draft);

#endif
