/* The table of inodes, and the way from an inode to its node. */
#ifndef FS_FUSE_INODES_H
#define FS_FUSE_INODES_H

#include "fs/fuse/mount.h"

int fs_inodes_open(struct fs_mount *mount, struct gguf_error *err);
void fs_inodes_close(struct fs_mount *mount);

struct fs_inode *fs_inode_of(fuse_req_t req, fuse_ino_t id);
uint64_t fs_node_version(const struct fs_node *node);

/* The caller of these holds the mount's lock. */
struct fs_inode *fs_inode_find(struct fs_mount *mount, struct fs_inode *dir, const char *name);
/* With one reference, in place of whatever had the name; NULL without memory. A NULL `node` makes
 * a text file that the tree does not have. */
struct fs_inode *fs_inode_new(struct fs_mount *mount, struct fs_inode *dir, const char *name,
                              const struct fs_node *node);
/* Give it another name, in place of whatever had that. */
void fs_inode_move(struct fs_mount *mount, struct fs_inode *inode, struct fs_inode *dir,
                   const char *name);
/* Take its name away, which may free it. It accepts NULL. */
void fs_inode_unname(struct fs_mount *mount, struct fs_inode *inode);
/* An extra stays in the table while the kernel forgets it. */
void fs_inode_set_extra(struct fs_mount *mount, struct fs_inode *inode, bool is_extra);
void fs_inode_unref_locked(struct fs_mount *mount, struct fs_inode *inode, uint64_t n_refs);
/* Its text has changed just now. */
void fs_inode_touch(struct fs_inode *inode);
void fs_inode_put_path(const struct fs_inode *inode, struct gguf_buf *path);

/* These take the lock. */
void fs_inode_unref(struct fs_mount *mount, struct fs_inode *inode, uint64_t n_refs);
/* The node of `inode`, or of its entry `name` unless that is NULL, on the newest snapshot and after
 * all messages that were sent have been delivered. After a failure it is {0}. */
int fs_inode_resolve(struct fs_mount *mount, const struct fs_inode *inode, const char *name,
                     struct fs_node *node, struct gguf_error *err);
/* Add the message, if there is one, to `errors` under the path. `name` may be NULL. */
void fs_inode_report(struct fs_mount *mount, const struct fs_inode *inode, const char *name,
                     const struct gguf_error *err);
/* Answer a request with `rc`, having reported it if it is a failure. */
void fs_reply_outcome(fuse_req_t req, const struct fs_inode *inode, const char *name, int rc,
                      const struct gguf_error *err);

#endif
