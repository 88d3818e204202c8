/* Opens a model, does one thing to it, and prints each disk call, of which one may fail.
 *
 *   editor MODEL OVERLAY ACTION FAULT NTH STASH
 *
 * ACTION is open, undo, redo, revert, compact, apply, a type for the first tensor, or the length of
 * a new chat template. From call NTH, FAULT is: stop (the process ends), eio, enospc (that call
 * fails), dead (all calls fail), or none. With a STASH folder syncs are only printed, and files
 * that lose their name are linked into it, so that the caller can build whatever a crash might have
 * left. OVERLAY and STASH may be empty. */
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gguf/base/io.h"
#include "gguf/base/record.h"
#include "gguf/source.h"
#include "gguf/store/store.h"

#define TEMPLATE_KEY "tokenizer.chat_template"

static struct gguf_io real;
static const char *fault, *stash;
static long n_calls, faulty_call;

static bool is_faulty(void)
{
    long call = n_calls++;
    if (strcmp(fault, "none") == 0 || call < faulty_call ||
        (call > faulty_call && strcmp(fault, "dead") != 0))
        return false;
    if (strcmp(fault, "stop") == 0) {
        fflush(stdout);
        _exit(0);
    }
    errno = strcmp(fault, "enospc") == 0 ? ENOSPC : EIO;
    return true;
}

static uintmax_t inode_of(int fd, const char *name)
{
    struct stat status;
    return fstatat(fd, name, &status, AT_EMPTY_PATH) == 0 ? status.st_ino : 0;
}

static void keep(int folder, const char *name)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%ju", stash, inode_of(folder, name));
    if (stash[0] && linkat(folder, name, AT_FDCWD, path, 0) < 0 && errno != ENOENT &&
        errno != EEXIST)
        abort();
}

static int traced_create(int folder, const char *name, mode_t mode)
{
    int fd = is_faulty() ? -1 : real.create(folder, name, mode);
    if (fd >= 0)
        printf("create %ju %s %ju\n", inode_of(folder, ""), name, inode_of(fd, ""));
    return fd;
}

static ssize_t traced_write(int fd, const void *bytes, size_t n_bytes, off_t offset)
{
    if (is_faulty()) {
        /* A write that fails may have done a part. */
        int code = errno;
        real.write(fd, bytes, n_bytes / 1024 * 512, offset);
        errno = code;
        return -1;
    }
    ssize_t n_written = real.write(fd, bytes, n_bytes, offset);
    if (n_written > 0) {
        printf("write %ju %jd %zd\n", inode_of(fd, ""), (intmax_t)offset, n_written);
        fwrite(bytes, 1, n_written, stdout);
    }
    return n_written;
}

static int traced_sync(int fd)
{
    if (is_faulty() || (!stash[0] && real.sync(fd) < 0))
        return -1;
    printf("sync %ju\n", inode_of(fd, ""));
    return 0;
}

static int traced_truncate(int fd, off_t n_bytes)
{
    if (is_faulty() || real.truncate(fd, n_bytes) < 0)
        return -1;
    printf("truncate %ju %jd\n", inode_of(fd, ""), (intmax_t)n_bytes);
    return 0;
}

static int traced_fallocate(int fd, int mode, off_t offset, off_t n_bytes)
{
    if (is_faulty() || real.fallocate(fd, mode, offset, n_bytes) < 0)
        return -1;
    const char *shift = mode == FALLOC_FL_INSERT_RANGE ? "insert" : "collapse";
    printf("%s %ju %jd %jd\n", mode == 0 ? "allocate" : shift, inode_of(fd, ""), (intmax_t)offset,
           (intmax_t)n_bytes);
    return 0;
}

static int traced_clone(int from, off_t from_offset, int to, off_t to_offset, off_t n_bytes)
{
    if (is_faulty() || real.clone(from, from_offset, to, to_offset, n_bytes) < 0)
        return -1;
    printf("clone %ju %jd %ju %jd %jd\n", inode_of(to, ""), (intmax_t)to_offset, inode_of(from, ""),
           (intmax_t)from_offset, (intmax_t)n_bytes);
    return 0;
}

static int traced_rename(int folder, const char *from, const char *to)
{
    if (is_faulty())
        return -1;
    keep(folder, to);
    if (real.rename(folder, from, to) < 0)
        return -1;
    printf("rename %ju %s %s %ju\n", inode_of(folder, ""), from, to, inode_of(folder, to));
    return 0;
}

static int traced_link(int folder, const char *from, const char *to)
{
    if (is_faulty() || real.link(folder, from, to) < 0)
        return -1;
    printf("link %ju %s %ju\n", inode_of(folder, ""), to, inode_of(folder, to));
    return 0;
}

static int traced_remove(int folder, const char *name)
{
    if (is_faulty())
        return -1;
    keep(folder, name);
    if (real.remove(folder, name) < 0)
        return -1;
    printf("remove %ju %s\n", inode_of(folder, ""), name);
    return 0;
}

static int set_template(struct gguf_store *store, size_t n_bytes, struct gguf_error *err)
{
    struct gguf_buf payload = {0};
    gguf_put_bits(&payload, GGUF_VALUE_U64, n_bytes);
    for (size_t i = 0; i < n_bytes; i++)
        gguf_buf_putc(&payload, (char)('a' + (i + n_bytes) % 23));
    struct gguf_value value = {GGUF_VALUE_STRING, gguf_buf_str(&payload)};
    struct gguf_snapshot *snapshot = gguf_store_snapshot(store);
    struct gguf_edit *edit = NULL;
    int rc = gguf_edit_new(snapshot, &edit, err);
    if (rc >= 0)
        rc = gguf_edit_set(edit, gguf_str_of(TEMPLATE_KEY), 0, &value, GGUF_PLACE_LAST, err);
    if (rc >= 0)
        rc = gguf_store_commit(store, edit, 0, err);
    gguf_edit_free(edit);
    gguf_snapshot_unref(snapshot);
    gguf_buf_free(&payload);
    return rc;
}

static int set_type(struct gguf_store *store, uint32_t type_id, struct gguf_error *err)
{
    struct gguf_snapshot *snapshot = gguf_store_snapshot(store);
    struct gguf_edit *edit = NULL;
    int rc = gguf_edit_new(snapshot, &edit, err);
    if (rc >= 0)
        rc = gguf_edit_put_tensor(
            edit, &(struct gguf_content){snapshot->tensors[0], .type_id = type_id}, 0, err);
    if (rc >= 0)
        rc = gguf_store_commit(store, edit, 0, err);
    gguf_edit_free(edit);
    gguf_snapshot_unref(snapshot);
    return rc;
}

static int act(struct gguf_store *store, const char *action, struct gguf_error *err)
{
    if (strcmp(action, "open") == 0)
        return 0;
    if (strcmp(action, "undo") == 0)
        return gguf_store_undo(store, 1, err);
    if (strcmp(action, "redo") == 0)
        return gguf_store_redo(store, 1, err);
    if (strcmp(action, "apply") == 0)
        return gguf_store_apply(store, err);
    if (strcmp(action, "revert") == 0)
        return gguf_store_revert(store, err);
    if (strcmp(action, "compact") == 0)
        return gguf_store_compact(store, err);
    uint32_t type_id = gguf_type_id_of(gguf_str_of(action));
    return type_id < GGUF_N_TYPE_IDS ? set_type(store, type_id, err)
                                     : set_template(store, strtoul(action, NULL, 10), err);
}

/* What a reader of the store sees, as hashes of the header and of the data. */
static void print_view(struct gguf_store *store)
{
    struct gguf_snapshot *snapshot = gguf_store_snapshot(store);
    struct gguf_source *file = snapshot->shards[0].source;
    struct gguf_buf data = {0};
    size_t n_bytes = file->data_bytes;
    int rc = gguf_source_read(file, 0, gguf_buf_grow(&data, n_bytes), n_bytes, NULL);
    printf("view %" PRIx64 " %" PRIx64 "\n", gguf_hash(snapshot->shards[0].header->raw, 0),
           rc < 0 ? 0 : gguf_hash(gguf_buf_str(&data), 0));
    gguf_buf_free(&data);
    gguf_snapshot_unref(snapshot);
}

int main(int argc, char **argv)
{
    if (argc != 7)
        return 2;
    fault = argv[4];
    faulty_call = strtol(argv[5], NULL, 10);
    stash = argv[6];
    real = gguf_io;
    gguf_io = (struct gguf_io){traced_create,   traced_write,     traced_sync,
                               traced_truncate, traced_fallocate, traced_clone,
                               traced_rename,   traced_link,      traced_remove};
    struct gguf_store_options options = {.spare = GGUF_DEFAULT_SPARE,
                                         .overlay = argv[2][0] ? argv[2] : NULL};
    struct gguf_store *store = NULL;
    struct gguf_error err;
    int rc = gguf_store_open(argv[1], &options, &store, &err);
    if (rc >= 0) {
        print_view(store);
        rc = act(store, argv[3], &err);
        print_view(store);
        struct gguf_store_status status;
        gguf_store_status(store, &status);
        printf("way %s\nread_only %s\n", gguf_way_name(status.progress.way),
               status.read_only_reason.message);
    }
    printf("error %s\nn_calls %ld\n", rc < 0 ? err.message : "", n_calls);
    gguf_store_close(store);
    return 0;
}
