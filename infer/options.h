/* The values of the options, with defaults filled in from the model. */
#ifndef INFER_OPTIONS_H
#define INFER_OPTIONS_H

#include "infer/infer.h"

#define INFER_MAX_STOPS 64
#define INFER_MAX_STOP_BYTES 1024
#define INFER_MAX_DRAFT 16
#define INFER_MAX_REPEAT_TOKENS 65536
#define INFER_MAX_CONTEXT_OPTION (1 << 24)

/* One field per option; docs/inference.md says what they mean. Text is borrowed from the options.
 */
struct infer_settings {
    float temperature;
    int64_t top_k;
    float top_p;
    float min_p;
    float repeat_penalty;
    int64_t repeat_last_n;
    float presence_penalty;
    float frequency_penalty;
    struct gguf_str logit_bias;
    int64_t seed;
    int64_t max_tokens;
    struct gguf_array stop;
    struct gguf_str system;
    struct gguf_str schema;
    bool raw;
    bool ignore_eos;
    bool truncate;
    int64_t context;
    int64_t threads;
    int64_t draft;
    const char *isa; /* static */
};

void infer_options_resolve(const struct infer_options *options,
                           const struct gguf_snapshot *snapshot, struct infer_settings *out);
/* Whether the option of that name was given a value. */
bool infer_options_has(const struct infer_options *options, const char *name);
/* Append the resolved value as the text of its file. */
void infer_options_put(const struct infer_options *options, size_t index,
                       const struct gguf_snapshot *snapshot, struct gguf_buf *out);

/* Give it the value of a request's member. Text is checked no further than for its size. */
int infer_options_set_json(struct infer_options *options, size_t index, const json_t *value,
                           struct gguf_error *err);

int infer_options_copy(const struct infer_options *options, struct infer_options **out,
                       struct gguf_error *err);
/* The memory that the values take. */
size_t infer_options_bytes(const struct infer_options *options);

#endif
