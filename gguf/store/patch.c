/* The ways that change a file itself, under a journal: in place and shift; and recovery. */
#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <unistd.h>

#include "gguf/base/io.h"
#include "gguf/base/record.h"
#include "gguf/source/local.h"
#include "gguf/store/commit.h"
#include "gguf/store/journal.h"

/* For the file system's own records, beyond the bytes that we write. */
#define SPACE_MARGIN ((uint64_t)1 << 16)
#define IN_USE "another program has the file open"

static int make_writable(struct gguf_commit *commit, struct gguf_error *err)
{
    struct gguf_placement placement = commit->file->placement;
    gguf_source_pause(commit->file);
    int rc = gguf_backing_make_writable(commit->backing, err);
    gguf_source_resume(commit->file, placement);
    /* On overlayfs that may have made it another inode. */
    commit->owner = gguf_side_owner(commit->fd);
    return rc;
}

/* Complete the journal, which is to keep old bytes [from, to), and make it durable. */
static int write_journal(struct gguf_commit *commit, struct gguf_journal *journal, uint64_t from,
                         uint64_t to, struct gguf_error *err)
{
    struct gguf_str old = gguf_buf_str(&commit->old_bytes);
    journal->owner = commit->owner;
    journal->nonce = gguf_random();
    journal->data_bytes = commit->file->data_bytes;
    journal->old_bytes = old.n_bytes;
    journal->old_hash = gguf_hash(old, 0);
    journal->old_opening = (struct gguf_str){old.bytes, GGUF_MARKER_BYTES};
    journal->patch_offset = from;
    journal->patch = (struct gguf_str){old.bytes + from, to - from};

    struct gguf_buf record = {0};
    struct gguf_side_name name = gguf_side_journal(commit->owner);
    mode_t mode = S_IRUSR | S_IWUSR | (commit->status.st_mode & S_IROTH ? S_IRGRP | S_IROTH : 0);
    int rc = gguf_journal_hash_data(commit->file, &journal->data_hash, err);
    if (rc >= 0)
        rc = gguf_journal_encode(journal, &record, err);
    /* Twice, since the file too may need new blocks, and a full disk must not stop it midway. */
    if (rc >= 0)
        rc = gguf_commit_check_space(commit->backing, 2 * record.n_bytes + SPACE_MARGIN, err);
    if (rc >= 0 &&
        (gguf_io_write_file(commit->folder, name.text, mode, gguf_buf_str(&record)) < 0 ||
         gguf_io_sync_folder(commit->folder) < 0))
        rc = gguf_commit_fail(commit, "a journal beside ", err);
    if (rc >= 0)
        rc = gguf_backing_check_name(commit->backing, err);
    if (rc < 0)
        gguf_io_discard(commit->folder, name.text);
    else
        gguf_backing_begin_change(commit->backing);
    gguf_buf_free(&record);
    return rc;
}

static void end_journal(struct gguf_commit *commit)
{
    gguf_backing_end_change(commit->backing);
    if (!commit->is_uncertain)
        gguf_io_discard(commit->folder, gguf_side_journal(commit->owner).text);
}

/* After a failure that left the data where it was. */
static void roll_back(struct gguf_commit *commit, const struct gguf_journal *journal)
{
    commit->is_uncertain =
        gguf_journal_settle(journal, commit->fd, gguf_buf_str(&commit->old_bytes),
                            journal->patch_offset,
                            journal->patch_offset + journal->patch.n_bytes) < 0;
}

int gguf_commit_in_place(struct gguf_commit *commit, struct gguf_str padded, struct gguf_error *err)
{
    const char *old = commit->old_bytes.bytes;
    uint64_t from = GGUF_MARKER_BYTES, to = padded.n_bytes;
    while (from < to && old[from] == padded.bytes[from])
        from++;
    while (from < to && old[to - 1] == padded.bytes[to - 1])
        to--;
    struct gguf_journal journal = {0};
    int rc = make_writable(commit, err);
    if (rc >= 0)
        rc = write_journal(commit, &journal, from, to, err);
    if (rc < 0)
        return rc;
    if (gguf_journal_settle(&journal, commit->fd, padded, from, to) < 0) {
        rc = gguf_commit_fail(commit, "", err);
        roll_back(commit, &journal);
    }
    end_journal(commit);
    return rc;
}

/* A lease is refused while anyone else has the file open or mapped, and makes later comers wait.
 * Their notice to us is a signal that does nothing by default. */
static int take_lease(struct gguf_commit *commit)
{
    int fd = commit->fd;
    gguf_source_pause(commit->file);
    int rc = fcntl(fd, F_SETSIG, SIGURG) < 0 || fcntl(fd, F_SETLEASE, F_WRLCK) < 0 ? -errno : 0;
    commit->file->is_leased = rc == 0;
    gguf_source_resume(commit->file, commit->file->placement);
    return rc;
}

static void end_lease(struct gguf_commit *commit)
{
    fcntl(commit->fd, F_SETLEASE, F_UNLCK);
    commit->file->is_leased = false;
}

const char *gguf_commit_shift_obstacle(struct gguf_commit *commit)
{
    if (commit->status.st_nlink > 1)
        return "the file has other hard links, which must not change";
    /* By name and not by trial: overlayfs grants the lease while the file is mapped. */
    if (commit->file_system != EXT4_SUPER_MAGIC && commit->file_system != XFS_SUPER_MAGIC)
        return "this file system can neither share nor shift blocks";
    if (lseek(commit->fd, 0, SEEK_HOLE) != commit->status.st_size)
        return "the file has holes";
    int rc = take_lease(commit);
    if (rc < 0)
        return rc == -EAGAIN   ? IN_USE
               : rc == -EACCES ? "the file belongs to another user"
                               : "this system does not tell who has the file open";
    end_lease(commit);
    return NULL;
}

/* The shift failed, perhaps halfway. Returns where the data is now. */
static struct gguf_placement abandon_shift(struct gguf_commit *commit,
                                           const struct gguf_journal *journal)
{
    struct gguf_outcome outcome;
    commit->is_uncertain = true;
    /* If nothing is known, let reads fail. */
    if (gguf_journal_judge(journal, commit->fd, &outcome) < 0)
        return (struct gguf_placement){.offset = GGUF_MAX_EXTENT};
    if (!outcome.is_new && gguf_io.truncate(commit->fd, commit->status.st_size) == 0)
        roll_back(commit, journal);
    return outcome.placement;
}

/* The new blocks are claimed at once, while a full disk or quota can still be backed out of. */
static int insert_blocks(int fd, uint64_t offset, uint64_t n_bytes)
{
    if (gguf_io.fallocate(fd, FALLOC_FL_INSERT_RANGE, offset, n_bytes) < 0)
        return -1;
    if (gguf_io.fallocate(fd, 0, offset, n_bytes) == 0)
        return 0;
    int saved_errno = errno;
    gguf_io.fallocate(fd, FALLOC_FL_COLLAPSE_RANGE, offset, n_bytes);
    errno = saved_errno;
    return -1;
}

static int move_data(struct gguf_commit *commit, const struct gguf_journal *journal, bool grows,
                     uint64_t distance, struct gguf_error *err)
{
    struct gguf_marker marker = gguf_journal_marker(journal);
    struct gguf_str mark = {marker.bytes, sizeof marker.bytes};
    int fd = commit->fd, rc = 0;
    if (gguf_io_write(fd, 0, mark) < 0 || gguf_io.sync(fd) < 0 ||
        (journal->patch.n_bytes > 0 &&
         (gguf_io_write(fd, journal->patch_offset, mark) < 0 || gguf_io.sync(fd) < 0))) {
        rc = gguf_commit_fail(commit, "", err);
        roll_back(commit, journal);
        return rc;
    }
    struct gguf_placement placement = {.offset = journal->new_header.n_bytes};
    gguf_source_pause(commit->file);
    uint64_t offset = journal->shift_offset;
    if ((grows ? insert_blocks(fd, offset, distance)
               : gguf_io.fallocate(fd, FALLOC_FL_COLLAPSE_RANGE, offset, distance)) < 0) {
        rc = gguf_commit_fail(commit, "", err);
        placement = abandon_shift(commit, journal);
    }
    gguf_source_resume(commit->file, placement);
    return rc;
}

static int shift_leased(struct gguf_commit *commit, struct gguf_str padded, struct gguf_error *err)
{
    uint64_t old_bytes = commit->old_bytes.n_bytes, low = GGUF_MIN(old_bytes, padded.n_bytes);
    uint64_t distance = GGUF_MAX(old_bytes, padded.n_bytes) - low;
    bool grows = padded.n_bytes > old_bytes;
    /* Behind the first block, so that the marker stays at byte 0. If the first block has to go,
     * a second marker waits in the one that will take its place. */
    struct gguf_journal journal = {
        .shift_offset = low >= commit->block_bytes ? commit->block_bytes : 0, .new_header = padded};
    uint64_t second_marker = !grows && journal.shift_offset == 0 ? distance : 0;
    int rc = write_journal(commit, &journal, second_marker,
                           second_marker ? second_marker + GGUF_MARKER_BYTES : 0, err);
    if (rc < 0)
        return rc;
    rc = move_data(commit, &journal, grows, distance, err);
    if (rc >= 0 &&
        gguf_journal_settle(&journal, commit->fd, padded, GGUF_MARKER_BYTES, padded.n_bytes) < 0) {
        rc = gguf_commit_fail(commit, "", err);
        commit->is_uncertain = true;
    }
    end_journal(commit);
    return rc;
}

int gguf_commit_shift(struct gguf_commit *commit, struct gguf_str padded, struct gguf_error *err)
{
    int rc = make_writable(commit, err);
    if (rc < 0)
        return rc;
    if (take_lease(commit) < 0) {
        commit->progress.reason = IN_USE;
        return 1;
    }
    rc = shift_leased(commit, padded, err);
    end_lease(commit);
    /* ext3 calls itself ext4, and with bigalloc the unit is larger than a block. */
    if ((rc == -EOPNOTSUPP || rc == -EINVAL) && !commit->is_uncertain) {
        commit->progress.reason = "the file system refused to shift its blocks";
        return 1;
    }
    return rc;
}

static int finish_within(struct gguf_commit *commit, const struct gguf_recovery *recovery,
                         struct gguf_error *err)
{
    struct gguf_str padded = gguf_buf_str(&recovery->padded);
    off_t file_bytes = padded.n_bytes + recovery->journal.data_bytes;
    int rc = make_writable(commit, err);
    if (rc < 0)
        return rc;
    gguf_backing_begin_change(commit->backing);
    if ((commit->status.st_size != file_bytes && gguf_io.truncate(commit->fd, file_bytes) < 0) ||
        gguf_journal_settle(&recovery->journal, commit->fd, padded, GGUF_MARKER_BYTES,
                            padded.n_bytes) < 0)
        rc = gguf_commit_fail(commit, "", err);
    gguf_backing_end_change(commit->backing);
    return rc;
}

int gguf_commit_recover(struct gguf_source *file, struct gguf_error *err)
{
    struct gguf_commit commit;
    struct gguf_recovery recovery = {0};
    int rc = gguf_commit_begin(&commit, file, err);
    if (rc >= 0)
        rc = gguf_recovery_read(file, &recovery, err);
    if (rc > 0) {
        rc = recovery.outcome.needs_copy
                 ? gguf_commit_rewrite(&commit, gguf_buf_str(&recovery.padded), err)
                 : finish_within(&commit, &recovery, err);
        /* A copy leaves the journal to the file that it was copied from. */
        if (rc >= 0)
            gguf_io_discard(commit.folder, gguf_side_journal(commit.owner).text);
    }
    gguf_recovery_clear(&recovery);
    gguf_commit_end(&commit);
    return rc;
}
