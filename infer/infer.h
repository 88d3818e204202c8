/* Inference, as the rest of ggufs sees it: messages in, answers out.
 *
 * An engine runs jobs, whose answers are read as they grow. It has two kinds of client. A response
 * makes jobs of one request, and a conversation remembers messages and makes a job of each turn. A
 * job carries the snapshot that it runs on, so an edit takes effect with the next one and never
 * within an answer.
 * Any thread may call any function. None waits for a token unless it says so. */
#ifndef INFER_INFER_H
#define INFER_INFER_H

#include <jansson.h>
#include <sys/types.h>

#include "gguf/check/findings.h"
#include "gguf/snapshot.h"

/* Limits, far above real use. */
#define INFER_MAX_MESSAGE_BYTES ((size_t)16 << 20) /* also of a whole conversation */
#define INFER_MAX_TREE_BYTES ((size_t)64 << 20)    /* for the JSON values of a conversation */
#define INFER_MAX_CORPUS_BYTES ((size_t)256 << 20) /* to tokenize or to score */
#define INFER_MAX_OPTION_BYTES ((size_t)1 << 20)
#define INFER_MAX_SEQUENCES 65 /* jobs that run at once, and caches that are kept */
#define INFER_MAX_QUEUED_JOBS 4096
#define INFER_MAX_QUEUED_BYTES ((size_t)64 << 20)
#define INFER_MAX_HELD_BYTES ((size_t)2 << 30) /* of responses and their outputs, until freed */

/* ---- Options: the files of infer/options/, which are also mount options ---- */

struct infer_option_info {
    const char *name;
    const char *value; /* for --help: "N" */
    const char *help;  /* one line, with no capital or full stop */
};

size_t infer_n_options(void);
const struct infer_option_info *infer_option_info(size_t index);
/* The index, or -1. */
int infer_option_find(const char *name);
/* Whether the option takes this text. Needs no model. The message names the option. */
int infer_option_check(size_t index, struct gguf_str text, struct gguf_error *err);
/* The same for text that may go on; its first n_checked bytes passed before. */
int infer_option_check_draft(size_t index, struct gguf_str draft, size_t n_checked,
                             struct gguf_error *err);

/* The options that have been set; the others follow the model. Not locked: one user at a time. */
struct infer_options;

int infer_options_new(struct infer_options **out, struct gguf_error *err);
void infer_options_free(struct infer_options *options);
/* `text` is read as a key's file is. Empty text brings back the default. */
int infer_options_set(struct infer_options *options, size_t index, struct gguf_str text,
                      struct gguf_error *err);

/* ---- The engine ---- */

struct infer_engine;

/* Loads nothing and starts no thread: the first job does. `progressed`, which may be NULL, says
 * that an answer has grown or ended. It is called on any thread, and must neither wait nor call
 * back. */
int infer_engine_new(void (*progressed)(void *context), void *context, struct infer_engine **out,
                     struct gguf_error *err);
/* Before the first job: have `draft`, which must outlive the engine, guess ahead for the model.
 * Returns 1, and says why, if it is sound but too large to be of use. */
int infer_engine_set_draft(struct infer_engine *engine, struct gguf_snapshot *draft,
                           const struct gguf_snapshot *model, struct gguf_error *err);
/* Cancels every job and interrupts the current step. Unref the conversations first. */
void infer_engine_free(struct infer_engine *engine);
/* Give back the weights, caches and pool once the jobs sent so far end. If they have, that has
 * happened on return. */
void infer_engine_unload(struct infer_engine *engine);

/* ---- Jobs: the work on one answer. They start in the order in which they came ---- */

struct infer_job;

/* End it now, with its text so far, unless it has ended. */
void infer_job_cancel(struct infer_job *job);
/* The job runs on. Do this before the engine is freed. */
void infer_job_unref(struct infer_job *job);

/* The answer is valid UTF-8, grows by whole characters and ends with one newline. */
uint64_t infer_job_size(struct infer_job *job);
/* The count, 0 at the end, -EAGAIN if more is to come, or past its text the job's failure. */
ssize_t infer_job_read(struct infer_job *job, uint64_t offset, void *bytes, size_t n_bytes,
                       struct gguf_error *err);

/* ---- Responses: a request in OpenAI's form, and the bytes of its answer ---- */

enum infer_body {
    INFER_PLAIN_BODY, /* no JSON: one message, which gets a plain answer */
    INFER_ANY_BODY,   /* one of the next three, as its members tell */
    INFER_CHAT_BODY,
    INFER_COMPLETION_BODY,
    INFER_EMBEDDING_BODY,
};

/* Told of each job that fails, on any thread. It must neither wait nor call back. */
typedef void infer_failure_fn(void *context, const char *name, const char *message);

/* All of it stays the caller's. */
struct infer_call {
    enum infer_body kind;
    struct gguf_str body;
    const struct infer_options *options; /* for what the body leaves out */
    struct gguf_snapshot *snapshot;
    const char *model;        /* the name in the answer; UTF-8 */
    bool may_stream;          /* if not, "stream" is ignored */
    bool has_outputs;         /* if not, "outputs" is refused */
    bool is_capped;           /* threads and context may not exceed those of `options` */
    infer_failure_fn *failed; /* may be NULL */
    void *context;
    const char *name; /* for `failed` */
};

struct infer_response;

/* Read the body and queue its jobs. A request that is refused gives a response too, so this fails
 * only for lack of memory. */
int infer_respond(struct infer_engine *engine, const struct infer_call *call,
                  struct infer_response **out, struct gguf_error *err);
/* End its jobs now. What they have written so far is the answer. */
void infer_response_cancel(struct infer_response *response);
struct infer_response *infer_response_ref(struct infer_response *response);
/* The last one cancels. Do this before the engine is freed. */
void infer_response_unref(struct infer_response *response);

/* The answer is OpenAI's object or error object on one line, server-sent events, or for a plain
 * body a job's text. Returns the count, 0 at the end, -EAGAIN if more is to come, or -EIO past the
 * text of a plain answer that failed. */
ssize_t infer_response_read(struct infer_response *response, uint64_t offset, void *bytes,
                            size_t n_bytes, struct gguf_error *err);
/* Wait until a read at `offset` would not give -EAGAIN, or return false after that many
 * milliseconds. -1 is no limit. */
bool infer_response_wait(struct infer_response *response, uint64_t offset, int milliseconds);

struct infer_response_state {
    int status;     /* HTTP's. 0 until there are bytes to read; 429 if the queue was full */
    bool is_stream; /* the bytes are server-sent events */
    bool is_plain;
    bool has_schema; /* it is plain, and JSON nonetheless */
    bool has_ended;
    bool was_cut; /* an answer ran into max_tokens or the end of the context */
    uint64_t n_bytes;
};
struct infer_response_state infer_response_state(struct infer_response *response);

/* What a request's "outputs" can ask for. */
enum infer_output {
    INFER_LOGITS,
    INFER_HIDDEN,
    INFER_N_OUTPUTS
};
extern const char *const infer_output_names[INFER_N_OUTPUTS];

struct infer_array {
    float *values;
    size_t n_values;
    size_t n_dims;
    uint64_t dims[3]; /* the innermost first, as a tensor's */
};

bool infer_response_has_output(const struct infer_response *response, enum infer_output output);
/* The array lives as long as the response. Fails with -EAGAIN until the request has ended, and
 * with -EIO if it failed or was cancelled first. */
int infer_response_output(struct infer_response *response, enum infer_output output,
                          struct infer_array *out, struct gguf_error *err);

/* Append OpenAI's error object for that status, and a newline. The message may be any bytes. */
void infer_put_error(int status, const char *message, struct gguf_buf *out);

/* ---- Conversations: options, messages, a cache, and jobs that run one after another ---- */

struct infer_conversation;

/* Copies the name, which is only for `failed`, and the options. */
int infer_conversation_new(struct infer_engine *engine, const char *name,
                           const struct infer_options *options, infer_failure_fn *failed,
                           void *context, struct infer_conversation **out, struct gguf_error *err);
/* An empty conversation with a copy of another's options. */
int infer_conversation_fork(struct infer_conversation *parent, const char *name,
                            struct infer_conversation **out, struct gguf_error *err);
/* Cancel its jobs, refuse new ones and free its cache, as the last unref would. */
void infer_conversation_close(struct infer_conversation *conversation);
struct infer_conversation *infer_conversation_ref(struct infer_conversation *conversation);
void infer_conversation_unref(struct infer_conversation *conversation);

/* As infer_options_set. Jobs that were sent earlier keep their options. */
int infer_conversation_set_option(struct infer_conversation *conversation, size_t index,
                                  struct gguf_str text, struct gguf_error *err);
/* A copy of its options, for the caller to free. */
int infer_conversation_options(struct infer_conversation *conversation, struct infer_options **out,
                               struct gguf_error *err);
/* Append, as the text of its file, the value that a job on `snapshot` would use. */
int infer_conversation_put_option(struct infer_conversation *conversation, size_t index,
                                  const struct gguf_snapshot *snapshot, struct gguf_buf *out,
                                  struct gguf_error *err);

/* {"messages": [...], other template variables}. Setting also takes a bare list of messages. */
int infer_conversation_put_json(struct infer_conversation *conversation, struct gguf_buf *out,
                                struct gguf_error *err);
int infer_conversation_set_json(struct infer_conversation *conversation, struct gguf_str json,
                                struct gguf_error *err);
/* Refuse early what no further text would mend; the first n_checked bytes passed before. */
int infer_conversation_check_json(struct infer_conversation *conversation, struct gguf_str draft,
                                  size_t n_checked, struct gguf_error *err);

/* End the running job, which keeps its text so far, and those that wait. */
void infer_conversation_cancel(struct infer_conversation *conversation);
/* Cancel, and forget the messages and the cache. The options stay. */
void infer_conversation_reset(struct infer_conversation *conversation);

enum infer_message_kind {
    INFER_PROMPT, /* stands alone */
    INFER_CHAT,   /* the next user turn */
};

/* Queue a job, which becomes the latest at once. A message that is refused gives a job that has
 * failed, so that nobody takes the previous answer for its own; this call fails only for lack of
 * memory. */
int infer_conversation_send(struct infer_conversation *conversation, enum infer_message_kind kind,
                            struct gguf_str message, struct gguf_snapshot *snapshot,
                            struct gguf_error *err);
/* Append JSON on the latest job. */
int infer_conversation_put_stats(struct infer_conversation *conversation, struct gguf_buf *out,
                                 struct gguf_error *err);

/* The latest job, for the caller to unref, or NULL. */
struct infer_job *infer_conversation_latest(struct infer_conversation *conversation);

/* ---- Without an engine: these work on the calling thread ---- */

enum infer_token_form {
    INFER_AS_TEXT,   /* in which control tokens are spelt out */
    INFER_AS_IDS,    /* on one line */
    INFER_AS_PIECES, /* a line for each: its id, a tab and its escaped text. Never read */
};
/* Append the tokens of `input` in another form. No BOS or EOS is added. */
int infer_put_tokens(const struct gguf_snapshot *snapshot, struct gguf_str input,
                     enum infer_token_form from, enum infer_token_form to, struct gguf_buf *out,
                     struct gguf_error *err);
/* Append what the chat template makes of {"messages": [...], other template variables}. */
int infer_put_rendering(const struct gguf_snapshot *snapshot, const struct infer_options *options,
                        struct gguf_str json, struct gguf_buf *out, struct gguf_error *err);

/* A mean, with its standard error. */
struct infer_estimate {
    double value, uncertainty;
};

/* Start from {0} and what goes in. */
struct infer_perplexity {
    struct gguf_snapshot *models[2]; /* in: A, and B or NULL. They must have the same tokens */
    size_t max_chunks;               /* in: 0 for all */
    size_t chunk_tokens;             /* the option `context`, or 512 */
    size_t n_chunks;
    bool is_loaded;
    size_t n_read; /* tokens */
    size_t n_done; /* chunks, which the rest is about */
    struct infer_estimate perplexities[2];
    struct infer_estimate divergence; /* Kullback-Leibler, of B from A, in nats */
    struct infer_estimate agreement;  /* the share of places where one token is the best of both */
};
typedef void infer_perplexity_fn(void *context, const struct infer_perplexity *so_far);
/* Cut the text into chunks of A's tokens and score the second half of each, as llama-perplexity
 * does. `progressed` is called before loading and before each step. */
int infer_perplexity(const struct infer_options *options, struct gguf_str text,
                     infer_perplexity_fn *progressed, void *context,
                     struct infer_perplexity *result, struct gguf_error *err);

struct infer_benchmark {
    size_t depth; /* in: tokens that are in the cache before either phase */
    size_t n_prompt;
    size_t n_decode;
    size_t n_rounds;
    double load_seconds; /* out */
    double prompt_rate;  /* medians, in tokens a second */
    double decode_rate;
    size_t n_threads;
    const char *kernels;
};
/* Time the model on arbitrary tokens; it needs no tokenizer. */
int infer_benchmark(struct gguf_snapshot *snapshot, const struct infer_options *options,
                    struct infer_benchmark *result, struct gguf_error *err);

/* Add what only inference can tell: missing or misshapen tensors of a known architecture, and what
 * a trial of the chat template shows. Reads no tensor data. */
void infer_check(const struct gguf_snapshot *snapshot, struct gguf_findings *findings);

#endif
