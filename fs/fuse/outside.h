/* The daemon's own mount, seen from outside. */
#ifndef FS_FUSE_OUTSIDE_H
#define FS_FUSE_OUTSIDE_H

#include <stdio.h>

#include "fs/fuse/mount.h"

#define FS_MOUNT_TABLE "/proc/self/mountinfo"

/* Open a FIFO of the mount for reading, without making the mount busy, and say which device the
 * mount is. Other threads must serve the session. Returns -EPERM where namespaces are refused,
 * and -EMFILE or -ENFILE for lack of descriptors. */
int fs_outside_open(struct fuse_session *session, const char *path, dev_t *device);
/* Anywhere, so that a bind mount counts. `table` is FS_MOUNT_TABLE, which the caller keeps open. */
bool fs_outside_is_mounted(FILE *table, dev_t device);

#endif
