/* Scratch files: what programs make beside a file in order to save it. They live in memory.
 *
 * Some names are certainly such files. Others, like `training.lr.new`, might as well be meant as
 * keys, which only shows when nobody renames or removes them. Those become keys when they are given
 * a type, and otherwise when the mount ends. */
#ifndef FS_FUSE_SAVING_SCRATCH_H
#define FS_FUSE_SAVING_SCRATCH_H

#include "fs/fuse/saving/spot.h"

enum fs_name_class {
    FS_NAME_PLAIN,
    FS_NAME_DOUBTFUL,
    FS_NAME_TEMPORARY,
};
/* Of a name that `dir` lacks. `flags` and `mode` are those of open, or 0. */
enum fs_name_class fs_name_classify(const struct fs_node *dir, const char *name, int flags,
                                    mode_t mode);
bool fs_is_of_mkstemp(int flags, mode_t mode);

/* The mount's lock guards it. */
struct fs_scratch {
    struct fs_buffer *buffer;
    struct gguf_quoted type; /* empty if none was set */
    bool may_be_key;
    bool is_set_aside; /* it became one by mv, and has not been looked up by that name */
    bool is_reported;  /* as left behind */
};

/* The caller of these three holds the mount's lock. */
int fs_scratch_check_room(const struct fs_mount *mount, struct gguf_error *err);
/* Make the inode a scratch file with this text, of which it takes a reference. */
int fs_scratch_begin(struct fs_mount *mount, struct fs_inode *inode, struct fs_buffer *buffer,
                     bool may_be_key, struct gguf_error *err);
void fs_scratch_free(struct fs_scratch *scratch);

/* Under a save lock: save its text at the spot, after which the inode is no scratch file. */
int fs_scratch_save(struct fs_inode *inode, struct fs_spot *spot, struct gguf_error *err);
/* Make it a key if it may be one and has a type; unless `is_whole`, only if it has text too. */
int fs_scratch_settle(struct fs_mount *mount, struct fs_inode *inode, bool is_whole,
                      struct gguf_error *err);
/* Say in `errors` which scratch files are closed and might be taken for keys. */
void fs_scratch_report(struct fs_mount *mount);
/* As the mount ends: make keys of those that may be, and name the others. */
void fs_scratch_end(struct fs_mount *mount);

#endif
