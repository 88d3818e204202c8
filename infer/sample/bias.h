/* What OpenAI's logit_bias, presence_penalty and frequency_penalty add to one answer's logits. */
#ifndef INFER_SAMPLE_BIAS_H
#define INFER_SAMPLE_BIAS_H

#include "infer/options.h"

/* {0} adds nothing. */
struct infer_bias {
    float presence, frequency;
    struct gguf_buf terms; /* one for each token that is given a bias or is in the answer */
};

/* Whether the text is a JSON object of token ids and biases. */
int infer_bias_check(struct gguf_str text, struct gguf_error *err);
/* Free *out after a failure too. */
int infer_bias_read(const struct infer_settings *settings, size_t n_vocab, struct infer_bias *out,
                    struct gguf_error *err);
void infer_bias_free(struct infer_bias *bias);

/* The answer has this token once more. */
int infer_bias_count(struct infer_bias *bias, int32_t id, struct gguf_error *err);
void infer_bias_apply(const struct infer_bias *bias, float *logits);

#endif
