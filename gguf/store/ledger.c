/* The format of histories and overlays, and how they know their model. */
#include "gguf/store/ledger.h"

#include <stdlib.h>

#include "gguf/base/record.h"
#include "gguf/source.h"

#define N_SAMPLES 64
#define SAMPLE_BYTES 4096
#define MIN_ENTRY_BYTES 24

static uint64_t newest_version(const char *magic)
{
    return strcmp(magic, GGUF_OVERLAY_MAGIC) == 0 ? 3 : 2;
}

uint64_t gguf_hash_headers(const struct gguf_shard *shards, size_t n_shards)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < n_shards; i++)
        hash = gguf_hash((shards[i].stored ? shards[i].stored : shards[i].header)->raw, hash);
    return hash;
}

/* Without `hash` the samples are only announced. */
static int take_samples(const struct gguf_shard *shards, size_t n_shards, uint64_t total_bytes,
                        uint64_t *hash, struct gguf_error *err)
{
    uint64_t stride = GGUF_MAX(total_bytes / N_SAMPLES, SAMPLE_BYTES), offset = 0;
    char sample[SAMPLE_BYTES];
    for (size_t i = 0; i < n_shards; i++) {
        uint64_t data_bytes = shards[i].source->data_bytes;
        for (; offset < data_bytes; offset += stride) {
            size_t n_bytes = GGUF_MIN(sizeof sample, data_bytes - offset);
            if (!hash) {
                gguf_source_expect(shards[i].source, offset, n_bytes);
                continue;
            }
            int rc = gguf_source_read(shards[i].source, offset, sample, n_bytes, err);
            if (rc < 0)
                return rc;
            *hash = gguf_hash((struct gguf_str){sample, n_bytes}, *hash);
        }
        offset -= data_bytes;
    }
    return 0;
}

int gguf_hash_data(const struct gguf_shard *shards, size_t n_shards, uint64_t *out,
                   struct gguf_error *err)
{
    *out = 0;
    for (size_t i = 0; i < n_shards; i++)
        *out += shards[i].source->data_bytes;
    take_samples(shards, n_shards, *out, NULL, err);
    return take_samples(shards, n_shards, *out, out, err);
}

int gguf_ledger_parse(struct gguf_ledger *ledger, const char *magic, struct gguf_error *err)
{
    struct gguf_record_reader reader;
    int rc =
        gguf_record_open(gguf_buf_str(&ledger->record), magic, newest_version(magic), &reader, err);
    if (rc < 0)
        return rc;
    ledger->model.headers = gguf_record_get_number(&reader);
    ledger->model.data = gguf_record_get_number(&reader);
    ledger->path = gguf_record_get_string(&reader);
    uint64_t n_entries = gguf_record_get_number(&reader), n_bases = 0, n_redos = 0;
    if (n_entries > reader.rest.n_bytes / MIN_ENTRY_BYTES)
        return gguf_fail_damaged(err);
    struct gguf_entry *entries = ledger->bases.items = calloc(n_entries + 1, sizeof *entries);
    if (!entries)
        return gguf_fail(err, -ENOMEM, "does not fit in memory");
    for (size_t i = 0; i < n_entries; i++) {
        struct gguf_entry *entry = &entries[i];
        entry->shard = gguf_record_get_number(&reader);
        entry->group = gguf_record_get_number(&reader);
        entry->delta = gguf_record_get_string(&reader);
        if (reader.version >= 2) {
            entry->seconds = gguf_record_get_number(&reader);
            entry->summary = gguf_record_get_string(&reader);
        }
        /* Bases come first, by shard, so that no shard has two. */
        if (entry->group == 0)
            reader.failed |= n_bases++ < i || (i > 0 && entry[-1].shard >= entry->shard);
    }
    if (reader.version >= 2) {
        n_redos = gguf_record_get_number(&reader);
        ledger->applied = gguf_record_get_string(&reader);
    }
    if (reader.version >= 3) {
        ledger->data_end.n_bytes = gguf_record_get_number(&reader);
        ledger->data_end.mark = gguf_record_get_number(&reader);
    }
    if (reader.failed || reader.rest.n_bytes > 0 || n_redos > n_entries - n_bases ||
        (ledger->applied.n_bytes > 0 && n_entries > 0))
        return gguf_fail_damaged(err);
    ledger->bases.count = n_bases;
    ledger->steps = (struct gguf_entries){n_entries - n_bases - n_redos, entries + n_bases};
    ledger->redos = (struct gguf_entries){n_redos, entries + n_entries - n_redos};
    return 0;
}

void gguf_ledger_clear(struct gguf_ledger *ledger)
{
    gguf_buf_free(&ledger->record);
    free(ledger->bases.items);
    *ledger = (struct gguf_ledger){0};
}

struct gguf_entries gguf_entries_top(struct gguf_entries stack)
{
    if (stack.count == 0)
        return stack;
    size_t start = stack.count - 1;
    while (start > 0 && stack.items[start - 1].group == stack.items[start].group)
        start--;
    return (struct gguf_entries){stack.count - start, stack.items + start};
}

size_t gguf_entries_n_groups(struct gguf_entries stack)
{
    size_t n_groups = 0;
    for (; stack.count > 0; stack.count -= gguf_entries_top(stack).count)
        n_groups++;
    return n_groups;
}

const struct gguf_entry *gguf_entries_find(struct gguf_entries entries, uint64_t shard)
{
    for (size_t i = entries.count; i-- > 0;)
        if (entries.items[i].shard == shard)
            return &entries.items[i];
    return NULL;
}

/* Drop whole groups from the bottom until the rest is within the limits. Returns what is left. */
static size_t trim(struct gguf_entries stack)
{
    size_t first = stack.count, n_bytes = 0;
    while (first > 0) {
        size_t start = first - gguf_entries_top((struct gguf_entries){first, stack.items}).count;
        for (size_t i = start; i < first; i++)
            n_bytes += stack.items[i].delta.n_bytes;
        if (first < stack.count &&
            (stack.count - start > GGUF_MAX_UNDO_STEPS || n_bytes > GGUF_MAX_UNDO_BYTES))
            break;
        first = start;
    }
    memmove(stack.items, stack.items + first, (stack.count - first) * sizeof *stack.items);
    return stack.count - first;
}

/* These two fill `out` and return the count. */
static size_t list_bases(struct gguf_entries bases, const struct gguf_ledger_change *change,
                         struct gguf_entry *out)
{
    size_t count = 0, shard = change->entry.shard;
    for (size_t i = 0; i < bases.count && bases.items[i].shard < shard; i++)
        out[count++] = bases.items[i];
    if (change->base.n_bytes > 0)
        out[count++] = (struct gguf_entry){shard, .delta = change->base};
    for (size_t i = 0; i < bases.count; i++)
        if (bases.items[i].shard > shard)
            out[count++] = bases.items[i];
    return count;
}

static size_t list_stack(struct gguf_entries stack, const struct gguf_entry *entry, bool pushes,
                         struct gguf_entry *out)
{
    size_t count = 0, top = stack.count - gguf_entries_top(stack).count;
    for (size_t i = 0; i < stack.count; i++)
        if (i < top || stack.items[i].group != entry->group || stack.items[i].shard != entry->shard)
            out[count++] = stack.items[i];
    if (pushes && entry->delta.n_bytes > 0)
        out[count++] = *entry;
    return trim((struct gguf_entries){count, out});
}

int gguf_ledger_next(const struct gguf_ledger *ledger, const char *magic,
                     const struct gguf_ledger_change *change, struct gguf_ledger *out,
                     struct gguf_error *err)
{
    *out = (struct gguf_ledger){0};
    size_t n_most = ledger->bases.count + ledger->steps.count + ledger->redos.count + 2;
    struct gguf_entry *entries = calloc(n_most, sizeof *entries);
    if (!entries)
        return gguf_fail_memory(err);
    bool undoes = change->move == GGUF_UNDO;
    size_t n_entries = list_bases(ledger->bases, change, entries), n_redos = 0;
    n_entries += list_stack(ledger->steps, &change->entry, !undoes, entries + n_entries);
    if (change->move != GGUF_SAVE)
        n_redos = list_stack(ledger->redos, &change->entry, undoes, entries + n_entries);
    n_entries += n_redos;

    struct gguf_buf *record = &out->record;
    gguf_record_start(record, magic, newest_version(magic));
    gguf_record_put_number(record, change->model.headers);
    gguf_record_put_number(record, change->model.data);
    gguf_record_put_string(record, change->path);
    gguf_record_put_number(record, n_entries);
    for (size_t i = 0; i < n_entries; i++) {
        gguf_record_put_number(record, entries[i].shard);
        gguf_record_put_number(record, entries[i].group);
        gguf_record_put_string(record, entries[i].delta);
        gguf_record_put_number(record, entries[i].seconds);
        gguf_record_put_string(record, entries[i].summary);
    }
    gguf_record_put_number(record, n_redos);
    gguf_record_put_string(record, change->applied);
    if (newest_version(magic) >= 3) {
        gguf_record_put_number(record, change->data_end.n_bytes);
        gguf_record_put_number(record, change->data_end.mark);
    }
    free(entries);
    int rc = gguf_record_seal(record, err);
    if (rc >= 0 && record->n_bytes > GGUF_RECORD_MAX_BYTES)
        rc = gguf_fail(err, -EFBIG, "the record of edits would pass 4 GiB; make smaller ones");
    if (rc >= 0 && gguf_ledger_parse(out, magic, NULL) < 0)
        rc = gguf_fail_memory(err);
    return rc;
}
