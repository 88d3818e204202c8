/* The ways that make a new file and rename it over the old one: clone and rewrite. */
#include <fcntl.h>
#include <linux/limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "gguf/base/io.h"
#include "gguf/source/local.h"
#include "gguf/store/commit.h"
#include "gguf/store/journal.h"

#define CHUNK_BYTES ((size_t)1 << 22)
#define ACL_ATTRIBUTE "system.posix_acl_access"
#define COPY "a copy of "

typedef int fill_fn(struct gguf_commit *commit, int fd, uint64_t data_offset,
                    struct gguf_error *err);

static int create_copy(const struct gguf_commit *commit)
{
    struct gguf_side_name name = gguf_side_copy(commit->owner);
    gguf_io_discard(commit->folder, name.text);
    return gguf_io.create(commit->folder, name.text, S_IRUSR | S_IWUSR);
}

static void drop_copy(const struct gguf_commit *commit, int fd)
{
    close(fd);
    gguf_io_discard(commit->folder, gguf_side_copy(commit->owner).text);
}

bool gguf_commit_can_clone(struct gguf_commit *commit)
{
    int fd = commit->file_system == EXT4_SUPER_MAGIC ? -1 : create_copy(commit);
    if (fd < 0)
        return false;
    off_t n_bytes = GGUF_MIN((off_t)commit->block_bytes, commit->status.st_size);
    bool can_clone = gguf_io.clone(commit->fd, 0, fd, 0, n_bytes) == 0;
    drop_copy(commit, fd);
    return can_clone;
}

static int copy_extended_attributes(const struct gguf_commit *commit, int fd,
                                    struct gguf_error *err)
{
    char *names = malloc(XATTR_LIST_MAX + XATTR_SIZE_MAX);
    if (!names)
        return gguf_fail_memory(err);
    char *value = names + XATTR_LIST_MAX;
    int rc = 0;
    /* The folder may have handed down an ACL that the old file lacks. */
    fremovexattr(fd, ACL_ATTRIBUTE);
    ssize_t n_listed = flistxattr(commit->fd, names, XATTR_LIST_MAX);
    for (char *name = names; rc >= 0 && name - names < n_listed; name += strlen(name) + 1) {
        ssize_t n_bytes = fgetxattr(commit->fd, name, value, XATTR_SIZE_MAX);
        /* Security labels are the system's to give. */
        if ((n_bytes < 0 || fsetxattr(fd, name, value, n_bytes, 0) < 0) &&
            !gguf_str_starts(gguf_str_of(name), "security."))
            rc = gguf_commit_fail(commit, "the extended attributes of " COPY, err);
    }
    free(names);
    return rc;
}

static int copy_attributes(const struct gguf_commit *commit, int fd, struct gguf_error *err)
{
    const struct stat *old = &commit->status;
    struct stat new;
    if (fstat(fd, &new) < 0)
        return gguf_commit_fail(commit, COPY, err);
    if ((new.st_uid != old->st_uid || new.st_gid != old->st_gid) &&
        fchown(fd, old->st_uid, old->st_gid) < 0)
        return gguf_fail(err, -EPERM,
                         "this edit needs a new copy of %s, and you cannot give that the same "
                         "owner and group; edit it as its owner, or mount with -o overlay=FILE",
                         commit->path);
    int rc = copy_extended_attributes(commit, fd, err);
    if (rc >= 0 && new.st_mode != old->st_mode && fchmod(fd, old->st_mode & ALLPERMS) < 0)
        rc = gguf_commit_fail(commit, "the mode of " COPY, err);
    return rc;
}

/* These two put the finished copy in the file's place, and take over `fd` unless that fails. */
static int install(struct gguf_commit *commit, int fd, uint64_t data_offset, struct gguf_error *err)
{
    struct gguf_backing *backing = commit->backing;
    struct stat copy;
    int rc = fstat(fd, &copy) < 0 ? gguf_commit_fail(commit, COPY, err)
                                  : gguf_backing_share_lock(backing, fd, err);
    if (rc >= 0)
        rc = gguf_backing_check_name(backing, err);
    if (rc < 0)
        return rc;
    gguf_backing_begin_change(backing);
    if (gguf_io.rename(commit->folder, gguf_side_copy(commit->owner).text,
                       gguf_backing_name(backing)) < 0) {
        rc = gguf_commit_fail(commit, "", err);
    } else {
        gguf_source_pause(commit->file);
        int old_fd = gguf_backing_adopt(backing, fd, &copy);
        gguf_source_resume(commit->file, (struct gguf_placement){.offset = data_offset});
        commit->fd = fd;
        close(old_fd);
    }
    gguf_backing_end_change(backing);
    return rc;
}

struct backup_name {
    char text[NAME_MAX + 2];
};

static struct backup_name backup_name(const struct gguf_commit *commit)
{
    struct backup_name name;
    snprintf(name.text, sizeof name.text, "%s~", gguf_backing_name(commit->backing));
    return name;
}

/* A link and not a rename, so that the model's name never leads nowhere. */
static int install_beside_backup(struct gguf_commit *commit, int fd, struct gguf_error *err)
{
    const char *name = gguf_backing_name(commit->backing);
    struct backup_name backup = backup_name(commit);
    int rc = gguf_backing_check_name(commit->backing, err);
    if (rc < 0)
        return rc;
    if (gguf_io.link(commit->folder, name, backup.text) < 0)
        return gguf_fail(
            err, -EPERM,
            "cannot keep %s as a hard link %s: %s; copy model.gguf to a new file instead",
            commit->path, backup.text, strerror(errno));
    if (gguf_io_sync_folder(commit->folder) < 0 ||
        gguf_io.rename(commit->folder, gguf_side_copy(commit->owner).text, name) < 0) {
        gguf_io_discard(commit->folder, backup.text);
        return gguf_commit_fail(commit, "", err);
    }
    close(fd);
    return 0;
}

static int replace(struct gguf_commit *commit, struct gguf_str padded, fill_fn *fill,
                   struct gguf_error *err)
{
    int fd = create_copy(commit);
    if (fd < 0)
        return gguf_commit_fail(commit, COPY, err);
    int rc = copy_attributes(commit, fd, err);
    /* The padded header comes last: it covers the old one's end in a cloned block, and until then
     * nobody takes the copy for a model. */
    if (rc >= 0)
        rc = fill(commit, fd, padded.n_bytes, err);
    if (rc >= 0 && (gguf_io_write(fd, 0, padded) < 0 || gguf_io.sync(fd) < 0))
        rc = gguf_commit_fail(commit, COPY, err);
    if (rc >= 0)
        rc = commit->successor ? install_beside_backup(commit, fd, err)
                               : install(commit, fd, padded.n_bytes, err);
    if (rc < 0) {
        drop_copy(commit, fd);
    } else if (gguf_io_sync_folder(commit->folder) < 0) {
        rc = gguf_commit_fail(commit, "the folder of ", err);
        commit->is_uncertain = true;
    }
    return rc;
}

static int share_data(struct gguf_commit *commit, int fd, uint64_t data_offset,
                      struct gguf_error *err)
{
    uint64_t lead = data_offset % commit->block_bytes;
    if (gguf_io.clone(commit->fd, commit->old_bytes.n_bytes - lead, fd, data_offset - lead, 0) < 0)
        return gguf_commit_fail(commit, COPY, err);
    return 0;
}

int gguf_commit_clone(struct gguf_commit *commit, struct gguf_str padded, struct gguf_error *err)
{
    return replace(commit, padded, share_data, err);
}

/* Returns whether to go on. */
static bool report(const struct gguf_commit *commit)
{
    return !commit->on_progress || commit->progress.n_bytes_total == 0 ||
           commit->on_progress(commit->progress_context, &commit->progress);
}

static int copy_data(struct gguf_commit *commit, int fd, uint64_t data_offset,
                     struct gguf_error *err)
{
    struct gguf_progress *progress = &commit->progress;
    char *chunk = malloc(CHUNK_BYTES);
    int rc = chunk ? 0 : gguf_fail_memory(err);
    while (rc >= 0 && progress->n_bytes_done < progress->n_bytes_total) {
        uint64_t done = progress->n_bytes_done;
        size_t n_bytes = GGUF_MIN(CHUNK_BYTES, progress->n_bytes_total - done);
        rc = commit->successor
                 ? gguf_view_read(commit->successor, data_offset + done, chunk, n_bytes, err)
                 : gguf_source_read(commit->file, done, chunk, n_bytes, err);
        if (rc >= 0 && gguf_io_write(fd, data_offset + done, (struct gguf_str){chunk, n_bytes}) < 0)
            rc = gguf_commit_fail(commit, COPY, err);
        progress->n_bytes_done += n_bytes;
        if (rc >= 0 && !report(commit))
            rc = gguf_fail(err, -EINTR, "the edit was interrupted, and %s is as it was",
                           commit->path);
    }
    free(chunk);
    return rc;
}

int gguf_commit_rewrite(struct gguf_commit *commit, struct gguf_str padded, struct gguf_error *err)
{
    struct gguf_progress *progress = &commit->progress;
    progress->way = GGUF_WAY_REWRITE;
    progress->n_bytes_total = commit->successor ? gguf_view_size(commit->successor) - padded.n_bytes
                                                : commit->file->data_bytes;
    int rc =
        gguf_commit_check_space(commit->backing, padded.n_bytes + progress->n_bytes_total, err);
    if (rc < 0 && err && progress->reason)
        return gguf_fail(err, rc, "%s, so %s", progress->reason, err->message);
    if (rc < 0)
        return rc;
    progress->is_running = true;
    report(commit);
    rc = replace(commit, padded, copy_data, err);
    progress->is_running = false;
    report(commit);
    return rc;
}

int gguf_commit_supersede(struct gguf_commit *commit, const struct gguf_view *model,
                          uint64_t data_offset, struct gguf_error *err)
{
    struct backup_name backup = backup_name(commit);
    if (faccessat(commit->folder, backup.text, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
        return gguf_fail(err, -EEXIST,
                         "%s~ is in the way of keeping the old file; move or remove it",
                         commit->path);
    commit->successor = model;
    commit->progress.reason = "tensors were changed or removed";
    struct gguf_buf padded = {0};
    size_t n_bytes = GGUF_MIN(data_offset, gguf_view_size(model));
    void *bytes = gguf_buf_grow(&padded, n_bytes);
    int rc = bytes ? gguf_view_read(model, 0, bytes, n_bytes, err) : gguf_fail_memory(err);
    if (rc >= 0)
        rc = gguf_commit_rewrite(commit, gguf_buf_str(&padded), err);
    gguf_buf_free(&padded);
    return rc;
}
