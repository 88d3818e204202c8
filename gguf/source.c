/* A run of bytes over one or more files on disk, with a lock around where its data starts. */
#include "gguf/source.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "gguf/base/io.h"
#include "gguf/source/backing.h"

struct piece {
    struct gguf_backing *backing;
    uint64_t start; /* in the concatenation; the last piece has no end */
};

struct gguf_file {
    atomic_size_t n_references;
    char *path;
    bool is_slice;
    uint64_t start; /* of a slice, in the concatenation */
    uint64_t n_bytes;
    uint64_t data_bytes;
    pthread_rwlock_t lock;
    struct gguf_placement placement; /* under the lock */
    size_t n_pieces;
    struct piece pieces[];
};

static struct gguf_file *file_new(const char *path, size_t n_pieces)
{
    struct gguf_file *file = calloc(1, sizeof *file + n_pieces * sizeof *file->pieces);
    if (!file || !(file->path = strdup(path))) {
        free(file);
        return NULL;
    }
    atomic_init(&file->n_references, 1);
    file->n_pieces = n_pieces;
    /* Or a stream of readers would starve a commit. */
    pthread_rwlockattr_t attributes;
    pthread_rwlockattr_init(&attributes);
    pthread_rwlockattr_setkind_np(&attributes, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
    pthread_rwlock_init(&file->lock, &attributes);
    pthread_rwlockattr_destroy(&attributes);
    return file;
}

int gguf_file_open(const char *const *paths, size_t n_paths, struct gguf_file **out,
                   struct gguf_error *err)
{
    struct gguf_file *file = file_new(paths[0], n_paths);
    if (!file)
        return gguf_fail_memory(err);
    for (size_t i = 0; i < n_paths; i++) {
        int rc = gguf_backing_open(paths[i], &file->pieces[i].backing, err);
        if (rc < 0) {
            gguf_file_unref(file);
            return rc;
        }
        file->pieces[i].start = file->n_bytes;
        file->n_bytes += gguf_backing_size(file->pieces[i].backing);
    }
    *out = file;
    return 0;
}

int gguf_file_slice(struct gguf_file *whole, uint64_t start, uint64_t n_bytes,
                    struct gguf_file **out, struct gguf_error *err)
{
    struct gguf_file *file = file_new(whole->path, whole->n_pieces);
    if (!file)
        return gguf_fail_memory(err);
    for (size_t i = 0; i < whole->n_pieces; i++)
        file->pieces[i] =
            (struct piece){gguf_backing_ref(whole->pieces[i].backing), whole->pieces[i].start};
    file->is_slice = true;
    file->start = whole->start + start;
    file->n_bytes = n_bytes;
    *out = file;
    return 0;
}

struct gguf_file *gguf_file_ref(struct gguf_file *file)
{
    atomic_fetch_add(&file->n_references, 1);
    return file;
}

void gguf_file_unref(struct gguf_file *file)
{
    if (!file || atomic_fetch_sub(&file->n_references, 1) > 1)
        return;
    for (size_t i = 0; i < file->n_pieces; i++)
        gguf_backing_unref(file->pieces[i].backing);
    pthread_rwlock_destroy(&file->lock);
    free(file->path);
    free(file);
}

const char *gguf_file_path(const struct gguf_file *file)
{
    return file->path;
}

const char *gguf_file_name(const struct gguf_file *file)
{
    return basename(file->path);
}

size_t gguf_file_n_pieces(const struct gguf_file *file)
{
    return file->n_pieces;
}

bool gguf_file_is_slice(const struct gguf_file *file)
{
    return file->is_slice;
}

uint64_t gguf_file_size(struct gguf_file *file)
{
    return file->n_bytes;
}

uint64_t gguf_file_data_size(const struct gguf_file *file)
{
    return file->data_bytes;
}

/* Find the piece that has the byte at *offset, make the offset one within it, and limit *n_bytes
 * to what it has. */
static struct gguf_backing *find_piece(const struct gguf_file *file, uint64_t *offset,
                                       size_t *n_bytes)
{
    uint64_t position = file->start + *offset;
    size_t low = 0, high = file->n_pieces;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        if (file->pieces[middle].start <= position)
            low = middle;
        else
            high = middle;
    }
    if (high < file->n_pieces)
        *n_bytes = GGUF_MIN(*n_bytes, file->pieces[high].start - position);
    *offset = position - file->pieces[low].start;
    return file->pieces[low].backing;
}

static int read_piece(struct gguf_backing *backing, uint64_t offset, void *bytes, size_t n_bytes,
                      struct gguf_error *err)
{
    int fd = gguf_backing_acquire(backing, err);
    if (fd < 0)
        return fd;
    int rc = 0;
    if (gguf_io_read(fd, offset, bytes, n_bytes) < 0)
        rc =
            gguf_fail(err, -EIO, "cannot read %s: %s", gguf_backing_path(backing), strerror(errno));
    /* Afterwards, so that it vouches for what was read; it also explains a short read. */
    if (gguf_backing_check(backing, err) < 0)
        rc = -EIO;
    gguf_backing_release(backing);
    return rc;
}

static int read_pieces(const struct gguf_file *file, uint64_t offset, char *bytes, size_t n_bytes,
                       struct gguf_error *err)
{
    int rc = 0;
    for (size_t done = 0; rc >= 0 && done < n_bytes;) {
        uint64_t piece_offset = offset + done;
        size_t n_wanted = n_bytes - done;
        struct gguf_backing *backing = find_piece(file, &piece_offset, &n_wanted);
        rc = read_piece(backing, piece_offset, bytes + done, n_wanted, err);
        done += n_wanted;
    }
    return rc;
}

static int check_range(const struct gguf_file *file, uint64_t offset, size_t n_bytes, uint64_t end,
                       struct gguf_error *err)
{
    if (n_bytes > 0 && (offset > end || n_bytes > end - offset))
        return gguf_fail(err, -EIO, "%s ends before the bytes asked for; download it again",
                         file->path);
    return 0;
}

int gguf_file_read_absolute(void *file, uint64_t offset, void *bytes, size_t n_bytes,
                            struct gguf_error *err)
{
    int rc = check_range(file, offset, n_bytes, gguf_file_size(file), err);
    return rc < 0 ? rc : read_pieces(file, offset, bytes, n_bytes, err);
}

void gguf_file_set_data(struct gguf_file *file, struct gguf_placement placement, uint64_t n_bytes)
{
    file->placement = placement;
    file->data_bytes = n_bytes;
}

void gguf_file_set_data_offset(struct gguf_file *file, uint64_t data_offset)
{
    data_offset = GGUF_MIN(data_offset, file->n_bytes);
    gguf_file_set_data(file, (struct gguf_placement){.offset = data_offset},
                       file->n_bytes - data_offset);
}

int gguf_file_read(struct gguf_file *file, uint64_t offset, void *bytes, size_t n_bytes,
                   struct gguf_error *err)
{
    int rc = check_range(file, offset, n_bytes, file->data_bytes, err);
    if (rc < 0 || n_bytes == 0)
        return rc;
    pthread_rwlock_rdlock(&file->lock);
    const struct gguf_placement *at = &file->placement;
    size_t n_early = offset < at->n_early_bytes ? GGUF_MIN(n_bytes, at->n_early_bytes - offset) : 0;
    rc = read_pieces(file, at->early_offset + offset, bytes, n_early, err);
    if (rc >= 0)
        rc = read_pieces(file, at->offset + offset + n_early, (char *)bytes + n_early,
                         n_bytes - n_early, err);
    pthread_rwlock_unlock(&file->lock);
    return rc;
}

static int pin_locked(struct gguf_file *file, uint64_t offset, size_t n_bytes,
                      struct gguf_pin *span, struct gguf_error *err)
{
    size_t n_in_piece = n_bytes;
    span->file_offset = file->placement.offset + offset;
    span->backing = find_piece(file, &span->file_offset, &n_in_piece);
    if (n_in_piece < n_bytes || offset < file->placement.n_early_bytes)
        return gguf_fail(err, -ENOTSUP, "these bytes of %s are not one run on disk", file->path);
    span->fd = gguf_backing_acquire(span->backing, err);
    if (span->fd < 0)
        return span->fd;
    int rc = gguf_backing_check(span->backing, err);
    if (rc < 0)
        gguf_backing_release(span->backing);
    return rc;
}

int gguf_file_pin(struct gguf_file *file, uint64_t offset, size_t n_bytes, struct gguf_pin *span,
                  struct gguf_error *err)
{
    int rc = check_range(file, offset, n_bytes, file->data_bytes, err);
    if (rc < 0)
        return rc;
    pthread_rwlock_rdlock(&file->lock);
    rc = pin_locked(file, offset, n_bytes, span, err);
    if (rc < 0)
        pthread_rwlock_unlock(&file->lock);
    return rc;
}

void gguf_file_unpin(struct gguf_file *file, struct gguf_pin *span)
{
    gguf_backing_release(span->backing);
    pthread_rwlock_unlock(&file->lock);
}

struct gguf_backing *gguf_file_backing(const struct gguf_file *file)
{
    return file->pieces[0].backing;
}

struct gguf_placement gguf_file_placement(const struct gguf_file *file)
{
    return file->placement;
}

void gguf_file_pause(struct gguf_file *file)
{
    pthread_rwlock_wrlock(&file->lock);
}

void gguf_file_resume(struct gguf_file *file, struct gguf_placement placement)
{
    file->placement = placement;
    pthread_rwlock_unlock(&file->lock);
}
