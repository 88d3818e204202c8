/* A job holds its message, its options and a snapshot. The snapshot costs nothing while it is the
 * newest, but after an edit a whole header stays in memory for the jobs that wait with it. */
#include "infer/engine/queue.h"

#include <stdlib.h>

/* Roughly. A key or a tensor is described in the header, in the snapshot and in an index. */
static size_t weigh(const struct gguf_snapshot *snapshot)
{
    enum {
        ITEM_BYTES = 256
    };
    size_t n_bytes = (snapshot->n_keys + snapshot->n_tensors) * ITEM_BYTES;
    for (size_t i = 0; i < snapshot->n_shards; i++) {
        const struct gguf_header *header = snapshot->shards[i].header;
        bool is_held_twice = header->fields.order != GGUF_LITTLE || header->fields.version == 1;
        n_bytes += header->raw.n_bytes * (is_held_twice ? 2 : 1);
    }
    return n_bytes;
}

struct pin {
    uint64_t generation;
    size_t n_bytes;
};

static int compare_pins(const void *a, const void *b)
{
    uint64_t left = ((const struct pin *)a)->generation;
    uint64_t right = ((const struct pin *)b)->generation;
    return (left > right) - (left < right);
}

/* What waiting jobs hold of other snapshots than the newest, each counted once. */
static size_t weigh_pinned(const struct infer_engine *engine, const struct gguf_snapshot *newest)
{
    struct pin pins[INFER_MAX_QUEUED_JOBS];
    size_t n_pins = 0, n_bytes = 0;
    for (size_t seat = 0; seat < INFER_MAX_CONVERSATIONS; seat++) {
        const struct infer_conversation *conversation = engine->seats[seat].conversation;
        const struct infer_job *job = conversation ? conversation->first : NULL;
        for (const struct gguf_snapshot *last = NULL; job; job = job->next) {
            const struct gguf_snapshot *held = job->request.snapshot;
            if (job->outcome == INFER_QUEUED && held != newest && held != last) {
                pins[n_pins++] = (struct pin){held->generation, weigh(held)};
                last = held;
            }
        }
    }
    qsort(pins, n_pins, sizeof *pins, compare_pins);
    for (size_t i = 0; i < n_pins; i++)
        if (i == 0 || pins[i].generation != pins[i - 1].generation)
            n_bytes += pins[i].n_bytes;
    return n_bytes;
}

int infer_queue_check_room(const struct infer_job *job, struct gguf_error *err)
{
    const struct infer_engine *engine = job->engine;
    size_t n_bytes = engine->n_queued_bytes + job->n_queued_bytes;
    if (engine->n_queued_jobs >= INFER_MAX_QUEUED_JOBS || n_bytes > INFER_MAX_QUEUED_BYTES)
        return gguf_fail(err, -EBUSY,
                         "the queue is full (%d messages or %zu MiB); wait for some answers, or "
                         "write cancel to ctl",
                         INFER_MAX_QUEUED_JOBS, INFER_MAX_QUEUED_BYTES >> 20);
    if (n_bytes + weigh_pinned(engine, job->request.snapshot) > INFER_MAX_QUEUED_BYTES)
        return gguf_fail(err, -EBUSY,
                         "the queue is full (%zu MiB), since messages sent before an edit keep the "
                         "old keys in memory; wait for some answers, or write cancel to ctl",
                         INFER_MAX_QUEUED_BYTES >> 20);
    return 0;
}
