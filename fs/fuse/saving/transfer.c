/* A transfer belongs to its inode, and all who open that share it. That is one program, unless the
 * name is new: until its first save it is an extra, which others can open as they would on a disk.
 */
#include "fs/fuse/saving/transfer.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "fs/fuse/process.h"
#include "fs/fuse/resolve.h"
#include "fs/fuse/saving/scratch.h"
#include "fs/tree/upload.h"

struct fs_transfer {
    struct fs_mount *mount;
    struct fs_inode *inode;
    /* The mount's lock guards these two. */
    size_t n_users;
    bool is_scratch;        /* it is saved only by a rename, as rsync's is */
    atomic_bool is_pending; /* it was truncated or written since it was last saved or refused */

    pthread_mutex_t lock;
    struct fs_upload *upload;
    bool is_new; /* its name is an extra */
    enum {
        CLEAN,
        TRUNCATED, /* a shell flushes it so, before it writes */
        WRITTEN
    } state;
    pid_t opener, writer, writing_thread; /* the first two are processes */
    int refusal;
};

/* ---- Opening ---- */

/* The caller holds the mount's lock. */
static pid_t *find_awaited(const struct fs_mount *mount, pid_t thread)
{
    for (size_t i = 0; i < FS_MAX_AWAITED; i++)
        if (mount->saving->awaited[i] == thread + 1)
            return &mount->saving->awaited[i];
    return NULL;
}

bool fs_transfer_is_awaited(const struct fs_mount *mount, pid_t thread)
{
    return find_awaited(mount, thread) != NULL;
}

static int await_again(struct fs_mount *mount, pid_t thread)
{
    struct fs_saving *saving = mount->saving;
    pthread_mutex_lock(&mount->lock);
    saving->awaited[saving->n_awaited++ % FS_MAX_AWAITED] = thread + 1;
    pthread_mutex_unlock(&mount->lock);
    return -ESTALE;
}

/* Takes over the upload. */
static int transfer_new(struct fs_mount *mount, struct fs_upload *upload, int flags, pid_t thread,
                        struct fs_transfer **out, struct gguf_error *err)
{
    if (!(*out = malloc(sizeof **out))) {
        fs_upload_free(upload);
        return gguf_fail_memory(err);
    }
    pid_t process = fs_process_of(thread);
    **out = (struct fs_transfer){mount,
                                 .n_users = 1,
                                 .is_pending = flags & O_TRUNC,
                                 .lock = PTHREAD_MUTEX_INITIALIZER,
                                 .upload = upload,
                                 .state = flags & O_TRUNC ? TRUNCATED : CLEAN,
                                 .opener = process,
                                 .writer = process,
                                 .writing_thread = thread};
    return 0;
}

/* The caller holds the mount's lock. */
static void attach(struct fs_transfer *transfer, struct fs_inode *inode)
{
    transfer->inode = inode;
    inode->transfer = transfer;
    inode->is_written = true;
    inode->attr.n_bytes = fs_upload_size(transfer->upload);
}

/* The inode's transfer with one more user, or NULL. The caller holds the mount's lock. */
static struct fs_transfer *share(const struct fs_inode *inode)
{
    if (!inode || !inode->transfer)
        return NULL;
    inode->transfer->n_users++;
    return inode->transfer;
}

static int open_private(struct fs_mount *mount, struct fs_inode *inode, int flags, pid_t thread,
                        struct fs_transfer **out, struct gguf_error *err)
{
    struct fs_upload *upload;
    int rc = fs_upload_open(&inode->held, flags & O_TRUNC, &upload, err);
    if (rc == 0)
        rc = transfer_new(mount, upload, flags, thread, out, err);
    if (rc != 0)
        return rc;
    pthread_mutex_lock(&mount->lock);
    attach(*out, inode);
    pthread_mutex_unlock(&mount->lock);
    return 0;
}

int fs_transfer_open(struct fs_mount *mount, struct fs_inode *inode, int flags, pid_t thread,
                     struct fs_transfer **out, struct gguf_error *err)
{
    bool writes = (flags & O_ACCMODE) != O_RDONLY || (flags & O_TRUNC);
    pthread_mutex_lock(&mount->lock);
    pid_t *awaited = inode->is_private ? find_awaited(mount, thread) : NULL;
    if (awaited)
        *awaited = 0;
    *out = share(inode);
    bool is_written = inode->is_written, takes_writes = inode->attr.takes_writes;
    pthread_mutex_unlock(&mount->lock);
    if (*out)
        return flags & O_TRUNC ? fs_transfer_resize(*out, 0, err) : 0;
    if (!writes || !takes_writes)
        return is_written ? -ESTALE : 1;
    return inode->is_private && !is_written ? open_private(mount, inode, flags, thread, out, err)
                                            : await_again(mount, thread);
}

/* install, and mv from another disk, remove a file in order to write it anew. */
static int aim(struct fs_transfer *transfer, struct fs_inode *dir, const char *name,
               struct gguf_error *err)
{
    struct fs_spot spot;
    int rc = fs_spot_of_name(transfer->mount, dir, name, &spot, err);
    if (rc < 0)
        return rc;
    pthread_mutex_lock(&transfer->mount->lock);
    struct fs_node former = fs_node_copy(&spot.slot->former);
    fs_node_release(&spot.slot->former);
    pthread_mutex_unlock(&transfer->mount->lock);
    rc = fs_spot_resolve(&spot, err);
    if (rc == 0)
        rc = fs_upload_aim(transfer->upload, &spot.dir, name, &former, err);
    fs_node_release(&former);
    fs_spot_close(&spot);
    return rc;
}

static int add_extra(struct fs_transfer *transfer, struct fs_inode *dir, const char *name,
                     struct gguf_error *err)
{
    struct fs_mount *mount = transfer->mount;
    pthread_mutex_lock(&mount->lock);
    int rc = fs_scratch_check_room(mount, err);
    struct fs_inode *inode = rc < 0 ? NULL : fs_inode_new(&mount->inodes, dir, name, NULL);
    if (inode) {
        inode->form = FS_BYTES;
        fs_inode_set_extra(&mount->inodes, inode, transfer->is_new = true);
        fs_attr_touch(&inode->attr);
        attach(transfer, inode);
    }
    pthread_mutex_unlock(&mount->lock);
    return inode || rc < 0 ? rc : gguf_fail_memory(err);
}

int fs_transfer_create(struct fs_mount *mount, struct fs_inode *dir, const char *name, int flags,
                       mode_t mode, pid_t thread, struct fs_inode **inode, struct fs_transfer **out,
                       struct gguf_error *err)
{
    struct fs_node node;
    struct fs_upload *upload;
    struct fs_transfer *transfer = NULL;
    int rc = fs_inode_resolve(mount, dir, NULL, &node, err);
    if (rc == 0)
        rc = fs_kind_takes_uploads(node.kind) ? fs_upload_new(&node, &upload, err) : 1;
    if (rc == 0)
        rc = transfer_new(mount, upload, O_TRUNC, thread, &transfer, err);
    /* It has come since the kernel looked. */
    if (rc == 0 && fs_node_descend(&node, name, NULL) == 0)
        rc = await_again(mount, thread);
    fs_node_release(&node);
    if (rc == 0 && !(transfer->is_scratch = name[0] == '.' || fs_is_of_mkstemp(flags, mode)))
        rc = aim(transfer, dir, name, err);
    if (rc == 0)
        rc = add_extra(transfer, dir, name, err);
    if (rc != 0) {
        fs_transfer_free(transfer);
        return rc;
    }
    *inode = transfer->inode;
    *out = transfer;
    return 0;
}

void fs_transfer_free(struct fs_transfer *transfer)
{
    if (transfer)
        fs_upload_free(transfer->upload);
    free(transfer);
}

/* ---- Reading and writing ---- */

int fs_transfer_read(struct fs_transfer *transfer, uint64_t offset, size_t max_bytes,
                     struct gguf_buf *part, struct gguf_error *err)
{
    pthread_mutex_lock(&transfer->lock);
    uint64_t size = fs_upload_size(transfer->upload);
    size_t n_bytes = GGUF_MIN(max_bytes, size - GGUF_MIN(offset, size));
    void *bytes = gguf_buf_grow(part, n_bytes);
    int rc = part->failed ? gguf_fail_memory(err)
                          : fs_upload_read(transfer->upload, offset, bytes, n_bytes, err);
    pthread_mutex_unlock(&transfer->lock);
    return rc;
}

/* Unlocks it. */
static int end_change(struct fs_transfer *transfer, int rc)
{
    transfer->state = WRITTEN;
    transfer->refusal = rc;
    transfer->is_pending = rc == 0;
    pthread_mutex_lock(&transfer->mount->lock);
    transfer->inode->attr.n_bytes = fs_upload_size(transfer->upload);
    pthread_mutex_unlock(&transfer->mount->lock);
    pthread_mutex_unlock(&transfer->lock);
    return rc;
}

int fs_transfer_write(struct fs_transfer *transfer, uint64_t offset, struct gguf_str bytes,
                      pid_t thread, struct gguf_error *err)
{
    pthread_mutex_lock(&transfer->lock);
    if (thread > 0 && thread != transfer->writing_thread)
        transfer->writer = fs_process_of(transfer->writing_thread = thread);
    return end_change(transfer, transfer->refusal < 0
                                    ? transfer->refusal
                                    : fs_upload_write(transfer->upload, offset, bytes, err));
}

int fs_transfer_resize(struct fs_transfer *transfer, uint64_t n_bytes, struct gguf_error *err)
{
    pthread_mutex_lock(&transfer->lock);
    return end_change(transfer, transfer->refusal < 0 && n_bytes > 0
                                    ? transfer->refusal
                                    : fs_upload_resize(transfer->upload, n_bytes, err));
}

/* ---- Saving. The static functions hold the transfer's lock. ---- */

static bool has_target(const struct fs_transfer *transfer)
{
    pthread_mutex_lock(&transfer->mount->lock);
    bool result = !transfer->is_scratch && (!transfer->is_new || transfer->inode->is_named);
    pthread_mutex_unlock(&transfer->mount->lock);
    return result;
}

static int save(struct fs_transfer *transfer, struct gguf_error *err)
{
    if (transfer->refusal < 0)
        return transfer->refusal;
    fs_saving_lock(transfer->mount, true);
    int rc = fs_upload_save(transfer->upload, err);
    fs_saving_unlock(transfer->mount, true);
    if (rc < 0)
        return rc;
    transfer->state = CLEAN;
    transfer->is_pending = false;
    transfer->is_new = false;
    pthread_mutex_lock(&transfer->mount->lock);
    transfer->is_scratch = false;
    fs_inode_unname(&transfer->mount->inodes, transfer->inode);
    pthread_mutex_unlock(&transfer->mount->lock);
    return 0;
}

static int refuse_killed(struct fs_transfer *transfer, struct gguf_error *err)
{
    return transfer->refusal = gguf_fail(
               err, -EINTR,
               "its writer was killed, so what that had not yet saved is dropped; write it again");
}

static void give_up(struct fs_transfer *transfer)
{
    struct gguf_error err = {""};
    transfer->is_pending = false;
    fs_saving_lock(transfer->mount, true);
    if (fs_upload_give_up(transfer->upload, &err) < 0)
        fs_inode_report(transfer->mount, transfer->inode, NULL, &err);
    fs_saving_unlock(transfer->mount, true);
}

/* A child that has inherited the file flushes it too, perhaps in the middle of the writing. */
int fs_transfer_flush(struct fs_transfer *transfer, pid_t thread, struct gguf_error *err)
{
    pthread_mutex_lock(&transfer->lock);
    int rc = transfer->refusal;
    if (rc == 0 && transfer->state == WRITTEN && has_target(transfer)) {
        pid_t process = fs_process_of(thread);
        if (!fs_process_is_killed(thread))
            rc = save(transfer, err);
        else if (process == transfer->writer)
            rc = refuse_killed(transfer, err);
        if (rc == -ENODATA && process != transfer->opener)
            rc = 0;
    }
    /* Here and not only at the release, which close does not wait for. */
    if (rc < 0)
        give_up(transfer);
    pthread_mutex_unlock(&transfer->lock);
    return rc;
}

static void finish(struct fs_transfer *transfer)
{
    struct gguf_error err = {""};
    if (transfer->state == CLEAN || !has_target(transfer) ||
        (fs_process_is_killed(transfer->writer) ? refuse_killed : save)(transfer, &err) == 0)
        return;
    fs_inode_report(transfer->mount, transfer->inode, NULL, &err);
    give_up(transfer);
}

/* Users leave under the transfer's lock, so that of two at once one knows that it is the last. */
void fs_transfer_close(struct fs_transfer *transfer)
{
    if (!transfer)
        return;
    struct fs_mount *mount = transfer->mount;
    pthread_mutex_lock(&transfer->lock);
    pthread_mutex_lock(&mount->lock);
    bool is_last = transfer->n_users == 1;
    pthread_mutex_unlock(&mount->lock);
    if (is_last)
        finish(transfer);
    pthread_mutex_lock(&mount->lock);
    pthread_mutex_unlock(&transfer->lock);
    bool is_over = --transfer->n_users == 0 && !transfer->is_scratch;
    if (is_over) {
        transfer->inode->transfer = NULL;
        fs_inode_unname(&mount->inodes, transfer->inode);
    }
    pthread_mutex_unlock(&mount->lock);
    if (is_over)
        fs_transfer_free(transfer);
}

/* ---- Attributes and renaming ---- */

static int set_attribute(struct fs_mount *mount, const struct fs_inode *inode, const char *name,
                         struct gguf_str value, struct gguf_error *err)
{
    struct fs_node node;
    fs_saving_lock(mount, true);
    int rc = fs_inode_resolve(mount, inode, NULL, &node, err);
    const struct fs_attribute *attribute = fs_node_attribute(&node, name);
    if (rc == 0)
        rc = !attribute       ? -ENOTSUP
             : attribute->set ? attribute->set(&node, value, err)
                              : gguf_fail(err, -EPERM, "%s can only be read", name);
    fs_saving_unlock(mount, true);
    fs_node_release(&node);
    return rc;
}

/* The inode, or else one of its name that is being written. The caller holds the mount's lock. */
static struct fs_inode *find_written(struct fs_mount *mount, struct fs_inode *inode)
{
    struct fs_inode *other = inode->transfer ? NULL : LIST_FIRST(&mount->inodes.all);
    for (; other; other = LIST_NEXT(other, among_all))
        if (other->transfer && other->transfer->is_pending && other->parent == inode->parent &&
            strcmp(other->name, inode->name) == 0)
            return other;
    return inode;
}

int fs_transfer_set_attribute(struct fs_mount *mount, struct fs_inode *inode, const char *name,
                              struct gguf_str value, struct gguf_error *err)
{
    pthread_mutex_lock(&mount->lock);
    struct fs_inode *written = find_written(mount, inode);
    written->n_refs++; /* its file may be closed meanwhile */
    struct fs_transfer *transfer = share(written);
    pthread_mutex_unlock(&mount->lock);
    int rc = 1;
    if (transfer) {
        pthread_mutex_lock(&transfer->lock);
        if (transfer->state != CLEAN)
            rc = fs_upload_declare(transfer->upload, name, value, err);
        pthread_mutex_unlock(&transfer->lock);
        fs_transfer_close(transfer);
    }
    pthread_mutex_lock(&mount->lock);
    fs_inode_unref(&mount->inodes, written, 1);
    pthread_mutex_unlock(&mount->lock);
    return rc > 0 ? set_attribute(mount, inode, name, value, err) : rc;
}

int fs_transfer_rename(struct fs_mount *mount, struct fs_inode *dir, const char *name,
                       struct fs_inode *new_dir, const char *new_name, struct gguf_error *err)
{
    pthread_mutex_lock(&mount->lock);
    struct fs_transfer *transfer = share(fs_inode_find(&mount->inodes, dir, name));
    pthread_mutex_unlock(&mount->lock);
    if (!transfer)
        return 1;
    pthread_mutex_lock(&transfer->lock);
    int rc = dir != new_dir
                 ? gguf_fail(err, -EPERM, "files cannot move between directories here; use cp")
             : has_target(transfer)
                 ? gguf_fail(err, -EBUSY, "a new tensor cannot be renamed until it is closed")
                 : aim(transfer, dir, new_name, err);
    if (rc == 0)
        rc = save(transfer, err);
    pthread_mutex_unlock(&transfer->lock);
    fs_transfer_close(transfer);
    return rc == -EINVAL ? -EBADMSG : rc; /* on EINVAL mv speaks of subdirectories */
}
