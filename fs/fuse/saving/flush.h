/* Saving a draft, as the table in saving.h says. All its saves in a row are one undo step. */
#ifndef FS_FUSE_SAVING_FLUSH_H
#define FS_FUSE_SAVING_FLUSH_H

#include "fs/fuse/saving/draft.h"

/* For flush; or for fsync, which is final and never taken back. */
int fs_draft_flush(struct fs_draft *draft, bool is_final, struct gguf_error *err);
/* For the last close. A failure goes to `errors`. */
void fs_draft_finish(struct fs_draft *draft);
/* Finish the truncated drafts whose last close the kernel has yet to report. */
void fs_drafts_finish_closed(struct fs_mount *mount);

#endif
