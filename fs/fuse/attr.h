/* An inode's attributes, in FUSE's sense: what stat says of it.
 *
 * The tree stores no size or time for a text, which exists only when it is rendered. So stat
 * MEASURES it: it renders the text, keeps its length and its hash, and moves the time if the hash
 * is new. That is kept for as long as the text cannot have changed. The mount's lock guards it. */
#ifndef FS_FUSE_ATTR_H
#define FS_FUSE_ATTR_H

#include "fs/tree/walk.h"

struct fs_attr {
    mode_t type; /* S_IFREG or the like. A FIFO's is 0 until it is attached, and may be S_IFLNK */
    bool takes_writes;
    bool edits_model; /* of a directory: some entry of it does */
    bool can_pull;    /* it is a control file, and the model is remote */

    bool is_measured;
    uint64_t generation; /* of the snapshot that was measured */
    uint64_t n_bytes;
    uint64_t hash;
    int64_t time;    /* in nanoseconds since 1970 */
    bool is_touched; /* that is the time of a save which is yet to be measured */
};

/* The `type` with which a file of this form starts. */
mode_t fs_form_type(enum fs_form form);
/* Not yet measured. A NULL `node` is a text file in `dir` that the tree does not have. */
struct fs_attr fs_attr_of(const struct fs_node *node, const struct fs_attr *dir);
/* Its text has changed just now. */
void fs_attr_touch(struct fs_attr *attr);

/* Whether its size and hash hold for `node`. */
bool fs_attr_is_current(const struct fs_attr *attr, const struct fs_node *node);
/* Returns the size. It may take long, so call it without the lock. */
uint64_t fs_attr_measure(const struct fs_node *node, uint64_t *hash);
void fs_attr_update(struct fs_attr *attr, const struct fs_node *node, uint64_t n_bytes,
                    uint64_t hash);

#endif
