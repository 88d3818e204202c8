/* The FIFOs, of which the daemon is the reader. */
#ifndef FS_FUSE_FIFOS_H
#define FS_FUSE_FIFOS_H

#include <limits.h>

#include "fs/fuse/mount.h"

int fs_fifos_open(struct fs_mount *mount, struct gguf_error *err);
void fs_fifos_close(struct fs_mount *mount);

/* Start to read the FIFO, unless that has been done. It decides whether the inode is a symlink. */
int fs_fifos_attach(struct fs_mount *mount, struct fs_inode *inode, const struct fs_node *node,
                    struct gguf_error *err);
/* Stop reading the FIFOs whose nodes have this object. */
void fs_fifos_detach(struct fs_mount *mount, const void *object);
/* While a FIFO is being attached it has a second name in the root. Gives a reference, or NULL. */
struct fs_inode *fs_fifos_find_alias(struct fs_mount *mount, const char *name);
void fs_fifos_link_path(struct fs_mount *mount, const struct fs_inode *inode, char path[PATH_MAX]);

/* Deliver every message whose writer has closed. The caller must not hold the mount's lock. */
void fs_fifos_drain(struct fs_mount *mount);
/* It is readable when there is something to drain. */
int fs_fifos_descriptor(const struct fs_mount *mount);
/* It gives POLLPRI when the table of mounts changes. -1 if there is no table. */
int fs_fifos_table_descriptor(const struct fs_mount *mount);
/* The table of mounts has changed: if ours has gone, let go of it, or the session never ends. */
void fs_fifos_check_mount(struct fs_mount *mount);

#endif
