/* What lets editors save as they do on a disk: scratch files, which live in memory and are never
 * keys, and absences, which remember for a moment a file that was moved aside or removed. */
#ifndef FS_FUSE_SCRATCH_H
#define FS_FUSE_SCRATCH_H

#include "fs/fuse/state.h"

/* Whether a new file is an editor's. `flags` are those of open. */
bool fs_name_is_scratch(const struct fs_node *dir, const char *name, int flags);

/* The text of drafts and scratch files, which counts against one limit. */
int fs_text_render(struct fs_mount *mount, const struct fs_node *node, struct gguf_buf *text,
                   struct gguf_error *err);
int fs_text_resize(struct fs_mount *mount, struct gguf_buf *text, uint64_t n_bytes,
                   struct gguf_error *err);
int fs_text_write(struct fs_mount *mount, struct gguf_buf *text, uint64_t offset,
                  struct gguf_str bytes, struct gguf_error *err);
void fs_text_free(struct fs_mount *mount, struct gguf_buf *text);

/* Say in `errors` which scratch files are closed and might be taken for keys. */
void fs_scratch_report(struct fs_mount *mount);

/* The caller of the rest holds the mount's lock. */
int fs_scratch_check_room(const struct fs_mount *mount, struct gguf_error *err);
void fs_scratch_touch(struct fs_inode *inode);
/* Drop the extras below directories that were removed. */
void fs_scratch_prune(struct fs_mount *mount);

/* `removed` is the node that was removed, with the undo step of that, or NULL to hide a file that
 * the tree still has. */
void fs_absence_add(struct fs_mount *mount, const struct fs_inode *dir, const char *name,
                    const struct fs_node *removed);
bool fs_absence_hides(struct fs_mount *mount, const struct fs_inode *dir, const char *name);
/* End the absence, if there is one. Returns the node that was removed, or {0}. */
struct fs_node fs_absence_take(struct fs_mount *mount, const struct fs_inode *dir,
                               const char *name);
void fs_absences_free(struct fs_mount *mount);

#endif
