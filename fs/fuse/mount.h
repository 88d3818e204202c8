/* What the parts of a mount share.
 *
 * Requests run on libfuse's workers, of which there are as many as are needed, so one that waits
 * for a commit holds up no other. `lock` is taken last, and held only for moments. */
#ifndef FS_FUSE_MOUNT_H
#define FS_FUSE_MOUNT_H

#define FUSE_USE_VERSION 312
#include <fuse_lowlevel.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "fs/tree/walk.h"

/* Twice this would not fit the pipe that libfuse splices through, and it would copy instead. */
#define FS_MAX_READ_BYTES 524288

/* A name that the kernel knows. It is resolved in the tree afresh for each request. */
struct fs_inode {
    /* These never change. */
    uint64_t number;
    enum fs_form form;
    uint64_t version;    /* another version of the name is another inode */
    struct fs_node held; /* bytes that follow the snapshot keep theirs; else {0} */

    /* The mount's lock guards the rest. A directory keeps its parent and name. */
    struct fs_inode *parent;
    char *name;
    uint64_t n_refs; /* the kernel's lookups, and ours */
    bool is_named;   /* it has not been unlinked or replaced */
    bool takes_writes;
    bool edits_model; /* of a directory: some entry of it does */
    bool is_attached; /* a FIFO that the daemon reads */
    bool is_link;     /* a FIFO that is served as a symlink */
    LIST_ENTRY(fs_inode) among_all;

    bool is_measured;
    uint64_t generation; /* of the snapshot that was measured */
    uint64_t n_bytes;
    uint64_t hash;
    int64_t time;    /* in nanoseconds since 1970 */
    bool is_touched; /* that is the time of a save which is yet to be measured */

    /* An extra is a name that the tree lacks: a scratch file, or a key before its first save. */
    bool is_extra;
    LIST_ENTRY(fs_inode) among_extras;
    struct fs_scratch *scratch; /* or NULL */
    bool is_set_aside;          /* it became one by mv, and has not been looked up by that name */
    size_t n_drafts;
};

struct fs_mount {
    struct fs_tree *tree;
    struct fuse_session *fuse;
    char *folder;      /* absolute */
    struct stat model; /* as it was mounted */
    int disk_fd;       /* names the file system that takes the edits */
    bool is_read_only;
    bool is_shared; /* allow_other */
    struct fs_fifos *fifos;
    struct fs_saving *saving;

    pthread_mutex_t lock;
    struct fs_inode *root;
    void *named; /* a tsearch tree of inodes, by parent and name */
    uint64_t n_numbers;
    LIST_HEAD(, fs_inode) inodes;
    LIST_HEAD(, fs_inode) extras;
    size_t n_extras;
    LIST_HEAD(, fs_handle) handles;

    pthread_mutex_t parked_lock;
    LIST_HEAD(, fs_parked) parked;
};

static inline struct fs_mount *fs_mount_of(fuse_req_t req)
{
    return fuse_req_userdata(req);
}

#endif
