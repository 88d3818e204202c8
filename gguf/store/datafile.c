/* Finding an overlay's data file, and appending to it.
 *
 * What a crash left behind the ledger's end is passed over and not cut off, since a later copy of
 * the overlay may need it. For that reason a new overlay also goes on with a data file that it
 * finds. */
#include "gguf/store/datafile.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "gguf/base/io.h"
#include "gguf/base/record.h"
#include "gguf/source/local.h"
#include "gguf/store/journal.h"

#define MAGIC "ggufs-td"
#define VERSION 1
#define OPENING_BYTES 24
#define MARK_BYTES 8

struct reader {
    struct gguf_source source;
    int fd;
    char path[];
};

static int folder_of(const struct gguf_datafile *file)
{
    return gguf_backing_folder(gguf_local_backing(file->overlay));
}

struct path {
    char text[PATH_MAX + sizeof ".data"];
};

static struct path path_of(const struct gguf_datafile *file)
{
    struct path path;
    snprintf(path.text, sizeof path.text, "%s.data", file->overlay->canonical);
    return path;
}

static int open_named(const struct gguf_datafile *file, int flags)
{
    return openat(folder_of(file), basename(path_of(file).text), flags | O_NONBLOCK | O_CLOEXEC);
}

static int read_data(struct gguf_source *source, uint64_t offset, void *bytes, size_t n_bytes,
                     struct gguf_error *err)
{
    if (gguf_io_read(((struct reader *)source)->fd, offset, bytes, n_bytes) == 0)
        return 0;
    return gguf_fail(err, -EIO, "cannot read %s: %s; restore it and its overlay from a copy",
                     source->address, errno == ENODATA ? "it was cut short" : strerror(errno));
}

static void free_reader(struct gguf_source *source)
{
    close(((struct reader *)source)->fd);
    free(source);
}

static int open_reader(struct gguf_datafile *file, struct gguf_error *err)
{
    static const struct gguf_source_kind kind = {.free = free_reader, .read = read_data};
    struct path path = path_of(file);
    int fd = open_named(file, O_RDONLY);
    if (fd < 0)
        return gguf_fail(err, gguf_errno_code(),
                         "the overlay %s keeps its tensors in %s, which cannot be opened (%s); "
                         "copy or move the two files together",
                         file->overlay->address, path.text, strerror(errno));
    char opening[OPENING_BYTES];
    struct gguf_record_reader record;
    struct reader *reader = NULL;
    int rc = 0;
    if (gguf_io_read(fd, 0, opening, sizeof opening) < 0 ||
        memcmp(opening, MAGIC, GGUF_RECORD_MAGIC_BYTES) != 0)
        rc = gguf_fail(
            err, -EEXIST,
            "%s is not an overlay's tensor data, and has the name that those need; move it away",
            path.text);
    else if ((rc = gguf_record_open((struct gguf_str){opening, sizeof opening}, MAGIC, VERSION,
                                    &record, err)) < 0)
        rc = gguf_fail(err, rc, "%s %s; name a new overlay to start afresh", path.text,
                       err ? err->message : "");
    else if (!(reader = malloc(sizeof *reader + strlen(path.text) + 1)))
        rc = gguf_fail_memory(err);
    if (!reader) {
        close(fd);
        return rc;
    }
    reader->fd = fd;
    memcpy(reader->path, path.text, strlen(path.text) + 1);
    gguf_source_init_computed(file->source = &reader->source, &kind, reader->path, GGUF_MAX_EXTENT);
    return 0;
}

int gguf_datafile_open(struct gguf_datafile *file, struct gguf_data_end end, struct gguf_error *err)
{
    file->end = end;
    int rc = end.n_bytes > 0 ? open_reader(file, err) : 0;
    if (rc < 0 || !file->source)
        return rc;
    char mark[MARK_BYTES];
    if (gguf_source_read(file->source, end.n_bytes - sizeof mark, mark, sizeof mark, NULL) < 0 ||
        gguf_load_uint(mark, sizeof mark, GGUF_LITTLE) != end.mark)
        return gguf_fail(err, -EBADMSG,
                         "%s is cut short, or belongs to another overlay than %s; copy or move the "
                         "two files together",
                         file->source->address, file->overlay->address);
    return 0;
}

void gguf_datafile_close(struct gguf_datafile *file)
{
    gguf_source_unref(file->source);
}

int gguf_datafile_fail_damaged(const struct gguf_datafile *file, struct gguf_error *err)
{
    return gguf_fail(err, -EILSEQ,
                     "%s is damaged; restore it from a copy, or name a new overlay to start afresh",
                     path_of(file).text);
}

static int fail_write(const struct gguf_datafile *file, struct gguf_error *err)
{
    int code = gguf_errno_code();
    return gguf_fail(err, code, "cannot write %s: %s; %s", path_of(file).text, strerror(-code),
                     code == -ENOSPC || code == -EDQUOT ? "free some space, and save again"
                                                        : "check its folder and its disk");
}

/* By way of the name that a commit of the overlay uses, so that a crash leaves nothing new. */
static int create(const struct gguf_datafile *file, struct gguf_error *err)
{
    struct gguf_backing *overlay = gguf_local_backing(file->overlay);
    int folder = folder_of(file), fd = gguf_backing_acquire(overlay, err);
    if (fd < 0)
        return fd;
    struct gguf_side_name temporary = gguf_side_copy(gguf_side_owner(fd));
    struct gguf_buf opening = {0};
    struct stat status;
    gguf_record_start(&opening, MAGIC, VERSION);
    int rc = gguf_record_seal(&opening, err);
    if (rc >= 0 && (fstat(fd, &status) < 0 ||
                    gguf_io_write_file(folder, temporary.text, status.st_mode & DEFFILEMODE,
                                       gguf_buf_str(&opening)) < 0 ||
                    gguf_io.rename(folder, temporary.text, basename(path_of(file).text)) < 0))
        rc = fail_write(file, err);
    gguf_io_discard(folder, temporary.text);
    gguf_buf_free(&opening);
    gguf_backing_release(overlay);
    return rc;
}

static int begin(struct gguf_datafile *file, struct gguf_error *err)
{
    int rc = 0;
    if (!file->source &&
        faccessat(folder_of(file), basename(path_of(file).text), F_OK, AT_SYMLINK_NOFOLLOW) < 0)
        rc = create(file, err);
    if (rc >= 0 && file->end.n_bytes == 0 && gguf_io_sync_folder(folder_of(file)) < 0)
        rc = fail_write(file, err);
    if (rc >= 0 && !file->source)
        rc = open_reader(file, err);
    if (rc < 0)
        return rc;
    struct stat named, known;
    file->fd = open_named(file, O_RDWR);
    if (file->fd < 0 && errno != ENOENT)
        return fail_write(file, err);
    if (fstat(file->fd, &named) == 0 && fstat(((struct reader *)file->source)->fd, &known) == 0 &&
        named.st_ino == known.st_ino && (uint64_t)named.st_size >= file->end.n_bytes) {
        file->start = file->n_bytes = named.st_size;
        file->is_appending = true;
        return 0;
    }
    if (file->fd >= 0)
        close(file->fd);
    return gguf_fail(err, -ESTALE,
                     "%s was removed or replaced while in use; put it back, or keep the edited "
                     "model with cp MOUNT/model.gguf NEW.gguf",
                     file->source->address);
}

int gguf_datafile_append(struct gguf_datafile *file, struct gguf_str bytes, uint64_t *position,
                         struct gguf_error *err)
{
    int rc = file->is_appending ? 0 : begin(file, err);
    if (rc < 0)
        return rc;
    if (gguf_io_write(file->fd, file->n_bytes, bytes) < 0)
        return fail_write(file, err);
    *position = file->n_bytes;
    file->n_bytes += bytes.n_bytes;
    if (bytes.n_bytes >= MARK_BYTES)
        file->mark =
            gguf_load_uint(bytes.bytes + bytes.n_bytes - MARK_BYTES, MARK_BYTES, GGUF_LITTLE);
    return 0;
}

int gguf_datafile_sync(struct gguf_datafile *file, struct gguf_error *err)
{
    if (!file->is_appending)
        return 0;
    if (gguf_io.sync(file->fd) < 0)
        return fail_write(file, err);
    file->end = (struct gguf_data_end){file->n_bytes, file->mark};
    return 0;
}

void gguf_datafile_settle(struct gguf_datafile *file, struct gguf_data_end needed)
{
    if (!file->is_appending)
        return;
    if (needed.n_bytes <= file->start)
        gguf_io.truncate(file->fd, (off_t)file->start);
    close(file->fd);
    file->is_appending = false;
    file->end = needed;
}

void gguf_datafile_remove(struct gguf_datafile *file)
{
    if (file->source)
        gguf_io_discard(folder_of(file), basename(path_of(file).text));
}

int gguf_datafile_open_spool(const struct gguf_datafile *file, struct gguf_error *err)
{
    char name[48];
    snprintf(name, sizeof name, ".ggufs-%016" PRIx64 ".spool", gguf_random());
    int fd = gguf_io.create(folder_of(file), name, S_IRUSR | S_IWUSR);
    if (fd < 0)
        return fail_write(file, err);
    gguf_io_discard(folder_of(file), name);
    return fd;
}
