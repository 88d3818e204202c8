/* Any overlay or history that opens can be read, undone, redone, applied, reverted and compacted.
 * The input is a byte of choices, the model with its length before it, for version 3 the contents
 * of a data file, and the ledger's entries. */
#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "gguf/base/record.h"
#include "gguf/source/load.h"
#include "gguf/store/ledger.h"
#include "gguf/store/store.h"
#include "gguf/view/export.h"
#include "tests/fuzz/scratch.h"

#define AS_HISTORY 1
#define SALVAGE 2
#define VERSION_2 4
#define VERSION_3 8
#define N_REVISIONS 2
#define MAX_VIEW_BYTES (1 << 18)
#define MAX_ALIGNMENT 4096

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t n_bytes);

static void put_record(struct gguf_buf *out, const char *magic, struct gguf_str fields)
{
    gguf_record_start(out, magic, 1);
    gguf_buf_put(out, fields);
    gguf_record_seal(out, NULL);
}

/* Tensor bytes and the fields of revisions, each with its length. Appends the data file's end. */
static void write_data(struct gguf_str *input, struct gguf_buf *end)
{
    struct gguf_buf data = {0};
    put_record(&data, "ggufs-td", gguf_str_of(""));
    gguf_buf_put(&data, scratch_take(input));
    for (int i = 0; i < N_REVISIONS; i++) {
        struct gguf_buf record = {0};
        put_record(&record, "ggufs-rv", scratch_take(input));
        gguf_record_put_string(&data, gguf_buf_str(&record));
        gguf_buf_free(&record);
    }
    scratch_write("o.data", gguf_buf_str(&data));
    gguf_record_put_number(end, data.n_bytes);
    gguf_buf_append(end, data.bytes + data.n_bytes - 8, 8);
    gguf_buf_free(&data);
}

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
    struct gguf_buf data_end = {0};
    if (version == 3)
        write_data(&entries, &data_end);
    gguf_buf_put(&fields, entries);
    gguf_buf_put(&fields, gguf_buf_str(&data_end));
    gguf_buf_free(&data_end);
    mkdir(scratch_path("ggufs").text, S_IRWXU);
    scratch_write_record(as_history ? name : "o",
                         as_history ? GGUF_HISTORY_MAGIC : GGUF_OVERLAY_MAGIC, version,
                         gguf_buf_str(&fields));
    gguf_buf_free(&fields);
    free(path);
    return is_quick;
}

/* Returns a hash of the model as it is served, or else of its header. */
static uint64_t look(struct gguf_store *store)
{
    struct gguf_snapshot *snapshot = gguf_store_snapshot(store);
    uint64_t hash = gguf_hash(snapshot->shards[0].header->raw, 0);
    struct gguf_view *view;
    if (gguf_export_model(snapshot, snapshot->order, &view, NULL) == 0) {
        struct gguf_buf all = {0};
        size_t n_bytes = GGUF_MIN(gguf_view_size(view), MAX_VIEW_BYTES);
        gguf_view_read(view, 0, gguf_buf_grow(&all, n_bytes), n_bytes, NULL);
        hash = gguf_hash(gguf_buf_str(&all), 0);
        gguf_buf_free(&all);
        gguf_view_free(view);
    }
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

/* Give the first tensor the content of the last. */
static int put(struct gguf_store *store, struct gguf_error *err)
{
    struct gguf_snapshot *snapshot = gguf_store_snapshot(store);
    struct gguf_content content = {.tensor =
                                       snapshot->tensors[GGUF_MAX(snapshot->n_tensors, 1) - 1]};
    content.tensor.info.name = snapshot->tensors[0].info.name;
    content.type_id = content.tensor.info.type_id;
    struct gguf_edit *edit = NULL;
    int rc = gguf_edit_new(snapshot, &edit, err);
    if (rc == 0 && snapshot->n_tensors > 0)
        rc = gguf_edit_put_tensor(edit, &content, 0, err);
    if (rc == 0)
        rc = gguf_store_commit(store, edit, 0, err);
    gguf_edit_free(edit);
    gguf_snapshot_unref(snapshot);
    return rc;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t n_bytes)
{
    static int (*const commands[])(struct gguf_store *, struct gguf_error *) = {
        redo, undo, gguf_store_compact, undo, redo,
        put,  undo, gguf_store_apply,   undo, gguf_store_revert};
    if (n_bytes == 0)
        return 0;
    struct gguf_str input = {(const char *)bytes + 1, n_bytes - 1};
    scratch_reset();
    scratch_write("m", scratch_take(&input));
    if (!write_ledger(bytes[0] & AS_HISTORY,
                      bytes[0] & VERSION_3   ? 3
                      : bytes[0] & VERSION_2 ? 2
                                             : 1,
                      input))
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
