/* Reading every file of a remote model from end to end, which fills the cache and gives its digest.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <nettle/base16.h>
#include <nettle/nettle-meta.h>
#include <nettle/sha1.h>
#include <nettle/sha2.h>

#include "gguf/base/io.h"
#include "gguf/base/record.h"
#include "gguf/base/waiting.h"
#include "gguf/remote/state.h"

#define STEP_BYTES ((size_t)4 << 20)

struct pull {
    struct gguf_remote *remote;
    const struct gguf_snapshot *snapshot; /* NULL if there is no copy */
    int fd;
    char *buffer;
    uint64_t n_done, n_total;
    struct gguf_error *err;
};

struct hasher {
    const struct nettle_hash *kind;
    union {
        struct sha1_ctx sha1;
        struct sha256_ctx sha256;
    } state;
};

/* The hub gives small files the id that git does. */
static void start_hash(struct hasher *hasher, const struct gguf_remote_file *file)
{
    bool is_git = strlen(file->fetched.target.digest) == 2 * SHA1_DIGEST_SIZE;
    hasher->kind = is_git ? &nettle_sha1 : &nettle_sha256;
    hasher->kind->init(&hasher->state);
    char start[32];
    int n_bytes = snprintf(start, sizeof start, "blob %" PRIu64, file->source.n_bytes);
    hasher->kind->update(&hasher->state, is_git ? n_bytes + 1 : 0, (uint8_t *)start);
}

static int check_hash(struct hasher *hasher, const struct gguf_remote_file *file,
                      struct gguf_error *err)
{
    uint8_t digest[SHA256_DIGEST_SIZE];
    char text[GGUF_DIGEST_DIGITS + 1] = "";
    hasher->kind->digest(&hasher->state, hasher->kind->digest_size, digest);
    base16_encode_update(text, hasher->kind->digest_size, digest);
    if (strcmp(text, file->fetched.target.digest) == 0)
        return 0;
    gguf_fetcher_settle(file->remote->fetcher);
    gguf_cached_drop(&file->fetched.cached);
    return gguf_fail(err, -EILSEQ, "%s has the %s %s, but its publisher gives %s; %s%s",
                     file->source.address, hasher->kind == &nettle_sha1 ? "git id" : "SHA-256",
                     text, file->fetched.target.digest,
                     file->local ? "download it again, after removing "
                                 : "what was fetched of it is dropped, so pull it again",
                     file->local ? file->local->canonical : "");
}

/* Where the copy has the bytes of this file. */
static int find_copied(const struct pull *pull, const struct gguf_source *source,
                       struct gguf_runs *runs)
{
    int rc = 0;
    for (size_t i = 0; rc == 0 && pull->snapshot && i < pull->snapshot->n_tensors; i++) {
        const struct gguf_tensor *tensor = &pull->snapshot->tensors[i];
        struct gguf_run run = {source->placement.offset + tensor->offset, tensor->n_bytes,
                               tensor->whole_offset};
        if (tensor->source == source)
            rc = gguf_runs_put(runs, run, pull->err);
    }
    return rc;
}

/* The header and the padding. Unannounced, they would be taken for a read of all between them. */
static void expect_gaps(struct gguf_source *source, const struct gguf_runs *copied)
{
    for (uint64_t offset = 0; copied->count > 0 && offset < source->n_bytes;) {
        struct gguf_run run = gguf_runs_at(copied, offset, source->n_bytes);
        if (run.position == GGUF_GAP)
            gguf_source_expect_absolute(source, offset, run.n_bytes);
        offset += run.n_bytes;
    }
}

static int read_run(struct pull *pull, struct gguf_source *source, struct gguf_run run)
{
    const struct gguf_remote_options *options = pull->remote->options;
    if (gguf_http_is_stopping(&pull->remote->http) || gguf_caller_has_given_up())
        return gguf_fail_interrupted(pull->err, source->address);
    options->on_progress(options->context, pull->n_done, pull->n_total);
    pull->n_done += run.n_bytes;
    if (run.position == GGUF_GAP)
        return gguf_source_read_absolute(source, run.offset, pull->buffer, run.n_bytes, pull->err);
    return gguf_io_read(pull->fd, run.position, pull->buffer, run.n_bytes) < 0
               ? gguf_fail_errno(pull->err, "cannot read the copy of %s", source->address)
               : 0;
}

static int pull_file(struct pull *pull, struct gguf_remote_file *file)
{
    struct gguf_source *source = &file->source;
    bool has_digest = file->fetched.target.digest[0];
    if (!has_digest && pull->snapshot)
        return 0;
    struct gguf_runs copied = {0};
    struct hasher hasher;
    start_hash(&hasher, file);
    int rc = find_copied(pull, source, &copied);
    expect_gaps(source, &copied);
    for (uint64_t offset = 0; rc == 0 && offset < source->n_bytes;) {
        struct gguf_run run =
            gguf_runs_at(&copied, offset, GGUF_MIN(offset + STEP_BYTES, source->n_bytes));
        if ((rc = read_run(pull, source, run)) == 0 && has_digest)
            hasher.kind->update(&hasher.state, run.n_bytes, (uint8_t *)pull->buffer);
        offset += run.n_bytes;
    }
    gguf_runs_free(&copied);
    return rc < 0 || !has_digest ? rc : check_hash(&hasher, file, pull->err);
}

int gguf_remote_verify(struct gguf_remote *remote, const struct gguf_snapshot *snapshot, int fd,
                       struct gguf_error *err)
{
    struct gguf_remote_status status;
    gguf_remote_status(remote, &status);
    struct pull pull = {remote, snapshot, fd, malloc(STEP_BYTES), 0, status.n_bytes, err};
    int rc = pull.buffer ? 0 : gguf_fail_memory(err);
    bool lacks_digest = false;
    for (struct gguf_remote_file *file = STAILQ_FIRST(&remote->files); rc == 0 && file;
         file = STAILQ_NEXT(file, among_files)) {
        rc = pull_file(&pull, file);
        lacks_digest |= !file->fetched.target.digest[0];
    }
    free(pull.buffer);
    remote->options->on_progress(remote->options->context, pull.n_total, pull.n_total);
    if (rc == 0 && lacks_digest)
        gguf_remote_notice(remote->options,
                           "%s is pulled, but comes with no SHA-256 to check it by",
                           remote->address.bytes);
    return rc;
}

uint64_t gguf_remote_identity(const struct gguf_remote *remote)
{
    uint64_t sum = 0; /* since the files are opened in no set order */
    for (const struct gguf_remote_file *file = STAILQ_FIRST(&remote->files); file;
         file = STAILQ_NEXT(file, among_files)) {
        const struct gguf_fetched *fetched = &file->fetched;
        if (!fetched->cached.cache)
            return 0;
        sum += gguf_hash(gguf_str_of(fetched->cached.key.text), 0) +
               gguf_hash(gguf_str_of(fetched->target.digest), 0);
    }
    return sum;
}

static int fail_full(const struct gguf_remote *remote, uint64_t n_bytes, struct gguf_error *err)
{
    return gguf_fail(err, -ENOSPC,
                     "the cache cannot keep the %.1f MB of %s; pull it into a FILE, or give the "
                     "cache a disk with room and a cache_size of at least %.0fM",
                     n_bytes / 1e6, remote->address.bytes, n_bytes / 0.85e6 + 1);
}

int gguf_remote_pull(struct gguf_remote *remote, struct gguf_error *err)
{
    uint64_t n_needed = 0;
    bool is_kept = true;
    for (const struct gguf_remote_file *file = STAILQ_FIRST(&remote->files); file;
         file = STAILQ_NEXT(file, among_files)) {
        n_needed += file->local ? 0 : file->source.n_bytes;
        is_kept &= file->local || gguf_cached_is_kept(&file->fetched.cached);
    }
    if (!is_kept)
        return gguf_fail(err, -EINVAL, "nothing of %s is cached, so pull it into a FILE",
                         remote->address.bytes);
    if (n_needed > gguf_cache_capacity(&remote->cache))
        return fail_full(remote, n_needed, err);
    gguf_fetcher_settle(remote->fetcher);
    int rc = gguf_remote_verify(remote, NULL, -1, err);
    gguf_fetcher_settle(remote->fetcher);
    struct gguf_remote_status status;
    gguf_remote_status(remote, &status);
    return rc == 0 && status.n_fetched < status.n_bytes ? fail_full(remote, n_needed, err) : rc;
}
