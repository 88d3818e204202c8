/* A job holds its messages, its options and a snapshot. The snapshot costs nothing while it is the
 * newest, but after an edit a whole header stays in memory for the jobs that wait with it. */
#include "infer/engine/queue.h"

#include <stdlib.h>

#include "infer/chat/transcript.h"

#define ID_BYTES 40 /* of a token in a JSON list */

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

struct held {
    uint64_t generation;
    size_t n_bytes;
};

static int compare_held(const void *a, const void *b)
{
    uint64_t left = ((const struct held *)a)->generation;
    uint64_t right = ((const struct held *)b)->generation;
    return (left > right) - (left < right);
}

/* What waiting jobs hold of other snapshots than the newest, each counted once. */
static size_t weigh_held(const struct infer_engine *engine, const struct gguf_snapshot *newest)
{
    struct held held[INFER_MAX_QUEUED_JOBS];
    size_t n_held = 0, n_bytes = 0;
    const struct gguf_snapshot *last = NULL;
    const struct infer_job *job;
    TAILQ_FOREACH (job, &engine->pending, in_pending) {
        const struct gguf_snapshot *snapshot = job->request.snapshot;
        if (job->outcome == INFER_QUEUED && snapshot != newest && snapshot != last) {
            held[n_held++] = (struct held){snapshot->generation, weigh(snapshot)};
            last = snapshot;
        }
    }
    qsort(held, n_held, sizeof *held, compare_held);
    for (size_t i = 0; i < n_held; i++)
        if (i == 0 || held[i].generation != held[i - 1].generation)
            n_bytes += held[i].n_bytes;
    return n_bytes;
}

static int check_room(const struct infer_engine *engine, size_t job_bytes,
                      const struct gguf_snapshot *snapshot, struct gguf_error *err)
{
    size_t n_bytes = engine->n_queued_bytes + job_bytes;
    if (engine->n_pending >= INFER_MAX_QUEUED_JOBS || n_bytes > INFER_MAX_QUEUED_BYTES)
        return gguf_fail(err, -EBUSY,
                         "the queue is full (%d messages or %zu MiB); wait for some answers, or "
                         "cancel some",
                         INFER_MAX_QUEUED_JOBS, INFER_MAX_QUEUED_BYTES >> 20);
    if (n_bytes + weigh_held(engine, snapshot) > INFER_MAX_QUEUED_BYTES)
        return gguf_fail(err, -EBUSY,
                         "the queue is full (%zu MiB), since messages sent before an edit keep the "
                         "old keys in memory; wait for some answers, or cancel some",
                         INFER_MAX_QUEUED_BYTES >> 20);
    return 0;
}

size_t infer_job_weigh(const struct infer_job *job, const struct infer_options *options)
{
    return infer_options_bytes(options) + json_array_size(job->task.ids) * ID_BYTES +
           infer_transcript_text_bytes(job->request.transcript);
}

int infer_queue_admit(struct infer_job *job, const struct infer_options *options,
                      struct gguf_snapshot *snapshot, struct gguf_error *err)
{
    struct infer_engine *engine = job->engine;
    job->n_queued_bytes = infer_job_weigh(job, options);
    int rc = check_room(engine, job->n_queued_bytes, snapshot, err);
    if (rc == 0)
        rc = infer_engine_start(engine, err);
    if (rc == 0)
        rc = infer_options_copy(options, &job->request.options, err);
    if (rc < 0)
        return rc;
    job->request.snapshot = gguf_snapshot_ref(snapshot);
    job->arrival = engine->n_arrivals++;
    infer_job_ref(job)->is_pending = true;
    TAILQ_INSERT_TAIL(&engine->pending, job, in_pending);
    engine->n_pending++;
    engine->n_queued_bytes += job->n_queued_bytes;
    return 0;
}

void infer_queue_release(struct infer_job *job)
{
    struct infer_jobs *queue = &job->engine->queue;
    struct infer_job *earlier = TAILQ_LAST(queue, infer_jobs);
    while (earlier && earlier->arrival > job->arrival)
        earlier = TAILQ_PREV(earlier, infer_jobs, in_queue);
    if (earlier)
        TAILQ_INSERT_AFTER(queue, earlier, job, in_queue);
    else
        TAILQ_INSERT_HEAD(queue, job, in_queue);
    job->is_in_queue = true;
    pthread_cond_broadcast(&job->engine->has_work);
}

void infer_queue_take(struct infer_job *job)
{
    TAILQ_REMOVE(&job->engine->queue, job, in_queue);
    job->is_in_queue = false;
    pthread_cond_broadcast(&job->engine->has_work);
}

void infer_queue_remove(struct infer_job *job)
{
    struct infer_engine *engine = job->engine;
    if (job->is_in_queue)
        infer_queue_take(job);
    if (!job->is_pending)
        return;
    TAILQ_REMOVE(&engine->pending, job, in_pending);
    job->is_pending = false;
    engine->n_pending--;
    engine->n_queued_bytes -= job->n_queued_bytes;
    infer_job_unref(job);
}
