/* Where a name's slot meets the tree. */
#ifndef FS_FUSE_SAVING_SPOT_H
#define FS_FUSE_SAVING_SPOT_H

#include "fs/fuse/saving/slot.h"

/* A slot with its nodes on the newest snapshot. */
struct fs_spot {
    struct fs_slot *slot; /* held */
    struct fs_node dir;
    struct fs_node file; /* {0} if the tree lacks it */
};

struct fs_save {
    struct gguf_str text;
    struct gguf_quoted type;
    uint64_t undo_step;
    bool is_new;                    /* as of a writer */
    const struct fs_node *former;   /* may be NULL or {0} */
    const struct fs_writer *writer; /* or NULL */
};

/* These three give a spot that is not yet resolved. Close it in any case. */
int fs_spot_of_name(struct fs_mount *mount, struct fs_inode *dir, const char *name,
                    struct fs_spot *out, struct gguf_error *err);
int fs_spot_of_inode(struct fs_mount *mount, const struct fs_inode *inode, struct fs_spot *out,
                     struct gguf_error *err);
struct fs_spot fs_spot_of_writer(struct fs_mount *mount, const struct fs_writer *writer);
int fs_spot_resolve(struct fs_spot *spot, struct gguf_error *err);
void fs_spot_close(struct fs_spot *spot);

/* Say why its directory takes no new file. */
int fs_spot_check_directory(const struct fs_spot *spot, struct gguf_error *err);
/* Refuse early what no further text could mend. */
int fs_spot_check(struct fs_spot *spot, const struct fs_save *save, size_t n_checked,
                  struct gguf_error *err);
/* Under a save lock. */
int fs_spot_save(struct fs_spot *spot, const struct fs_save *save, struct gguf_error *err);

#endif
