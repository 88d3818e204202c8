/* What the body of a request asks for. */
#ifndef INFER_REQUEST_PLAN_H
#define INFER_REQUEST_PLAN_H

#include "infer/engine/state.h"

/* OpenAI's own limits. */
#define INFER_MAX_CHOICES 128
#define INFER_MAX_REQUEST_JOBS 2048

/* How the answer is written. */
struct infer_format {
    enum infer_body kind; /* never INFER_ANY_BODY, unless the body is refused */
    size_t n_choices;     /* for each prompt */
    bool has_schema;      /* only of a plain answer */
    bool has_logprobs;
    bool is_stream;
    bool streams_usage;
    bool is_base64;
};

struct infer_plan {
    struct infer_format format;
    struct infer_options *options;
    json_t *prompts;        /* a list, each of which is a transcript or a list of token ids */
    struct infer_task task; /* what its jobs have in common */
};

/* The caller frees the options, the prompts and the task's tools, after a failure too. */
int infer_plan_read(const struct infer_call *call, struct infer_plan *out, struct gguf_error *err);

/* Refuse a member that we would misread, or whose meaning we lack. Others are ignored, since
 * clients send many that change no answer. */
int infer_check_member(struct gguf_str name, const json_t *value, struct gguf_error *err);

#endif
