/* How likely the model found a token, before anything that steers the choice. */
#ifndef INFER_SAMPLE_LOGPROBS_H
#define INFER_SAMPLE_LOGPROBS_H

#include "infer/chat/lexicon.h"

#define INFER_MAX_TOP_LOGPROBS 20
/* Enough digits for any float to be read back as it was. */
#define INFER_FLOAT_FORMAT "%.9g"

/* Append OpenAI's JSON object for that token, with the n_top likeliest in its place. */
void infer_put_logprob(const struct infer_lexicon *lexicon, const float *logits, int32_t id,
                       size_t n_top, struct gguf_buf *json);

#endif
