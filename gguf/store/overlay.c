/* Opening and replacing the file of an overlay. */
#include "gguf/store/overlay.h"

#include <fcntl.h>
#include <unistd.h>

#include "gguf/base/io.h"
#include "gguf/source/backing.h"
#include "gguf/store/commit.h"
#include "gguf/store/record.h"

int gguf_overlay_fail(const struct gguf_file *file, int code, struct gguf_error *err)
{
    return gguf_fail(err, code, "the overlay %s %s; name a new file to start afresh",
                     gguf_file_path(file), err ? err->message : "");
}

/* To a commit it is a file that is all padded header. */
int gguf_overlay_write(struct gguf_file *file, const struct gguf_ledger *ledger,
                       struct gguf_error *err)
{
    struct gguf_commit commit;
    int rc = gguf_commit_begin(&commit, file, err);
    if (rc >= 0)
        rc = gguf_commit_rewrite(&commit, gguf_buf_str(&ledger->record), err);
    gguf_commit_end(&commit);
    return commit.is_uncertain ? -EIO : rc;
}

int gguf_overlay_unpack(const struct gguf_ledger *emptied, struct gguf_ledger *out,
                        struct gguf_error *err)
{
    *out = (struct gguf_ledger){0};
    gguf_buf_put(&out->record, emptied->applied);
    return out->record.failed ? gguf_fail(err, -ENOMEM, "does not fit in memory")
                              : gguf_ledger_parse(out, GGUF_OVERLAY_MAGIC, err);
}

static int read_ledger(struct gguf_file *file, struct gguf_model_id model,
                       struct gguf_ledger *ledger, struct gguf_error *err)
{
    uint64_t n_bytes = gguf_file_size(file);
    char magic[GGUF_RECORD_MAGIC_BYTES] = {0};
    int rc = gguf_file_read_absolute(file, 0, magic, GGUF_MIN(n_bytes, sizeof magic), err);
    if (rc < 0)
        return rc;
    if (memcmp(magic, GGUF_OVERLAY_MAGIC, sizeof magic) != 0 || n_bytes > GGUF_RECORD_MAX_BYTES)
        return gguf_fail(err, -EMEDIUMTYPE,
                         "%s exists and is not an overlay; name an overlay or a new file",
                         gguf_file_path(file));
    void *bytes = gguf_buf_grow(&ledger->record, n_bytes);
    rc = bytes ? gguf_file_read_absolute(file, 0, bytes, n_bytes, err) : gguf_fail_memory(err);
    if (rc < 0)
        return rc;
    rc = gguf_ledger_parse(ledger, GGUF_OVERLAY_MAGIC, err);
    /* The apply was interrupted or undone, or this is a copy of the model that it did not touch. */
    if (rc >= 0 && ledger->model.headers != model.headers && ledger->applied.n_bytes > 0) {
        struct gguf_ledger emptied = *ledger;
        rc = gguf_overlay_unpack(&emptied, ledger, err);
        gguf_ledger_clear(&emptied);
    }
    if (rc >= 0 && ledger->model.data != model.data)
        rc = gguf_fail(err, -EINVAL, "was made for another model");
    if (rc >= 0 && ledger->model.headers != model.headers)
        rc = gguf_fail(err, -EINVAL, "was made for another model, or for this one with other keys");
    return rc < 0 ? gguf_overlay_fail(file, rc, err) : 0;
}

int gguf_overlay_open(const char *path, bool writable, struct gguf_model_id model,
                      struct gguf_file **file, struct gguf_ledger *ledger, struct gguf_error *err)
{
    if (writable && faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) < 0) {
        int fd = gguf_io.create(AT_FDCWD, path, DEFFILEMODE);
        if (fd < 0 && errno != EEXIST)
            return gguf_fail_errno(err, "cannot create the overlay %s", path);
        if (fd >= 0)
            close(fd);
    }
    int rc = gguf_file_open(&path, 1, file, err);
    if (rc < 0)
        return rc;
    bool is_empty = gguf_file_size(*file) == 0;
    gguf_file_set_data_offset(*file, gguf_file_size(*file));
    if (!is_empty)
        rc = read_ledger(*file, model, ledger, err);
    if (rc < 0 || !writable)
        return rc;
    rc = gguf_backing_lock(gguf_file_backing(*file), err);
    if (rc >= 0)
        rc = gguf_backing_check_name(gguf_file_backing(*file), err);
    if (rc >= 0)
        gguf_commit_sweep(*file);
    if (rc >= 0 && is_empty)
        rc = gguf_ledger_next(&(struct gguf_ledger){0}, GGUF_OVERLAY_MAGIC,
                              &(struct gguf_ledger_change){.model = model}, ledger, err);
    return rc >= 0 && is_empty ? gguf_overlay_write(*file, ledger, err) : rc;
}
