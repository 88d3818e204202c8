/* A marked file and its journal are refused, or else read the same before and after recovery.
 * The input is the file, with its length before it, and then the journal's fields. */
#include <assert.h>

#include "gguf/base/record.h"
#include "gguf/source.h"
#include "gguf/store/journal.h"
#include "gguf/store/store.h"
#include "tests/fuzz/scratch.h"

#define OWNER 1 /* as in the seeds */

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t n_bytes);

/* A hash of the header and the data, or 0 if the file is refused. */
static uint64_t look(bool read_only, bool *is_interrupted)
{
    struct gguf_store_options options = {.read_only = read_only, .no_history = true};
    struct gguf_store *store;
    struct gguf_error err = {0};
    if (gguf_store_open(scratch_path("m").text, &options, &store, &err) < 0) {
        assert(err.message[0]);
        return 0;
    }
    struct gguf_store_status status;
    gguf_store_status(store, &status);
    *is_interrupted = status.interruption.message[0];
    assert(!*is_interrupted || status.read_only_reason.message[0]);
    struct gguf_snapshot *snapshot = gguf_store_snapshot(store);
    struct gguf_source *file = snapshot->shards[0].source;
    struct gguf_buf data = {0};
    size_t n_bytes = file->data_bytes;
    int rc = gguf_source_read(file, 0, gguf_buf_grow(&data, n_bytes), n_bytes, NULL);
    assert(rc == 0);
    uint64_t hash = gguf_hash(gguf_buf_str(&data), gguf_hash(snapshot->shards[0].header->raw, 0));
    gguf_buf_free(&data);
    gguf_snapshot_unref(snapshot);
    gguf_store_close(store);
    return hash;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t n_bytes)
{
    struct gguf_str input = {(const char *)bytes, n_bytes};
    scratch_reset();
    scratch_write("m", scratch_take(&input));
    scratch_write_record(gguf_side_journal(OWNER).text, "ggufs-jn", 1, input);
    bool is_interrupted = false;
    uint64_t before = look(true, &is_interrupted);
    if (is_interrupted) {
        uint64_t recovered = look(false, &is_interrupted), after = look(true, &is_interrupted);
        assert(recovered == before && after == before);
    }
    return 0;
}
