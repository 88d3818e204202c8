/* An open text file: a private copy of the text, saved when it is flushed. All saves of one draft
 * are one undo step. While the inode is a scratch file, the draft works on that instead. */
#ifndef FS_FUSE_DRAFTS_H
#define FS_FUSE_DRAFTS_H

#include "fs/fuse/state.h"

#define FS_DRAFT_END UINT64_MAX

/* `flags` are those of open. `former` is NULL, or the key that had the name until a moment ago,
 * which gives its type, place and undo step, and comes back if the text is refused. */
int fs_draft_open(struct fs_mount *mount, struct fs_inode *inode, int flags,
                  const struct fs_node *former, struct fs_draft **out, struct gguf_error *err);
/* The file was closed for the last time: empty it, if that is all that was done. */
void fs_draft_finish(struct fs_draft *draft);
void fs_draft_free(struct fs_draft *draft);

uint64_t fs_draft_size(struct fs_draft *draft);
int fs_draft_read(struct fs_draft *draft, uint64_t offset, size_t max_bytes, struct gguf_buf *part,
                  struct gguf_error *err);
/* Once a write is refused, so is everything else until the text is cut. */
int fs_draft_write(struct fs_draft *draft, uint64_t offset, struct gguf_str bytes,
                   struct gguf_error *err);
int fs_draft_resize(struct fs_draft *draft, uint64_t n_bytes, struct gguf_error *err);
/* Every close of a duplicate saves, perhaps half a text, so a later refusal takes that back,
 * unless it was final. */
int fs_draft_save(struct fs_draft *draft, bool is_final, struct gguf_error *err);

#endif
