/* logprob = logit - log(sum(exp(logits))) */
#include "infer/sample/logprobs.h"

#include <math.h>

#include "gguf/text/json_value.h"
#include "infer/sample/answer.h"

/* What OpenAI writes for a token that has no chance, since JSON has no infinity. */
#define LEAST_LOGPROB (-9999.0)

/* The ids of the n highest logits, the highest first. */
static void find_top(const float *logits, size_t n_vocab, int32_t *top, size_t n)
{
    for (size_t id = 0; id < n_vocab; id++) {
        size_t at = GGUF_MIN(id, n);
        for (; at > 0 && logits[id] > logits[top[at - 1]]; at--)
            if (at < n)
                top[at] = top[at - 1];
        if (at < n)
            top[at] = (int32_t)id;
    }
}

/* "token" is valid UTF-8, and "bytes" exact. One that has no text is shown as it is spelt. */
static void put_members(const struct infer_vocab *vocab, int32_t id, double logprob,
                        struct gguf_buf *json)
{
    struct infer_answer token = {0};
    struct gguf_buf text = {0};
    infer_vocab_put_text(vocab, id, &token.held);
    if (token.held.n_bytes == 0)
        gguf_buf_put(&token.held, infer_vocab_spelling(vocab, id));
    gguf_buf_printf(json, "\"id\":%d,\"logprob\":" INFER_FLOAT_FORMAT ",\"bytes\":[", id,
                    fmax(logprob, LEAST_LOGPROB));
    for (size_t i = 0; i < token.held.n_bytes; i++)
        gguf_buf_printf(json, i > 0 ? ",%d" : "%d", (unsigned char)token.held.bytes[i]);
    gguf_buf_puts(json, "],\"token\":");
    infer_answer_release(&token, true, &text);
    gguf_json_put_name(json, gguf_buf_str(&text));
    json->failed |= token.held.failed || text.failed;
    gguf_buf_free(&token.held);
    gguf_buf_free(&text);
}

void infer_put_logprob(const struct infer_lexicon *lexicon, const float *logits, int32_t id,
                       size_t n_top, struct gguf_buf *json)
{
    size_t n_vocab = lexicon->facts.n_vocab;
    int32_t top[INFER_MAX_TOP_LOGPROBS] = {0};
    n_top = GGUF_MIN(n_top, n_vocab);
    find_top(logits, n_vocab, top, GGUF_MAX(n_top, 1));
    double total = 0;
    for (size_t i = 0; i < n_vocab; i++)
        total += expf(logits[i] - logits[top[0]]);
    double offset = logits[top[0]] + log(total);

    gguf_buf_putc(json, '{');
    put_members(lexicon->vocab, id, logits[id] - offset, json);
    gguf_buf_puts(json, ",\"top_logprobs\":[");
    for (size_t i = 0; i < n_top; i++) {
        gguf_buf_puts(json, i > 0 ? ",{" : "{");
        put_members(lexicon->vocab, top[i], logits[top[i]] - offset, json);
        gguf_buf_putc(json, '}');
    }
    gguf_buf_puts(json, "]}");
}
