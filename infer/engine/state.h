/* What callers and the engine's thread share. The engine's one lock guards every field that is not
 * marked otherwise, and nobody computes while holding it.
 *
 * Whoever ends a job does so at once, under the lock, be it the engine or a caller that cancels.
 * The engine's thread keeps a reference to each job that it runs and finds out after its step. */
#ifndef INFER_ENGINE_STATE_H
#define INFER_ENGINE_STATE_H

#include <jansson.h>
#include <pthread.h>
#include <stdatomic.h>

#include "infer/infer.h"

enum infer_outcome {
    INFER_QUEUED,
    INFER_RUNNING,
    /* The job has ended, for this reason. */
    INFER_AT_END_TOKEN,
    INFER_AT_STOP_STRING,
    INFER_AT_MAX_TOKENS,
    INFER_AT_FULL_CONTEXT,
    INFER_CANCELLED,
    INFER_FAILED,
};

struct infer_stats {
    size_t n_prompt;
    size_t n_reused;
    size_t n_evaluated; /* of the prompt, so far */
    size_t n_generated; /* without a final end token */
    size_t n_decoded;   /* tokens chosen after the first, which the prompt's last step gives */
    size_t n_drafted;
    size_t n_accepted;
    size_t largest_batch; /* the most jobs that it has shared a step with, itself included */
    double load_seconds;
    double prompt_seconds;
    double decode_seconds;
    bool has_packed; /* it had to read the weights */
    uint32_t seed;
    size_t n_threads;
    const char *kernels; /* static; NULL until the job starts */
};

/* Constant, and needs no lock, from when it is sent until it is dropped. */
struct infer_request {
    enum infer_message_kind kind;
    struct gguf_buf message;
    struct infer_options *options;
    struct gguf_snapshot *snapshot;
};

struct infer_job {
    atomic_size_t n_refs;
    struct infer_engine *engine;
    struct infer_conversation *conversation; /* until the job ends */
    struct infer_job *next;                  /* in the conversation's queue */
    uint64_t number;                         /* within the conversation, from 1 */
    uint64_t arrival;                        /* within the engine */
    struct infer_request request;
    size_t n_queued_bytes;

    enum infer_outcome outcome;
    struct gguf_buf text;
    bool is_awaited; /* a reader has reached the end of the text */
    struct infer_stats stats;
    int code; /* of a job that failed */
    struct gguf_error error;
};

struct infer_conversation {
    atomic_size_t n_refs;
    struct infer_engine *engine;
    char *name;
    size_t seat;
    bool is_closed;
    struct infer_options *options;
    json_t *transcript;      /* or NULL */
    size_t transcript_bytes; /* roughly */
    /* The queue holds a reference to each job that has not ended; only the first can be running. */
    struct infer_job *first;
    struct infer_job *last;
    struct infer_job *latest; /* a reference, or NULL */
    uint64_t n_sent;
};

/* The engine's thread has a cache for each seat. */
struct infer_seat {
    struct infer_conversation *conversation; /* a reference; NULL if the seat is free */
    bool must_forget;                        /* the cache is to be freed before the next job */
};

struct infer_engine {
    struct infer_listener listener; /* constant */
    pthread_mutex_t lock;
    pthread_cond_t has_work;
    pthread_cond_t has_progressed; /* a job has, or an unload is done */
    pthread_t thread;
    bool has_thread;
    atomic_bool is_stopping;
    bool must_unload;
    uint64_t unload_arrival; /* the jobs before this one come first */
    bool is_loaded;
    uint64_t n_arrivals;
    size_t n_queued_jobs;
    size_t n_queued_bytes;
    struct infer_seat seats[INFER_MAX_CONVERSATIONS];
};

static inline bool infer_job_has_ended(const struct infer_job *job)
{
    return job->outcome > INFER_RUNNING;
}

struct infer_job *infer_job_ref(struct infer_job *job);
void infer_request_drop(struct infer_request *request);

/* The rest need the lock. */

/* Have the thread look for work, starting it if need be. */
int infer_engine_rouse(struct infer_engine *engine, struct gguf_error *err);

/* Tell those who wait that the job has more text, or has ended. */
void infer_job_announce(struct infer_job *job);
/* End a job that is first in its queue, or in none, and add its turn to the conversation. */
void infer_job_end(struct infer_job *job, enum infer_outcome outcome);
void infer_job_fail(struct infer_job *job, int code, const struct gguf_error *error);
/* `job` may be NULL. The result is NULL if memory runs out. */
json_t *infer_job_describe(const struct infer_job *job);

#endif
