/* The journal's format, and working out what an interrupted edit left.
 *
 * A shift is not atomic: ext4 and XFS grow the file and then move extents from the last to the
 * first, or move them from the first to the last and then shrink it. A crash in between leaves a
 * hole as long as the shift within the data. Files with holes are never shifted, so a hole tells
 * how far it came. */
#include "gguf/store/journal.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gguf/base/io.h"
#include "gguf/base/record.h"
#include "gguf/source/local.h"

#define JOURNAL_MAGIC "ggufs-jn"
#define JOURNAL_VERSION 1
#define MARKER_MAGIC "ggufs-tx"
#define MARKER_OWNER 8
#define MARKER_NONCE 16
#define EDGE_BYTES 4096
#define MAX_PADDED_BYTES (GGUF_MAX_HEADER_BYTES + GGUF_MAX_ALIGNMENT)

struct gguf_marker gguf_journal_marker(const struct gguf_journal *journal)
{
    struct gguf_marker marker = {MARKER_MAGIC};
    gguf_store_uint(marker.bytes + MARKER_OWNER, journal->owner, 8, GGUF_LITTLE);
    gguf_store_uint(marker.bytes + MARKER_NONCE, journal->nonce, 8, GGUF_LITTLE);
    return marker;
}

uint64_t gguf_side_owner(int fd)
{
    struct statx status = {0};
    statx(fd, "", AT_EMPTY_PATH, STATX_INO | STATX_BTIME, &status);
    uint64_t identity[] = {status.stx_ino, status.stx_btime.tv_sec, status.stx_btime.tv_nsec};
    return gguf_hash((struct gguf_str){(const char *)identity, sizeof identity}, 0);
}

static struct gguf_side_name side_name(uint64_t owner, const char *kind)
{
    struct gguf_side_name name;
    snprintf(name.text, sizeof name.text, ".ggufs-%016" PRIx64 ".%s", owner, kind);
    return name;
}

struct gguf_side_name gguf_side_journal(uint64_t owner)
{
    return side_name(owner, "journal");
}

struct gguf_side_name gguf_side_copy(uint64_t owner)
{
    return side_name(owner, "copy");
}

int gguf_journal_hash_data(struct gguf_source *file, uint64_t *out, struct gguf_error *err)
{
    char edges[2 * EDGE_BYTES];
    uint64_t data_bytes = file->data_bytes;
    size_t n_bytes = GGUF_MIN(data_bytes, EDGE_BYTES);
    int rc = gguf_source_read(file, 0, edges, n_bytes, err);
    if (rc >= 0)
        rc = gguf_source_read(file, data_bytes - n_bytes, edges + n_bytes, n_bytes, err);
    if (rc >= 0)
        *out = gguf_hash((struct gguf_str){edges, 2 * n_bytes}, 0);
    return rc;
}

int gguf_journal_encode(const struct gguf_journal *journal, struct gguf_buf *out,
                        struct gguf_error *err)
{
    gguf_record_start(out, JOURNAL_MAGIC, JOURNAL_VERSION);
    gguf_record_put_number(out, journal->owner);
    gguf_record_put_number(out, journal->nonce);
    gguf_record_put_number(out, journal->data_bytes);
    gguf_record_put_number(out, journal->data_hash);
    gguf_record_put_number(out, journal->old_bytes);
    gguf_record_put_number(out, journal->old_hash);
    gguf_record_put_string(out, journal->old_opening);
    gguf_record_put_number(out, journal->patch_offset);
    gguf_record_put_string(out, journal->patch);
    gguf_record_put_number(out, journal->shift_offset);
    gguf_record_put_string(out, journal->new_header);
    return gguf_record_seal(out, err);
}

static int parse(struct gguf_str bytes, struct gguf_journal *out, struct gguf_error *err)
{
    struct gguf_record_reader reader;
    int rc = gguf_record_open(bytes, JOURNAL_MAGIC, JOURNAL_VERSION, &reader, err);
    if (rc < 0)
        return rc;
    out->owner = gguf_record_get_number(&reader);
    out->nonce = gguf_record_get_number(&reader);
    out->data_bytes = gguf_record_get_number(&reader);
    out->data_hash = gguf_record_get_number(&reader);
    out->old_bytes = gguf_record_get_number(&reader);
    out->old_hash = gguf_record_get_number(&reader);
    out->old_opening = gguf_record_get_string(&reader);
    out->patch_offset = gguf_record_get_number(&reader);
    out->patch = gguf_record_get_string(&reader);
    out->shift_offset = gguf_record_get_number(&reader);
    out->new_header = gguf_record_get_string(&reader);
    bool is_sound = !reader.failed && out->data_bytes <= GGUF_MAX_EXTENT &&
                    out->old_opening.n_bytes == GGUF_MARKER_BYTES &&
                    out->old_bytes >= GGUF_MARKER_BYTES && out->old_bytes <= MAX_PADDED_BYTES &&
                    out->patch_offset <= out->old_bytes &&
                    out->patch.n_bytes <= out->old_bytes - out->patch_offset &&
                    out->shift_offset <= out->old_bytes;
    return is_sound ? 0 : gguf_fail_damaged(err);
}

static uint64_t new_size(const struct gguf_journal *journal)
{
    return journal->new_header.n_bytes > 0 ? journal->new_header.n_bytes : journal->old_bytes;
}

/* Where the first hole at or after `from` ends, or 0 if there is none. */
static uint64_t find_hole_end(int fd, uint64_t from, uint64_t file_bytes)
{
    off_t hole = lseek(fd, from, SEEK_HOLE);
    if (hole < 0 || (uint64_t)hole >= file_bytes)
        return 0;
    off_t data = lseek(fd, hole, SEEK_DATA);
    return data < 0 ? file_bytes : (uint64_t)data;
}

int gguf_journal_judge(const struct gguf_journal *journal, int fd, struct gguf_outcome *out)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return -EBADMSG;
    uint64_t file_bytes = status.st_size, old_bytes = journal->old_bytes;
    uint64_t low = GGUF_MIN(old_bytes, new_size(journal));
    uint64_t high = GGUF_MAX(old_bytes, new_size(journal));
    bool grows = old_bytes < high;
    if (file_bytes == low + journal->data_bytes) {
        *out = (struct gguf_outcome){.is_new = low != old_bytes, .placement.offset = low};
        return 0;
    }
    if (file_bytes != high + journal->data_bytes)
        return -EBADMSG;

    /* The holes of a copy say nothing; the hashes will tell if it is whole. */
    uint64_t hole_end = gguf_side_owner(fd) == journal->owner
                            ? find_hole_end(fd, grows ? high : journal->shift_offset, file_bytes)
                            : 0;
    if (hole_end == 0)
        *out = (struct gguf_outcome){.is_new = grows, .placement.offset = high};
    else if (grows && hole_end == file_bytes)
        *out = (struct gguf_outcome){.placement.offset = low};
    else
        *out = (struct gguf_outcome){
            .is_new = true,
            .needs_copy = true,
            .placement = {high, GGUF_MAX(hole_end, high) - high, low},
        };
    return 0;
}

static int write_and_sync(int fd, uint64_t offset, const char *bytes, size_t n_bytes)
{
    return gguf_io_write(fd, offset, (struct gguf_str){bytes, n_bytes}) < 0 ? -1 : gguf_io.sync(fd);
}

int gguf_journal_settle(const struct gguf_journal *journal, int fd, struct gguf_str padded,
                        uint64_t from, uint64_t to)
{
    if (write_and_sync(fd, 0, gguf_journal_marker(journal).bytes, GGUF_MARKER_BYTES) < 0 ||
        (from < to && write_and_sync(fd, from, padded.bytes + from, to - from) < 0))
        return -1;
    return write_and_sync(fd, 0, padded.bytes, GGUF_MARKER_BYTES);
}

static int read_journal(struct gguf_backing *backing, uint64_t owner, struct gguf_recovery *out,
                        struct gguf_error *err)
{
    if (gguf_io_read_file(gguf_backing_folder(backing), gguf_side_journal(owner).text,
                          GGUF_RECORD_MAX_BYTES, &out->record) == 0)
        return parse(gguf_buf_str(&out->record), &out->journal, err);
    return errno == ENOENT ? gguf_fail(err, -ENOENT, "is not beside it")
                           : gguf_fail_errno(err, "cannot be read");
}

static bool has_marker_at(int fd, uint64_t offset, const struct gguf_journal *journal)
{
    struct gguf_marker found;
    return gguf_io_read(fd, offset, found.bytes, sizeof found.bytes) == 0 &&
           memcmp(found.bytes, gguf_journal_marker(journal).bytes, sizeof found.bytes) == 0;
}

/* A header shorter than a block is shifted at byte 0, which for a moment leaves zeros there and
 * the marker behind them. */
static bool has_displaced_marker(int fd, const struct gguf_journal *journal)
{
    uint64_t old_bytes = journal->old_bytes, new_bytes = new_size(journal);
    return journal->shift_offset == 0 && old_bytes != new_bytes &&
           has_marker_at(fd, GGUF_MAX(old_bytes, new_bytes) - GGUF_MIN(old_bytes, new_bytes),
                         journal);
}

static int rebuild_header(int fd, struct gguf_recovery *out)
{
    const struct gguf_journal *journal = &out->journal;
    if (out->outcome.is_new) {
        gguf_buf_put(&out->padded, journal->new_header);
        return out->padded.failed ? -ENOMEM : 0;
    }
    char *padded = gguf_buf_grow(&out->padded, journal->old_bytes);
    if (!padded || gguf_io_read(fd, 0, padded, journal->old_bytes) < 0)
        return gguf_errno_code();
    memcpy(padded + journal->patch_offset, journal->patch.bytes, journal->patch.n_bytes);
    memcpy(padded, journal->old_opening.bytes, GGUF_MARKER_BYTES);
    return gguf_hash(gguf_buf_str(&out->padded), 0) == journal->old_hash ? 0 : -EBADMSG;
}

static int rebuild(struct gguf_source *file, int fd, struct gguf_recovery *out,
                   struct gguf_error *err)
{
    const struct gguf_journal *journal = &out->journal;
    uint64_t data_hash = 0;
    int rc = has_marker_at(fd, 0, journal) || has_displaced_marker(fd, journal) ? 0 : -EBADMSG;
    if (rc >= 0)
        rc = gguf_journal_judge(journal, fd, &out->outcome);
    if (rc >= 0)
        rc = rebuild_header(fd, out);
    if (rc >= 0)
        rc = gguf_header_parse(gguf_buf_str(&out->padded), &out->header, NULL);
    if (rc >= 0) {
        gguf_source_set_data(file, out->outcome.placement, journal->data_bytes);
        rc = gguf_journal_hash_data(file, &data_hash, NULL);
    }
    if (rc == -ENOMEM)
        return gguf_fail(err, rc, "does not fit in memory");
    if (rc < 0 || data_hash != journal->data_hash ||
        (journal->data_bytes > 0 && out->header->data_offset != out->padded.n_bytes))
        return gguf_fail(err, -EBADMSG, "does not match it");
    return 0;
}

static int inspect(struct gguf_source *file, int fd, struct gguf_recovery *out,
                   struct gguf_error *err)
{
    struct gguf_backing *backing = gguf_local_backing(file);
    struct gguf_marker start;
    struct gguf_error cause;
    if (gguf_io_read(fd, 0, start.bytes, sizeof start.bytes) < 0)
        return 0;
    bool is_marked = memcmp(start.bytes, MARKER_MAGIC, MARKER_OWNER) == 0;
    if (!is_marked && gguf_load_uint(start.bytes, 8, GGUF_LITTLE) != 0)
        return 0;
    uint64_t owner = is_marked ? gguf_load_uint(start.bytes + MARKER_OWNER, 8, GGUF_LITTLE)
                               : gguf_side_owner(fd);
    int rc = read_journal(backing, owner, out, &cause);
    if (!is_marked && (rc < 0 || !has_displaced_marker(fd, &out->journal)))
        return 0;
    if (rc >= 0)
        rc = rebuild(file, fd, out, &cause);
    if (rc >= 0)
        return 1;
    /* The edit may have been running, and have ended since. */
    if (gguf_backing_check(backing, err) < 0)
        return -EIO;
    return gguf_fail(err, rc,
                     "%s holds an interrupted edit, and its journal %s %s; put that file, from the "
                     "folder where the model was edited, beside it, or move the model back",
                     file->address, gguf_side_journal(owner).text, cause.message);
}

int gguf_recovery_read(struct gguf_source *file, struct gguf_recovery *out, struct gguf_error *err)
{
    struct gguf_backing *backing = gguf_local_backing(file);
    *out = (struct gguf_recovery){0};
    int fd = gguf_backing_acquire(backing, err);
    if (fd < 0)
        return fd;
    int rc = inspect(file, fd, out, err);
    gguf_backing_release(backing);
    return rc;
}

void gguf_recovery_clear(struct gguf_recovery *recovery)
{
    gguf_buf_free(&recovery->record);
    gguf_buf_free(&recovery->padded);
    gguf_header_unref(recovery->header);
    *recovery = (struct gguf_recovery){0};
}
