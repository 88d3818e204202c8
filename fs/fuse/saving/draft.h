/* Drafts: the text of an open file. saving.h has their states, and flush.h saves them. */
#ifndef FS_FUSE_SAVING_DRAFT_H
#define FS_FUSE_SAVING_DRAFT_H

#include "fs/fuse/saving/spot.h"

/* Only draft.c and flush.c look inside. */
struct fs_draft {
    struct fs_writer writer; /* first, so that a slot leads to its drafts */
    struct fs_mount *mount;
    struct fs_inode *inode;
    bool writes;

    pthread_mutex_t lock;
    struct fs_buffer *buffer; /* NULL while it works on its inode's scratch file */
    bool edits_model;
    size_t n_checked;
    bool only_appends;
    size_t n_saved;          /* while it only appends: the length of what the file has already */
    struct fs_node original; /* what a provisional save replaced; {0} if it made the key */
    uint64_t undo_step;
    int refusal; /* of a write */
    int outcome; /* of the latest save */
};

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
/* It saves nothing. */
void fs_draft_free(struct fs_draft *draft);

/* For flush.c, which holds the draft's lock. */

/* A copy, since others change it. */
struct fs_writer fs_draft_writer(const struct fs_draft *draft);
struct fs_save fs_draft_as_save(const struct fs_draft *draft);
/* Resolve the draft's name; if it appends, its text is then up to date. Close the spot anyway. */
int fs_draft_resolve(struct fs_draft *draft, bool is_saving, struct fs_spot *spot,
                     struct gguf_error *err);

#endif
