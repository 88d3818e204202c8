/* Two questions go to the hub: which commit a revision is now, and which files that commit has.
 * Both answers are noted in the cache. The second never changes, and so is asked once. */
#include <fcntl.h>
#include <fts.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "gguf/base/io.h"
#include "gguf/remote/hub.h"
#include "gguf/text/json_lookup.h"

/* For the answer about a revision, and for all pages of a listing together. */
#define MAX_ANSWER_BYTES ((size_t)64 << 20)
#define MAX_PAGES 2000
#define MAX_REF_BYTES 256

static struct gguf_cache_key note_key(const struct gguf_remote *remote, const char *what,
                                      const char *revision)
{
    return gguf_cache_key("%s\n%s\n%s\n%s", what, remote->endpoint.bytes,
                          remote->repository.name.bytes, revision);
}

static int ask(struct gguf_remote *remote, const struct gguf_buf *url, bool is_optional,
               struct gguf_buf *answer, struct gguf_buf *next, struct gguf_error *err)
{
    struct gguf_request request = {.transfer.err = err,
                                   .http = &remote->http,
                                   .url = url->bytes,
                                   .name = remote->address.bytes,
                                   .timeout_variable = "HF_HUB_ETAG_TIMEOUT",
                                   .is_optional = is_optional};
    return url->failed ? gguf_fail_memory(err)
                       : gguf_http_get_text(request, MAX_ANSWER_BYTES, answer, next);
}

static bool set_commit(struct gguf_repository *repository, struct gguf_str commit)
{
    bool is_valid = gguf_is_hex(commit, GGUF_COMMIT_DIGITS);
    if (is_valid)
        memcpy(repository->commit, commit.bytes, commit.n_bytes);
    return is_valid;
}

static int ask_commit(struct gguf_remote *remote, const char *revision, bool is_optional,
                      struct gguf_error *err)
{
    struct gguf_repository *repository = &remote->repository;
    struct gguf_buf url = {0}, answer = {0}, commit = {0}, date = {0};
    gguf_buf_printf(&url, "%s/api/models/%s/revision/", remote->endpoint.bytes,
                    repository->name.bytes);
    gguf_url_put_encoded(&url, gguf_str_of(revision), "");
    int rc = ask(remote, &url, is_optional, &answer, NULL, err);
    struct gguf_str json = gguf_buf_str(&answer);
    if (rc == 0 && gguf_json_validate(&json, false, err) == 0) {
        gguf_json_put_member(&commit, json, "sha");
        gguf_json_put_member(&date, json, "lastModified");
    }
    if (rc == 0 && !set_commit(repository, gguf_buf_str(&commit)))
        rc = gguf_fail(err, -EPROTO,
                       "the hub's answer about %s names no commit; check HF_ENDPOINT, and whether "
                       "the network asks you to log in",
                       remote->address.bytes);
    struct tm parts = {0};
    if (rc == 0 && strptime(gguf_buf_str(&date).bytes, "%Y-%m-%dT%H:%M:%S", &parts) &&
        parts.tm_year >= 70 && timegm(&parts) < time(NULL))
        repository->time = timegm(&parts) * GGUF_NANOSECONDS;
    gguf_buf_free(&url);
    gguf_buf_free(&answer);
    gguf_buf_free(&commit);
    gguf_buf_free(&date);
    return rc;
}

static int add_page(struct gguf_remote *remote, struct gguf_str page, struct gguf_error *err)
{
    int rc = gguf_listing_add_page(&remote->repository.listing, page, err);
    return rc < 0 ? gguf_fail(err, rc, "%s %s", remote->address.bytes, err->message) : 0;
}

/* The note has the pages as they came, each ended by a NUL. */
static int ask_listing(struct gguf_remote *remote, struct gguf_error *err)
{
    const struct gguf_repository *repository = &remote->repository;
    struct gguf_buf url = {0}, next = {0}, page = {0}, pages = {0};
    gguf_buf_printf(&url, "%s/api/models/%s/tree/%s?recursive=true", remote->endpoint.bytes,
                    repository->name.bytes, repository->commit);
    int rc = gguf_buf_check(&url, err);
    for (int n_pages = 0; rc == 0 && url.n_bytes > 0; n_pages++) {
        if (n_pages == MAX_PAGES || pages.n_bytes > MAX_ANSWER_BYTES)
            rc = gguf_fail(err, -EFBIG,
                           "the list of the files of %s passes the limit of %d pages or 64 MiB; "
                           "download the model and open that",
                           remote->address.bytes, MAX_PAGES);
        else if ((rc = ask(remote, &url, false, &page, &next, err)) == 0)
            rc = add_page(remote, gguf_buf_str(&page), err);
        gguf_buf_append(&pages, gguf_buf_str(&page).bytes, page.n_bytes + 1);
        GGUF_SWAP(url, next);
    }
    if (rc == 0 && !pages.failed)
        gguf_cache_put_note(&remote->cache, note_key(remote, "files", repository->commit),
                            gguf_buf_str(&pages));
    gguf_buf_free(&url);
    gguf_buf_free(&next);
    gguf_buf_free(&page);
    gguf_buf_free(&pages);
    return rc;
}

static bool recall_listing(struct gguf_remote *remote)
{
    struct gguf_buf pages = {0};
    struct gguf_error ignored;
    bool is_there = gguf_cache_get_note(
        &remote->cache, note_key(remote, "files", remote->repository.commit), &pages);
    for (size_t at = 0; is_there && at < pages.n_bytes; at += strlen(pages.bytes + at) + 1)
        is_there = add_page(remote, gguf_str_of(pages.bytes + at), &ignored) == 0;
    gguf_buf_free(&pages);
    if (!is_there)
        gguf_listing_free(&remote->repository.listing);
    return is_there;
}

/* The note is the commit, a blank and its time. */
static bool recall(struct gguf_remote *remote, const char *revision)
{
    struct gguf_buf note = {0};
    bool is_there =
        gguf_cache_get_note(&remote->cache, note_key(remote, "commit", revision), &note) &&
        note.n_bytes > GGUF_COMMIT_DIGITS &&
        set_commit(&remote->repository, (struct gguf_str){note.bytes, GGUF_COMMIT_DIGITS});
    if (is_there)
        remote->repository.time = strtoll(note.bytes + GGUF_COMMIT_DIGITS, NULL, 10);
    gguf_buf_free(&note);
    return is_there && recall_listing(remote);
}

static void note_commit(struct gguf_remote *remote, const char *revision)
{
    struct gguf_buf note = {0};
    gguf_buf_printf(&note, "%s %" PRId64, remote->repository.commit, remote->repository.time);
    gguf_cache_put_note(&remote->cache, note_key(remote, "commit", revision), gguf_buf_str(&note));
    gguf_buf_free(&note);
}

/* Each file of a snapshot is a link to a blob that is named by its digest. */
static void list_snapshot(struct gguf_repository *repository, char *path)
{
    FTS *walk = fts_open((char *[]){path, NULL}, FTS_LOGICAL | FTS_NOCHDIR, NULL);
    for (FTSENT *entry; walk && (entry = fts_read(walk));) {
        char blob[PATH_MAX] = "";
        if (entry->fts_info != FTS_F || entry->fts_level == 0)
            continue;
        (void)!readlink(entry->fts_path, blob, sizeof blob - 1);
        gguf_listing_add(&repository->listing, gguf_str_of(entry->fts_path + strlen(path) + 1),
                         entry->fts_statp->st_size, gguf_str_of(basename(blob)), NULL);
        repository->time = entry->fts_statp->st_mtime * GGUF_NANOSECONDS;
    }
    if (walk)
        fts_close(walk);
}

static bool find_snapshot(struct gguf_repository *repository, const char *revision)
{
    struct gguf_buf path = {0}, ref = {0};
    gguf_buf_printf(&path, "%s/refs/%s", repository->local_path.bytes, revision);
    if (gguf_io_read_file(AT_FDCWD, gguf_buf_str(&path).bytes, MAX_REF_BYTES, &ref) < 0)
        gguf_buf_puts(&ref, revision);
    bool has_commit = set_commit(repository, gguf_str_trim(gguf_buf_str(&ref)));
    gguf_buf_free(&path);
    gguf_buf_printf(&path, "%s/snapshots/%s", repository->local_path.bytes, repository->commit);
    if (has_commit && !path.failed)
        list_snapshot(repository, path.bytes);
    gguf_buf_free(&path);
    gguf_buf_free(&ref);
    return repository->is_snapshot = gguf_listing_count(&repository->listing) > 0;
}

static int find_files(struct gguf_remote *remote, const char *revision, struct gguf_error *err)
{
    struct gguf_repository *repository = &remote->repository;
    bool is_noted = recall(remote, revision);
    if (is_noted && strcmp(revision, repository->commit) == 0)
        return 0;
    bool is_known = is_noted || find_snapshot(repository, revision);
    if (gguf_hub_is_offline())
        return is_known ? 0
                        : gguf_fail(err, -ENOENT,
                                    "%s is in no cache, and HF_HUB_OFFLINE is set; unset that, and "
                                    "run ggufs pull on it",
                                    remote->address.bytes);
    struct gguf_repository known = *repository;
    int rc = ask_commit(remote, revision, is_known, err);
    if (rc == GGUF_UNREACHABLE && is_known) {
        gguf_remote_notice(remote->options, "%s; going on with the cached revision %s",
                           err->message, repository->commit);
        return 0;
    }
    if (rc == 0 && !(is_noted && strcmp(known.commit, repository->commit) == 0)) {
        gguf_listing_free(&repository->listing);
        repository->is_snapshot = false;
        rc = recall_listing(remote) ? 0 : ask_listing(remote, err);
    }
    if (rc == 0) {
        note_commit(remote, revision);
        note_commit(remote, repository->commit);
    }
    return rc;
}

int gguf_repository_open(struct gguf_remote *remote, const char *name, const char *revision,
                         struct gguf_error *err)
{
    struct gguf_repository *repository = &remote->repository;
    gguf_buf_puts(&repository->name, name);
    gguf_hub_put_local_path(&repository->local_path, name);
    if (repository->name.failed || repository->local_path.failed)
        return gguf_fail_memory(err);
    int rc = find_files(remote, revision[0] ? revision : "main", err);
    gguf_listing_sort(&repository->listing);
    return rc;
}
