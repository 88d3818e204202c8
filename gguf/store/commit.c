/* Choosing the way of a commit, and sizing __SPARE for it. */
#include "gguf/store/commit.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "gguf/base/io.h"
#include "gguf/source/local.h"
#include "gguf/store/journal.h"

/* A copy is dear, so it leaves room for any chat template. */
#define REWRITE_SPARE ((uint64_t)1 << 16)
#define USUAL_BLOCK_BYTES 4096
#define MAX_BLOCK_BYTES (1 << 16)
#define MAX_STEP_BYTES ((uint64_t)1 << 24)

int gguf_commit_begin(struct gguf_commit *commit, struct gguf_source *file, struct gguf_error *err)
{
    struct gguf_backing *backing = gguf_local_backing(file);
    *commit = (struct gguf_commit){.file = file,
                                   .backing = backing,
                                   .path = gguf_backing_path(backing),
                                   .fd = -1,
                                   .folder = gguf_backing_folder(backing)};
    int rc = gguf_backing_check_name(backing, err);
    if (rc >= 0)
        rc = commit->fd = gguf_backing_acquire(backing, err);
    if (rc < 0)
        return rc;
    struct statfs system;
    if (fstat(commit->fd, &commit->status) < 0 || fstatfs(commit->fd, &system) < 0)
        return gguf_fail_errno(err, "cannot examine %s", commit->path);
    commit->owner = gguf_side_owner(commit->fd);
    commit->file_system = system.f_type;
    bool is_usable = system.f_bsize >= GGUF_MARKER_BYTES && system.f_bsize <= MAX_BLOCK_BYTES;
    commit->block_bytes = is_usable ? system.f_bsize : USUAL_BLOCK_BYTES;
    return 0;
}

void gguf_commit_end(struct gguf_commit *commit)
{
    if (commit->fd >= 0)
        gguf_backing_release(commit->backing);
    gguf_buf_free(&commit->old_bytes);
}

int gguf_commit_fail(const struct gguf_commit *commit, const char *what, struct gguf_error *err)
{
    int code = gguf_errno_code();
    bool is_full = code == -ENOSPC || code == -EDQUOT;
    return gguf_fail(err, code, "cannot write %s%s: %s; %s", what, commit->path, strerror(-code),
                     is_full ? "free some space" : "check its folder and its disk");
}

int gguf_commit_check_access(struct gguf_source *file, const char *remedy, struct gguf_error *err)
{
    struct gguf_backing *backing = gguf_local_backing(file);
    int folder = gguf_backing_folder(backing);
    bool may_write = faccessat(folder, gguf_backing_name(backing), W_OK, AT_EACCESS) == 0;
    if (may_write && faccessat(folder, ".", W_OK, AT_EACCESS) == 0)
        return 0;
    return gguf_fail(err, -EROFS, "%s%s cannot be written (%s); %s",
                     may_write ? "the folder of " : "", gguf_backing_path(backing), strerror(errno),
                     remedy);
}

int gguf_commit_check_space(struct gguf_backing *backing, uint64_t n_bytes, struct gguf_error *err)
{
    struct statfs system;
    /* Some file systems state no size. */
    if (fstatfs(gguf_backing_folder(backing), &system) < 0 || system.f_blocks == 0)
        return 0;
    uint64_t n_free = (geteuid() == 0 ? system.f_bfree : system.f_bavail) * system.f_frsize;
    if (n_free >= n_bytes)
        return 0;
    return gguf_fail(err, -ENOSPC,
                     "editing %s needs %" PRIu64 " bytes on its disk, which has %" PRIu64
                     " free; free some space, or keep the edits in an overlay=FILE on another disk",
                     gguf_backing_path(backing), n_bytes, n_free);
}

int gguf_commit_read_header(struct gguf_commit *commit, struct gguf_header *header,
                            struct gguf_padded_header *out, struct gguf_error *err)
{
    size_t n_bytes = commit->file->placement.offset, n_raw = header->raw.n_bytes;
    char *bytes = gguf_buf_grow(&commit->old_bytes, n_bytes);
    if (!bytes)
        return gguf_fail_memory(err);
    if (gguf_io_read(commit->fd, 0, bytes, n_bytes) < 0)
        return gguf_fail_errno(err, "cannot read %s", commit->path);
    /* A file's time is coarse, and can be set back. */
    if (memcmp(bytes, header->raw.bytes, n_raw) != 0)
        return gguf_fail(err, -ESTALE,
                         "%s was changed by another program while in use; mount it again",
                         commit->path);
    *out = (struct gguf_padded_header){.header = gguf_header_ref(header)};
    return gguf_padded_set_padding(out, (struct gguf_str){bytes + n_raw, n_bytes - n_raw}, err);
}

static enum gguf_way find_mover(struct gguf_commit *commit)
{
    if (commit->mover == GGUF_WAY_NONE && gguf_commit_can_clone(commit))
        commit->mover = GGUF_WAY_CLONE;
    if (commit->mover == GGUF_WAY_NONE) {
        commit->progress.reason = gguf_commit_shift_obstacle(commit);
        commit->mover = commit->progress.reason ? GGUF_WAY_REWRITE : GGUF_WAY_SHIFT;
    }
    return commit->mover;
}

/* The least distance that is both whole blocks and a multiple of the alignment. */
static uint64_t find_step(uint64_t block_bytes, uint64_t alignment)
{
    for (uint64_t step = alignment; step <= MAX_STEP_BYTES; step += alignment)
        if (step % block_bytes == 0)
            return step;
    return alignment;
}

int gguf_commit_fit(struct gguf_commit *commit, const struct gguf_header_fields *fields,
                    uint64_t spare, struct gguf_padded_header *out, struct gguf_error *err)
{
    uint64_t offset = commit->old_bytes.n_bytes, alignment = gguf_header_alignment(fields);
    uint64_t bare = gguf_padded_bare_size(fields), least = bare + GGUF_SPARE_OVERHEAD;
    bool has_spare = gguf_padded_has_spare(fields);
    bool fits_bare = gguf_round_up(bare, alignment) == offset;
    bool fits_spared = least <= offset && offset % alignment == 0;
    /* Without data there is nothing to keep in its place. */
    bool wants_spare = spare > 0 && commit->file->data_bytes > 0;
    if (fits_spared && (has_spare || (wants_spare && !fits_bare)))
        return gguf_padded_encode_spare(fields, offset, out, err);
    if (fits_bare || !wants_spare)
        return gguf_padded_encode_spare(fields, 0, out, err);
    if (find_mover(commit) == GGUF_WAY_REWRITE)
        spare = GGUF_MAX(spare, REWRITE_SPARE);
    offset += gguf_round_up(least + spare - offset, find_step(commit->block_bytes, alignment));
    return gguf_padded_encode_spare(fields, offset, out, err);
}

static enum gguf_way choose_way(struct gguf_commit *commit, uint64_t new_bytes)
{
    uint64_t old_bytes = commit->old_bytes.n_bytes;
    if (new_bytes == old_bytes && commit->status.st_nlink == 1)
        return GGUF_WAY_IN_PLACE;
    if (commit->file->data_bytes == 0)
        commit->progress.reason = "the file is only a header";
    else if (new_bytes % commit->block_bytes != old_bytes % commit->block_bytes)
        commit->progress.reason = "the data has to move by a part of a block";
    else
        return find_mover(commit);
    return GGUF_WAY_REWRITE;
}

int gguf_commit_write(struct gguf_commit *commit, const struct gguf_padded_header *padded,
                      struct gguf_error *err)
{
    static int (*const ways[])(struct gguf_commit *, struct gguf_str, struct gguf_error *) = {
        [GGUF_WAY_IN_PLACE] = gguf_commit_in_place,
        [GGUF_WAY_CLONE] = gguf_commit_clone,
        [GGUF_WAY_SHIFT] = gguf_commit_shift,
        [GGUF_WAY_REWRITE] = gguf_commit_rewrite,
    };
    struct gguf_buf bytes = {0};
    int rc = gguf_padded_put(padded, &bytes, err);
    if (rc >= 0) {
        commit->progress.way = choose_way(commit, bytes.n_bytes);
        rc = ways[commit->progress.way](commit, gguf_buf_str(&bytes), err);
    }
    if (rc > 0)
        rc = gguf_commit_rewrite(commit, gguf_buf_str(&bytes), err);
    gguf_buf_free(&bytes);
    return rc;
}

void gguf_commit_sweep(struct gguf_source *file)
{
    struct gguf_commit commit;
    if (gguf_commit_begin(&commit, file, NULL) >= 0) {
        gguf_io_discard(commit.folder, gguf_side_journal(commit.owner).text);
        gguf_io_discard(commit.folder, gguf_side_copy(commit.owner).text);
    }
    gguf_commit_end(&commit);
}
