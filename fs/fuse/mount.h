/* What the parts of a mount share.
 *
 * Requests run on libfuse's workers, of which there are as many as are needed, so one that waits
 * for a commit holds up no other. `lock` is held only for moments, and is taken after the locks of
 * fifos.c and saving/, except that of the buffers. */
#ifndef FS_FUSE_MOUNT_H
#define FS_FUSE_MOUNT_H

#define FUSE_USE_VERSION 312
#include <fuse_lowlevel.h>
#include <pthread.h>

#include "fs/fuse/inodes.h"

/* Twice this would not fit the pipe that libfuse splices through, and it would copy instead. */
#define FS_MAX_READ_BYTES 524288

struct fs_mount {
    struct fs_tree *tree;
    struct fuse_session *fuse;
    char *mountpoint;  /* absolute */
    struct stat model; /* as it was mounted */
    int disk_fd;       /* names the file system that takes the edits */
    bool is_read_only;
    bool allows_other;
    struct gguf_bypass *bypass; /* NULL under direct_io */
    struct fs_fifos *fifos;
    struct fs_saving *saving;

    pthread_mutex_t lock;
    struct fs_inodes inodes;
    LIST_HEAD(, fs_handle) handles; /* of handles.c */

    /* Of streams.c. */
    pthread_mutex_t parked_lock;
    LIST_HEAD(, fs_parked) parked;
};

static inline struct fs_mount *fs_mount_of(fuse_req_t req)
{
    return fuse_req_userdata(req);
}

struct fs_inode *fs_inode_of(fuse_req_t req, fuse_ino_t id);

/* These take the lock. */
void fs_mount_unref_inode(struct fs_mount *mount, struct fs_inode *inode, uint64_t n_refs);
/* Append the path of `inode`, or of its entry `name` unless that is NULL. Returns false if it leads
 * through a directory that was removed. */
bool fs_inode_get_path(struct fs_mount *mount, const struct fs_inode *inode, const char *name,
                       struct gguf_buf *path);
/* Add the message, if there is one, to `errors` under the path. `name` may be NULL. */
void fs_inode_report(struct fs_mount *mount, const struct fs_inode *inode, const char *name,
                     const struct gguf_error *err);
/* Answer a request with `rc`, having reported it if it is a failure. */
void fs_reply_outcome(fuse_req_t req, const struct fs_inode *inode, const char *name, int rc,
                      const struct gguf_error *err);

#endif
