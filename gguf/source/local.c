/* A run of bytes over one or more files on disk.
 *
 * Other shards and pieces are looked for beside the path as given, and then beside each symlink
 * that it leads through: Hugging Face's cache names only the links, and a user's shortcut only
 * the target. */
#include "gguf/source/local.h"

#include <assert.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "gguf/base/io.h"
#include "gguf/source/pieces.h"
#include "gguf/split.h"

#define MAX_ALIASES 8

/* A path, then the target of each symlink in turn. */
struct aliases {
    size_t n_paths;
    struct gguf_buf paths[MAX_ALIASES];
};

struct extent {
    struct gguf_backing *backing;
    uint64_t start; /* in the concatenation; the last has no end, since commits grow it */
};

struct local {
    struct gguf_source source;
    struct aliases aliases;
    struct gguf_pieces pieces; /* empty unless it is named as a piece */
    struct extent *extents;    /* [source.n_pieces] */
};

static const struct gguf_source_kind local_kind;

static int find_aliases(const char *path, struct aliases *out, struct gguf_error *err)
{
    gguf_buf_puts(&out->paths[0], path);
    for (;;) {
        const struct gguf_buf *link = &out->paths[out->n_paths++];
        if (link->failed)
            return gguf_fail_memory(err);
        char target[PATH_MAX];
        path = gguf_buf_str(link).bytes;
        ssize_t n_bytes = readlink(path, target, sizeof target);
        if (n_bytes <= 0 || out->n_paths == MAX_ALIASES)
            return 0;
        if (target[0] != '/')
            gguf_buf_append(&out->paths[out->n_paths], path, basename(path) - path);
        gguf_buf_append(&out->paths[out->n_paths], target, n_bytes);
    }
}

/* Those of the first alias that has other pieces beside it. */
static int find_pieces(const struct aliases *aliases, struct gguf_pieces *out,
                       struct gguf_error *err)
{
    int rc = gguf_pieces_find(gguf_buf_str(&aliases->paths[0]).bytes, out, err);
    for (size_t i = 1; i < aliases->n_paths && (rc < 0 || out->n_paths < 2); i++) {
        struct gguf_pieces other = {0};
        if (gguf_pieces_find(aliases->paths[i].bytes, &other, NULL) >= 0 &&
            other.n_paths > (rc < 0 ? 0 : out->n_paths)) {
            GGUF_SWAP(*out, other);
            rc = 0;
        }
        gguf_pieces_free(&other);
    }
    return rc;
}

static int open_extents(struct local *local, struct gguf_error *err)
{
    struct gguf_source *source = &local->source;
    const struct gguf_pieces *pieces = &local->pieces;
    size_t n_pieces = GGUF_MAX(pieces->n_paths, 1);
    local->extents = calloc(n_pieces, sizeof *local->extents);
    if (!local->extents)
        return gguf_fail_memory(err);
    source->n_pieces = n_pieces;
    source->address =
        pieces->n_paths > 0 ? pieces->paths[0] : gguf_buf_str(&local->aliases.paths[0]).bytes;
    for (size_t i = 0; i < n_pieces; i++) {
        struct extent *extent = &local->extents[i];
        int rc =
            gguf_backing_open(i > 0 ? pieces->paths[i] : source->address, &extent->backing, err);
        if (rc < 0)
            return rc;
        extent->start = source->n_bytes;
        source->n_bytes += gguf_backing_size(extent->backing);
    }
    source->canonical = gguf_backing_path(local->extents[0].backing);
    source->time = gguf_backing_time(local->extents[0].backing);
    source->why_unwritable = n_pieces > 1 ? "is one of several byte-cut pieces" : NULL;
    return 0;
}

static int open_local(const char *path, bool joins_pieces, struct gguf_source **out,
                      struct gguf_error *err)
{
    struct local *local = calloc(1, sizeof *local);
    if (!local)
        return gguf_fail_memory(err);
    local->source.kind = &local_kind;
    gguf_source_init(&local->source);
    int rc = find_aliases(path, &local->aliases, err);
    if (rc >= 0 && joins_pieces)
        rc = find_pieces(&local->aliases, &local->pieces, err);
    if (rc >= 0)
        rc = open_extents(local, err);
    if (rc < 0)
        gguf_source_unref(&local->source);
    else
        *out = &local->source;
    return rc;
}

int gguf_local_open(const char *path, struct gguf_source **out, struct gguf_error *err)
{
    return open_local(path, true, out, err);
}

int gguf_local_open_file(const char *path, struct gguf_source **out, struct gguf_error *err)
{
    return open_local(path, false, out, err);
}

static void free_local(struct gguf_source *source)
{
    struct local *local = (struct local *)source;
    for (size_t i = 0; i < source->n_pieces; i++)
        gguf_backing_close(local->extents[i].backing);
    for (size_t i = 0; i < MAX_ALIASES; i++)
        gguf_buf_free(&local->aliases.paths[i]);
    gguf_pieces_free(&local->pieces);
    free(local->extents);
    free(local);
}

struct gguf_backing *gguf_local_backing(const struct gguf_source *source)
{
    assert(source->kind == &local_kind && !source->why_unwritable);
    return ((const struct local *)source)->extents[0].backing;
}

/* Find the file that has the byte at *offset, make the offset one within it, and limit *n_bytes
 * to what it has. */
static struct gguf_backing *find_backing(const struct gguf_source *source, uint64_t *offset,
                                         size_t *n_bytes)
{
    const struct extent *extents = ((const struct local *)source)->extents;
    size_t low = 0, high = source->n_pieces;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        if (extents[middle].start <= *offset)
            low = middle;
        else
            high = middle;
    }
    if (high < source->n_pieces)
        *n_bytes = GGUF_MIN(*n_bytes, extents[high].start - *offset);
    *offset -= extents[low].start;
    return extents[low].backing;
}

static int read_backing(struct gguf_backing *backing, uint64_t offset, void *bytes, size_t n_bytes,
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

static int read_local(struct gguf_source *source, uint64_t offset, void *bytes, size_t n_bytes,
                      struct gguf_error *err)
{
    int rc = 0;
    for (size_t done = 0; rc >= 0 && done < n_bytes;) {
        uint64_t file_offset = offset + done;
        size_t n_wanted = n_bytes - done;
        struct gguf_backing *backing = find_backing(source, &file_offset, &n_wanted);
        rc = read_backing(backing, file_offset, (char *)bytes + done, n_wanted, err);
        done += n_wanted;
    }
    return rc;
}

static void release_backing(void *backing)
{
    gguf_backing_release(backing);
}

static int pin_local(struct gguf_source *source, uint64_t offset, size_t n_bytes,
                     struct gguf_pin *pin, struct gguf_error *err)
{
    size_t n_in_file = n_bytes;
    struct gguf_backing *backing = find_backing(source, &offset, &n_in_file);
    int fd = n_in_file < n_bytes ? -ENOTSUP : gguf_backing_acquire(backing, err);
    if (fd < 0)
        return fd;
    *pin = (struct gguf_pin){fd, offset, release_backing, backing};
    int rc = gguf_backing_check(backing, err);
    if (rc < 0)
        gguf_backing_release(backing);
    return rc;
}

/* The first existing path that the shard may have, or else the first that it could have. */
static bool find_shard(const struct gguf_source *source, const struct gguf_split *own,
                       uint64_t index, struct gguf_buf *path)
{
    const struct aliases *aliases = &((const struct local *)source)->aliases;
    struct gguf_shard_name name, first_name;
    bool has_name = false;
    for (size_t i = 0; i < aliases->n_paths; i++) {
        if (!gguf_shard_name_fits(aliases->paths[i].bytes, own, &name))
            continue;
        gguf_shard_name_format(&name, index, path);
        if (access(gguf_buf_str(path).bytes, F_OK) == 0 || errno != ENOENT)
            return true;
        if (!has_name)
            first_name = name;
        has_name = true;
    }
    if (has_name)
        gguf_shard_name_format(&first_name, index, path);
    return false;
}

static int open_shard(const struct gguf_source *source, const char *path, struct gguf_source **out,
                      struct gguf_error *err)
{
    (void)source;
    return gguf_local_open(path, out, err);
}

static int explain_cut(const struct gguf_source *source, bool salvages, struct gguf_error *err)
{
    const struct gguf_pieces *pieces = &((const struct local *)source)->pieces;
    /* A short piece displaces all later bytes, so there is nothing right to salvage. */
    if (pieces->short_path)
        return gguf_fail(err, -ENODATA,
                         "the model's pieces end too soon, and %s is shorter than the others; "
                         "resume or repeat its download",
                         pieces->short_path);
    if (pieces->n_paths == 0 || salvages)
        return 0;
    const char *last = pieces->paths[pieces->n_paths - 1];
    if (pieces->next_path)
        return gguf_fail(err, -ENODATA,
                         "the model's pieces end too soon: %s is missing, or else %s is cut short; "
                         "download it into the same folder",
                         pieces->next_path, basename(last));
    return gguf_fail(err, -ENODATA,
                     "the model's last piece, %s, is cut short; resume or repeat its download",
                     last);
}

static const struct gguf_source_kind local_kind = {
    .free = free_local,
    .read = read_local,
    .find_shard = find_shard,
    .open_shard = open_shard,
    .pin = pin_local,
    .explain_cut = explain_cut,
};
