/* Finding, writing and dropping the files of the history. */
#include "gguf/store/history.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gguf/base/io.h"
#include "gguf/base/record.h"

#define HASH_LENGTH 17 /* with the hyphen behind it */
#define DO_WITHOUT "mount with -o no_history to edit without undo"

struct name {
    char text[64];
};

static struct name name_of(struct gguf_model_id model, struct gguf_str path)
{
    struct name name;
    snprintf(name.text, sizeof name.text, "%016" PRIx64 "-%016" PRIx64 "-%016" PRIx64,
             model.headers, model.data, gguf_hash(path, 0));
    return name;
}

static int fail_folder(const struct gguf_history *history, struct gguf_error *err)
{
    int code = gguf_errno_code();
    return gguf_fail(err, code,
                     "cannot keep the history in %s: %s; set XDG_STATE_HOME to a folder that you "
                     "can write, or " DO_WITHOUT,
                     history->path.bytes, strerror(-code));
}

static int fail_file(const struct gguf_history *history, const char *name, int code,
                     struct gguf_error *err)
{
    return gguf_fail(err, code, "the history %s/%s %s; remove that file, or " DO_WITHOUT,
                     history->path.bytes, name, err ? err->message : "");
}

int gguf_history_fail(const struct gguf_history *history, const struct gguf_ledger *ledger,
                      int code, struct gguf_error *err)
{
    return fail_file(history, name_of(ledger->model, ledger->path).text, code, err);
}

int gguf_history_open(struct gguf_history *history, bool create, struct gguf_error *err)
{
    const char *state = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
    *history = (struct gguf_history){.folder = -1};
    if (state && state[0] == '/')
        gguf_buf_printf(&history->path, "%s/ggufs", state);
    else if (home && home[0] == '/')
        gguf_buf_printf(&history->path, "%s/.local/state/ggufs", home);
    else
        return gguf_fail(err, -EINVAL,
                         "the history has no place, since neither XDG_STATE_HOME nor HOME is an "
                         "absolute path; set one, or " DO_WITHOUT);
    if (history->path.failed)
        return gguf_fail_memory(err);
    history->folder = create ? gguf_io_make_folder(history->path.bytes)
                             : open(history->path.bytes, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (create && (history->folder < 0 || faccessat(history->folder, ".", W_OK, AT_EACCESS) < 0))
        return fail_folder(history, err);
    return 0;
}

void gguf_history_close(struct gguf_history *history)
{
    if (history->folder >= 0)
        close(history->folder);
    gguf_buf_free(&history->path);
    history->folder = -1;
}

static int read_ledger(const struct gguf_history *history, const char *name,
                       struct gguf_ledger *out, struct gguf_error *err)
{
    int rc = gguf_io_read_file(history->folder, name, GGUF_RECORD_MAX_BYTES, &out->record) < 0
                 ? gguf_fail_errno(err, "cannot be read")
                 : gguf_ledger_parse(out, GGUF_HISTORY_MAGIC, err);
    if (rc >= 0 && strcmp(name, name_of(out->model, out->path).text) != 0)
        rc = gguf_fail_damaged(err);
    if (rc < 0)
        gguf_ledger_clear(out);
    return rc < 0 ? fail_file(history, name, rc, err) : 0;
}

static const char *next_with_prefix(DIR *listing, const struct name *prefix, size_t n_hashes)
{
    for (struct dirent *entry; (entry = readdir(listing));)
        if (strncmp(entry->d_name, prefix->text, n_hashes * HASH_LENGTH) == 0)
            return entry->d_name;
    return NULL;
}

/* Only an edited model inherits: a pristine one may be any fresh copy. */
static bool has_moved(const struct gguf_ledger *ledger)
{
    char *path = strndup(ledger->path.bytes, ledger->path.n_bytes);
    bool is_gone = path && ledger->bases.count > 0 && access(path, F_OK) < 0 && errno == ENOENT;
    free(path);
    return is_gone;
}

static int search(const struct gguf_history *history, DIR *listing,
                  const struct gguf_snapshot *snapshot, struct gguf_str path,
                  struct gguf_ledger *out, struct gguf_error *err)
{
    struct gguf_model_id model = {gguf_hash_headers(snapshot->shards, snapshot->n_shards), 0};
    struct name name = name_of(model, path);
    if (!next_with_prefix(listing, &name, 1))
        return 0;
    int rc = gguf_hash_data(snapshot->shards, snapshot->n_shards, &model.data, err);
    if (rc < 0)
        return rc;
    name = name_of(model, path);
    rc = read_ledger(history, name.text, out, err);
    if (rc != -ENOENT)
        return rc;
    rewinddir(listing);
    for (const char *other; (other = next_with_prefix(listing, &name, 2));) {
        if (read_ledger(history, other, out, NULL) >= 0 && has_moved(out))
            break;
        gguf_ledger_clear(out);
    }
    return 0;
}

int gguf_history_find(const struct gguf_history *history, const struct gguf_snapshot *snapshot,
                      const char *path, struct gguf_ledger *out, struct gguf_error *err)
{
    *out = (struct gguf_ledger){0};
    if (history->folder < 0)
        return 0;
    DIR *listing = opendir(history->path.bytes);
    if (!listing)
        return fail_folder(history, err);
    int rc = search(history, listing, snapshot, gguf_str_of(path), out, err);
    closedir(listing);
    return rc;
}

int gguf_history_write(const struct gguf_history *history, const struct gguf_ledger *ledger,
                       struct gguf_error *err)
{
    struct name draft, name = name_of(ledger->model, ledger->path);
    snprintf(draft.text, sizeof draft.text, "draft-%016" PRIx64, gguf_hash(ledger->path, 0));
    if (gguf_io_write_file(history->folder, draft.text, S_IRUSR | S_IWUSR,
                           gguf_buf_str(&ledger->record)) == 0 &&
        gguf_io.rename(history->folder, draft.text, name.text) == 0 &&
        gguf_io_sync_folder(history->folder) == 0)
        return 0;
    gguf_io_discard(history->folder, draft.text);
    return fail_folder(history, err);
}

void gguf_history_drop(const struct gguf_history *history, const struct gguf_ledger *ledger,
                       const struct gguf_ledger *kept)
{
    struct name name = name_of(ledger->model, ledger->path);
    if (ledger->record.n_bytes > 0 &&
        !(kept && strcmp(name.text, name_of(kept->model, kept->path).text) == 0))
        gguf_io_discard(history->folder, name.text);
}
