/* What callers and the engine's two threads share.
 *
 * A job's client admits it, and releases it into the queue when its turn has come. Then its
 * messages are made into tokens (prepare.c). Last, the scheduler gives it a sequence and runs it
 * with the others, a step at a time (scheduler.c).
 *
 * The engine's one lock guards every field that is not marked otherwise, and nobody computes while
 * holding it. Whoever ends a job does so at once, under the lock, be it a thread of the engine or a
 * caller that cancels. A thread that is working on that job has a reference, and finds out when it
 * next takes the lock. */
#ifndef INFER_ENGINE_STATE_H
#define INFER_ENGINE_STATE_H

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "infer/chat/lexicon.h"
#include "infer/chat/turn.h"
#include "infer/options.h"
#include "infer/sample/bias.h"
#include "infer/sample/constraint.h"

enum infer_outcome {
    INFER_QUEUED,
    INFER_RUNNING,
    /* The job has ended, for this reason. */
    INFER_AT_END_TOKEN,
    INFER_AT_STOP_STRING,
    INFER_AT_MAX_TOKENS,
    INFER_AT_FULL_CONTEXT,
    INFER_EMBEDDED,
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

struct infer_request {
    json_t *transcript; /* {"messages": [...], other template variables} */
    struct infer_options *options;
    struct gguf_snapshot *snapshot;
};

/* What a job is to do beyond its request. {0} is a plain answer. */
struct infer_task {
    enum {
        INFER_AS_MODEL_SUITS,
        INFER_TO_GENERATE,
        INFER_TO_EMBED,
    } purpose;
    json_t *ids; /* a list of tokens in place of the transcript, or NULL */
    struct infer_tool_use tool_use;
    uint32_t choice;  /* which of several answers it is; added to the seed */
    bool has_records; /* its text is not the answer, but a list of those in records.h */
    bool wants_logprobs;
    size_t n_top_logprobs;
    size_t n_dimensions; /* to which a vector is cut; 0 for all */
    bool wants_output[INFER_N_OUTPUTS];
};

/* A request as the model needs it. */
struct infer_prepared {
    struct infer_settings settings; /* borrows from the request's options */
    struct infer_lexicon *lexicon;
    struct infer_tokens prompt;
    struct infer_turn turn;
    size_t context; /* the most tokens that prompt and answer may have together */
    bool embeds;
    struct infer_tokens markers; /* control tokens that are written as they are spelt */
    struct infer_bias bias;
    struct infer_grammar *grammar; /* NULL if the answer is free, and so is the next */
    struct infer_constraint *constraint;
};

struct infer_job {
    atomic_size_t n_refs;
    struct infer_engine *engine;
    /* A client may set these before it admits the job. Jobs of one owner share a cache, so they
     * must be released one at a time. The engine itself stands for all who ask once: their caches
     * serve each other. The hook runs under the lock once the outcome is set, and may
     * still change that to a failure. */
    const void *cache_owner;
    void (*on_end)(struct infer_job *job);

    TAILQ_ENTRY(infer_job) in_pending, in_queue;
    bool is_pending;  /* admitted, and not ended */
    bool is_in_queue; /* released, and not started */
    bool is_prepared;
    uint64_t arrival;
    size_t n_queued_bytes;

    /* The thread that has borrowed the job uses these three without the lock. They are dropped once
     * the job has ended and nobody has it. */
    bool is_borrowed;
    struct infer_request request;
    struct infer_task task;
    struct infer_prepared prepared;
    /* Likewise, but these stay. They are whole once all of the prompt has been evaluated. */
    struct infer_array outputs[INFER_N_OUTPUTS];
    size_t n_output_bytes; /* its share of the engine's n_held_bytes */

    enum infer_outcome outcome;
    struct gguf_buf text;
    bool is_awaited; /* a reader has reached the end of the text */
    struct infer_stats stats;
    int code; /* of a job that failed */
    struct gguf_error error;
};

TAILQ_HEAD(infer_jobs, infer_job);

struct infer_engine {
    void (*progressed)(void *context); /* constant */
    void *context;
    struct gguf_snapshot *draft; /* constant; may be NULL */
    pthread_mutex_t lock;
    pthread_cond_t has_work;       /* for either thread */
    pthread_cond_t has_progressed; /* a job has, or an unload is done */
    pthread_t threads[2];
    size_t n_threads;
    atomic_bool is_stopping;

    struct infer_jobs pending, queue; /* both by arrival; `pending` holds the references */
    uint64_t n_arrivals;
    size_t n_pending;
    size_t n_queued_bytes;
    atomic_size_t n_held_bytes;

    bool is_preparing;
    struct infer_lexicon *lexicon; /* the latest, or NULL; owned by the thread that is preparing */

    /* Whose cache each sequence keeps between jobs. The scheduler frees those of nobody. */
    const void *cache_owners[INFER_MAX_SEQUENCES];
    struct infer_sequence *sequences; /* [INFER_MAX_SEQUENCES], the scheduler's own */
    bool is_loaded;
    bool must_unload;
    uint64_t unload_arrival; /* the jobs before this one come first */
};

static inline bool infer_job_has_ended(const struct infer_job *job)
{
    return job->outcome > INFER_RUNNING;
}

/* A job at the start of n_bytes of zeros, so that a client can keep more behind it; or NULL. */
void *infer_job_new(struct infer_engine *engine, size_t n_bytes);
struct infer_job *infer_job_ref(struct infer_job *job);

/* The engine's threads, whose argument it is. */
void *infer_preparer_run(void *argument);
void *infer_scheduler_run(void *argument);

/* The rest need the lock. */

/* Start the threads that one more job needs. */
int infer_engine_start(struct infer_engine *engine, struct gguf_error *err);
/* Have this owner's cache freed. */
void infer_engine_forget(struct infer_engine *engine, const void *cache_owner);
/* Prepare one job, letting go of the lock meanwhile. Returns false if none needs that, or if the
 * other thread is at it. */
bool infer_prepare_next(struct infer_engine *engine);

/* A thread of the engine takes a job to work on it without the lock, and gives it back. */
void infer_job_borrow(struct infer_job *job);
void infer_job_give_back(struct infer_job *job);
/* Tell those who wait that the job has more text, or has ended. */
void infer_job_announce(struct infer_job *job);
/* These do nothing to a job that has ended. */
void infer_job_end(struct infer_job *job, enum infer_outcome outcome);
void infer_job_fail(struct infer_job *job, int code, const struct gguf_error *error);
/* Add the state and the figures to a JSON object; -1 if memory runs out. `job` may be NULL. */
int infer_job_describe(const struct infer_job *job, json_t *object);

#endif
