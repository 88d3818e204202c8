/* ggufs pull: all of a model into the cache, or into one file. That file grows under another name,
 * and gets its own only when it is whole and checked. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fs/commands/command.h"
#include "fs/signals.h"
#include "fs/tree/origin.h"
#include "gguf/base/io.h"
#include "gguf/base/record.h"
#include "gguf/remote/remote.h"
#include "gguf/store/store.h"
#include "gguf/view/export.h"

#define STEP_BYTES ((size_t)4 << 20)

struct copy {
    struct fs_tree *tree;
    struct gguf_snapshot *snapshot;
    struct gguf_view *view;
    const char *path;
    struct gguf_buf partial_path;
    bool is_resumable;
    int fd;
};

static int check_absent(const char *path, struct gguf_error *err)
{
    if (faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) < 0)
        return path[0] ? 0 : gguf_fail(err, -EINVAL, "FILE is empty; give a name, or leave it out");
    return gguf_fail(err, -EEXIST, "%s exists already; name a new file, or remove that one", path);
}

/* Its name says what it is the start of, so that no later pull goes on with other bytes. */
static int open_partial(struct copy *copy, struct gguf_error *err)
{
    const struct fs_tree *tree = copy->tree;
    bool is_changed = tree->options->overlay || tree->options->loras.count > 0;
    uint64_t id = tree->remote && !is_changed ? gguf_remote_identity(tree->remote) : 0;
    copy->is_resumable = id != 0;
    id = id ? gguf_hash(copy->snapshot->shards[0].header->raw, id) : gguf_random();
    gguf_buf_printf(&copy->partial_path, "%s.partial-%016" PRIx64, copy->path, id);
    if (copy->partial_path.failed)
        return gguf_fail_memory(err);
    int fd = open(copy->partial_path.bytes, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, DEFFILEMODE);
    if (fd < 0)
        return gguf_fail_errno(err, "cannot create %s", copy->path);
    if (flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK) {
        close(fd);
        return gguf_fail(err, -EBUSY, "another pull is writing %s; wait for that", copy->path);
    }
    copy->fd = fd;
    return 0;
}

static int write_rest(const struct copy *copy, struct gguf_error *err)
{
    char *chunk = malloc(STEP_BYTES);
    int rc = chunk ? 0 : gguf_fail_memory(err);
    uint64_t size = gguf_view_size(copy->view), offset = 0, n_there = lseek(copy->fd, 0, SEEK_END);
    /* The digests vouch only for the tensors that are there, so the header is written anew. */
    uint64_t header_bytes = GGUF_MIN(copy->snapshot->whole.data_offset, size);
    while (rc == 0 && offset < size) {
        struct gguf_str bytes = {
            chunk, GGUF_MIN((offset < header_bytes ? header_bytes : size) - offset, STEP_BYTES)};
        fs_show_bar("writing", offset, size);
        rc = fs_signals_are_waiting()
                 ? gguf_fail(err, -EINTR, "the pull was interrupted")
                 : gguf_view_read(copy->view, offset, chunk, bytes.n_bytes, err);
        if (rc == 0 && gguf_io_write(copy->fd, offset, bytes) < 0)
            rc = gguf_fail_errno(err, "cannot write %s", copy->path);
        offset += bytes.n_bytes;
        offset = offset == header_bytes ? GGUF_MAX(offset, n_there) : offset;
    }
    fs_clear_progress();
    free(chunk);
    if (rc == 0 && (gguf_io.truncate(copy->fd, (off_t)size) < 0 || gguf_io.sync(copy->fd) < 0))
        rc = gguf_fail_errno(err, "cannot write %s", copy->path);
    return rc;
}

static int write_copy(struct copy *copy, struct gguf_error *err)
{
    int rc = open_partial(copy, err);
    if (rc < 0)
        return rc;
    const char *partial_path = copy->partial_path.bytes;
    copy->tree->hides_fetching = true;
    rc = write_rest(copy, err);
    copy->tree->hides_fetching = false;
    if (rc == 0 && copy->tree->remote)
        rc = gguf_remote_verify(copy->tree->remote, copy->snapshot, copy->fd, err);
    if (rc == 0)
        rc = check_absent(copy->path, err);
    if (rc == 0 && gguf_io.rename(AT_FDCWD, partial_path, copy->path) < 0)
        rc = gguf_fail_errno(err, "cannot make %s", copy->path);
    bool is_worth_keeping = copy->is_resumable && rc != -EILSEQ && rc != -EIO;
    if (rc < 0 && is_worth_keeping)
        gguf_error_set(err, "%s; the same command goes on from %s", err->message, partial_path);
    else if (rc < 0)
        gguf_io_discard(AT_FDCWD, partial_path);
    close(copy->fd);
    return rc;
}

static int pull_into(struct fs_tree *tree, const char *path, struct gguf_error *err)
{
    struct copy copy = {tree, gguf_store_snapshot(tree->store), .path = path};
    int rc = gguf_export_model(copy.snapshot, copy.snapshot->order, &copy.view, err);
    if (rc == 0)
        rc = write_copy(&copy, err);
    gguf_buf_free(&copy.partial_path);
    gguf_view_free(copy.view);
    gguf_snapshot_unref(copy.snapshot);
    return rc;
}

static int run_pull(const struct fs_call *call, struct gguf_error *err)
{
    const char *path = call->arguments[0];
    struct fs_tree *tree = NULL;
    fs_signals_defer(NULL, NULL);
    int rc = path ? check_absent(path, err) : 0;
    if (rc == 0)
        rc = fs_tree_open(call->model_path, call->options, &tree, err);
    if (rc == 0)
        rc = path ? pull_into(tree, path, err) : fs_origin_pull(tree, err);
    fs_tree_close(tree);
    if (rc < 0 && fs_signals_are_waiting())
        fprintf(stderr, "ggufs: %s\n", err->message);
    fs_signals_resume();
    return rc;
}

const struct fs_command fs_pull_command = {
    .name = "pull",
    .arguments = "MODEL [FILE]",
    .summary = "fetch and check all of a remote model; FILE gets it as one GGUF",
    .max_arguments = 1,
    .run = run_pull,
};
