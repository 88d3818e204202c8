/* The format of histories and overlays, and how they know their model. */
#include "gguf/store/ledger.h"

#include <stdlib.h>

#include "gguf/file.h"
#include "gguf/store/record.h"

#define N_SAMPLES 64
#define SAMPLE_BYTES 4096
#define MIN_ENTRY_BYTES 24

uint64_t gguf_hash_headers(const struct gguf_shard *shards, size_t n_shards)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < n_shards; i++)
        hash = gguf_hash((shards[i].stored ? shards[i].stored : shards[i].header)->raw, hash);
    return hash;
}

int gguf_hash_data(const struct gguf_shard *shards, size_t n_shards, uint64_t *out,
                   struct gguf_error *err)
{
    uint64_t total_bytes = 0;
    for (size_t i = 0; i < n_shards; i++)
        total_bytes += gguf_file_data_size(shards[i].file);
    uint64_t stride = GGUF_MAX(total_bytes / N_SAMPLES, SAMPLE_BYTES), offset = 0;
    char sample[SAMPLE_BYTES];
    *out = total_bytes;
    for (size_t i = 0; i < n_shards; i++) {
        uint64_t data_bytes = gguf_file_data_size(shards[i].file);
        for (; offset < data_bytes; offset += stride) {
            size_t n_bytes = GGUF_MIN(sizeof sample, data_bytes - offset);
            int rc = gguf_file_read(shards[i].file, offset, sample, n_bytes, err);
            if (rc < 0)
                return rc;
            *out = gguf_hash((struct gguf_str){sample, n_bytes}, *out);
        }
        offset -= data_bytes;
    }
    return 0;
}

int gguf_ledger_parse(struct gguf_ledger *ledger, const char *magic, struct gguf_error *err)
{
    struct gguf_fields fields;
    int rc = gguf_record_open(gguf_buf_str(&ledger->record), magic, &fields, err);
    if (rc < 0)
        return rc;
    ledger->model.headers = gguf_fields_number(&fields);
    ledger->model.data = gguf_fields_number(&fields);
    ledger->path = gguf_fields_string(&fields);
    uint64_t n_entries = gguf_fields_number(&fields);
    if (n_entries > fields.rest.n_bytes / MIN_ENTRY_BYTES)
        return gguf_fail_damaged(err);
    ledger->bases = calloc(n_entries + 1, sizeof *ledger->bases);
    if (!ledger->bases)
        return gguf_fail(err, -ENOMEM, "does not fit in memory");
    for (size_t i = 0; i < n_entries; i++) {
        struct gguf_entry *entry = &ledger->bases[i];
        entry->shard = gguf_fields_number(&fields);
        entry->group = gguf_fields_number(&fields);
        entry->delta = gguf_fields_string(&fields);
        /* Bases come first, by shard, so that no shard has two. */
        if (entry->group == 0)
            fields.failed |= ledger->n_bases++ < i || (i > 0 && entry[-1].shard >= entry->shard);
    }
    ledger->steps = ledger->bases + ledger->n_bases;
    ledger->n_steps = n_entries - ledger->n_bases;
    return fields.failed || fields.rest.n_bytes > 0 ? gguf_fail_damaged(err) : 0;
}

void gguf_ledger_clear(struct gguf_ledger *ledger)
{
    gguf_buf_free(&ledger->record);
    free(ledger->bases);
    *ledger = (struct gguf_ledger){0};
}

static size_t group_start(const struct gguf_entry *steps, size_t end)
{
    size_t start = end;
    while (start > 0 && steps[start - 1].group == steps[end - 1].group)
        start--;
    return start;
}

size_t gguf_ledger_last_group(const struct gguf_ledger *ledger)
{
    return group_start(ledger->steps, ledger->n_steps);
}

/* Drop whole groups from the front until the rest is within the limits. */
static size_t drop_old_steps(struct gguf_entry *steps, size_t n_steps)
{
    size_t first = n_steps, n_bytes = 0;
    while (first > 0) {
        size_t start = group_start(steps, first);
        for (size_t i = start; i < first; i++)
            n_bytes += steps[i].delta.n_bytes;
        if (first < n_steps &&
            (n_steps - start > GGUF_MAX_UNDO_STEPS || n_bytes > GGUF_MAX_UNDO_BYTES))
            break;
        first = start;
    }
    memmove(steps, steps + first, (n_steps - first) * sizeof *steps);
    return n_steps - first;
}

static size_t list_entries(const struct gguf_ledger *ledger,
                           const struct gguf_ledger_change *change, struct gguf_entry *entries)
{
    size_t n_bases = 0, n_steps = 0, last_group = gguf_ledger_last_group(ledger);
    for (size_t i = 0; i < ledger->n_bases && ledger->bases[i].shard < change->shard; i++)
        entries[n_bases++] = ledger->bases[i];
    if (change->base.n_bytes > 0)
        entries[n_bases++] = (struct gguf_entry){change->shard, 0, change->base};
    for (size_t i = 0; i < ledger->n_bases; i++)
        if (ledger->bases[i].shard > change->shard)
            entries[n_bases++] = ledger->bases[i];

    struct gguf_entry *steps = entries + n_bases;
    for (size_t i = 0; i < ledger->n_steps; i++)
        if (change->step.n_bytes > 0 || i < last_group || ledger->steps[i].shard != change->shard)
            steps[n_steps++] = ledger->steps[i];
    if (change->step.n_bytes > 0)
        steps[n_steps++] = (struct gguf_entry){change->shard, change->group, change->step};
    return n_bases + drop_old_steps(steps, n_steps);
}

int gguf_ledger_next(const struct gguf_ledger *ledger, const char *magic,
                     const struct gguf_ledger_change *change, struct gguf_ledger *out,
                     struct gguf_error *err)
{
    *out = (struct gguf_ledger){0};
    struct gguf_entry *entries = calloc(ledger->n_bases + ledger->n_steps + 2, sizeof *entries);
    if (!entries)
        return gguf_fail_memory(err);
    size_t n_entries = list_entries(ledger, change, entries);
    struct gguf_buf *record = &out->record;
    gguf_record_start(record, magic);
    gguf_record_put_number(record, change->model.headers);
    gguf_record_put_number(record, change->model.data);
    gguf_record_put_string(record, change->path);
    gguf_record_put_number(record, n_entries);
    for (size_t i = 0; i < n_entries; i++) {
        gguf_record_put_number(record, entries[i].shard);
        gguf_record_put_number(record, entries[i].group);
        gguf_record_put_string(record, entries[i].delta);
    }
    free(entries);
    int rc = gguf_record_seal(record, err);
    if (rc >= 0 && record->n_bytes > GGUF_RECORD_MAX_BYTES)
        rc = gguf_fail(err, -EFBIG, "the record of edits would pass 4 GiB; make smaller ones");
    if (rc >= 0 && gguf_ledger_parse(out, magic, NULL) < 0)
        rc = gguf_fail_memory(err);
    return rc;
}
