/* Any overlay or history that opens can be read, undone, redone, applied, reverted and compacted.
 * The input is a byte of choices, the model with its length before it, and the ledger's entries. */
#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "gguf/source/load.h"
#include "gguf/store/ledger.h"
#include "gguf/store/record.h"
#include "gguf/store/store.h"
#include "gguf/view/export.h"
#include "tests/fuzz/scratch.h"

#define AS_HISTORY 1
#define SALVAGE 2
#define VERSION_2 4
#define MAX_VIEW_BYTES (1 << 18)
#define MAX_ALIGNMENT 4096

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t n_bytes);

/* Give the ledger the model's identity, and the name under which the store looks for it. */
static bool write_ledger(bool as_history, uint64_t version, struct gguf_str entries)
{
    struct gguf_snapshot *snapshot;
    struct gguf_load_options options = {.salvage = true};
    if (gguf_load(scratch_path("m").text, &options, &snapshot, NULL) < 0)
        return false;
    struct gguf_model_id model = {gguf_hash_headers(snapshot->shards, snapshot->n_shards), 0};
    gguf_hash_data(snapshot->shards, snapshot->n_shards, &model.data, NULL);
    bool is_quick = snapshot->whole.alignment <= MAX_ALIGNMENT;
    gguf_snapshot_unref(snapshot);

    char name[80], *path = realpath(scratch_path("m").text, NULL);
    snprintf(name, sizeof name, "ggufs/%016" PRIx64 "-%016" PRIx64 "-%016" PRIx64, model.headers,
             model.data, gguf_hash(gguf_str_of(path), 0));
    struct gguf_buf fields = {0};
    gguf_record_put_number(&fields, model.headers);
    gguf_record_put_number(&fields, model.data);
    gguf_record_put_string(&fields, gguf_str_of(path));
    gguf_buf_put(&fields, entries);
    mkdir(scratch_path("ggufs").text, S_IRWXU);
    scratch_write_record(as_history ? name : "o",
                         as_history ? GGUF_HISTORY_MAGIC : GGUF_OVERLAY_MAGIC, version,
                         gguf_buf_str(&fields));
    gguf_buf_free(&fields);
    free(path);
    return is_quick;
}

/* Returns a hash of the header. */
static uint64_t look(struct gguf_store *store)
{
    struct gguf_snapshot *snapshot = gguf_store_snapshot(store);
    struct gguf_view *view;
    if (gguf_export_model(snapshot, snapshot->order, &view, NULL) == 0) {
        struct gguf_buf all = {0};
        size_t n_bytes = GGUF_MIN(gguf_view_size(view), MAX_VIEW_BYTES);
        gguf_view_read(view, 0, gguf_buf_grow(&all, n_bytes), n_bytes, NULL);
        gguf_buf_free(&all);
        gguf_view_free(view);
    }
    uint64_t hash = gguf_hash(snapshot->shards[0].header->raw, 0);
    gguf_snapshot_unref(snapshot);
    return hash;
}

static int undo(struct gguf_store *store, struct gguf_error *err)
{
    return gguf_store_undo(store, 1, err);
}

static int redo(struct gguf_store *store, struct gguf_error *err)
{
    return gguf_store_redo(store, 1, err);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t n_bytes)
{
    static int (*const commands[])(struct gguf_store *, struct gguf_error *) = {
        redo, undo, gguf_store_compact, undo, redo, gguf_store_apply, undo, gguf_store_revert};
    if (n_bytes == 0)
        return 0;
    struct gguf_str input = {(const char *)bytes + 1, n_bytes - 1};
    scratch_reset();
    scratch_write("m", scratch_take(&input));
    if (!write_ledger(bytes[0] & AS_HISTORY, bytes[0] & VERSION_2 ? 2 : 1, input))
        return 0;
    struct scratch_path model = scratch_path("m"), overlay = scratch_path("o");
    struct gguf_store_options options = {.salvage = bytes[0] & SALVAGE,
                                         .overlay = bytes[0] & AS_HISTORY ? NULL : overlay.text};
    struct gguf_store *store;
    struct gguf_error err = {0};
    if (gguf_store_open(model.text, &options, &store, &err) < 0) {
        assert(err.message[0]);
        return 0;
    }
    uint64_t hash = look(store);
    for (size_t i = 0; i < GGUF_COUNT(commands); i++) {
        int rc = commands[i](store, &err);
        uint64_t before = hash;
        hash = look(store);
        assert(rc == 0 || (err.message[0] && hash == before));
    }
    gguf_store_close(store);
    int rc = gguf_store_open(model.text, &options, &store, &err);
    assert(rc == 0 && look(store) == hash);
    gguf_store_close(store);
    return 0;
}
