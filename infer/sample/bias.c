/* logit += bias - presence * (count > 0) - frequency * count, where the count is of the answer
 * alone. Few tokens have either, so they are a list. */
#include "infer/sample/bias.h"

#include <math.h>

#include "gguf/text/json_lookup.h"
#include "gguf/text/lines.h"

#define MAX_BIAS 100
#define EXAMPLE "write it like {\"1234\": -100, \"42\": 2.5}, with ids from ggufs tokenize"

struct term {
    int32_t id;
    float bias;
    uint32_t count;
};

static size_t count_terms(const struct infer_bias *bias)
{
    return bias->terms.n_bytes / sizeof(struct term);
}

static int read_terms(struct gguf_str text, size_t n_vocab, struct gguf_buf *terms,
                      struct gguf_error *err)
{
    text = gguf_skip_mark(text);
    if (gguf_json_validate(&text, false, NULL) < 0 || !gguf_json_starts(text, '{'))
        return gguf_fail(err, -EBADMSG, "logit_bias is not a JSON object; " EXAMPLE);
    for (struct gguf_str name, value; gguf_json_next_member(&text, &name, &value);) {
        struct gguf_str digits = {name.bytes + 1, name.n_bytes - 2};
        uint64_t id;
        double bias;
        if (gguf_json_validate(&digits, false, NULL) < 0 ||
            !gguf_json_count(digits, n_vocab - 1, &id))
            return gguf_fail(err, -ERANGE, "logit_bias names %s, which is no token's id; " EXAMPLE,
                             gguf_json_quote(name).text);
        if (!gguf_json_real(value, &bias) || fabs(bias) > MAX_BIAS)
            return gguf_fail(err, -ERANGE, "logit_bias cannot be %s; give a number from -%d to %d",
                             gguf_json_quote(value).text, MAX_BIAS, MAX_BIAS);
        struct term term = {(int32_t)id, bias == -MAX_BIAS ? -INFINITY : (float)bias, 0};
        gguf_buf_append(terms, &term, sizeof term);
    }
    return gguf_buf_check(terms, err);
}

int infer_bias_check(struct gguf_str text, struct gguf_error *err)
{
    struct gguf_buf terms = {0};
    int rc = read_terms(text, INT32_MAX, &terms, err);
    gguf_buf_free(&terms);
    return rc;
}

int infer_bias_read(const struct infer_settings *settings, size_t n_vocab, struct infer_bias *out,
                    struct gguf_error *err)
{
    *out = (struct infer_bias){.presence = settings->presence_penalty,
                               .frequency = settings->frequency_penalty};
    return settings->logit_bias.n_bytes > 0
               ? read_terms(settings->logit_bias, n_vocab, &out->terms, err)
               : 0;
}

void infer_bias_free(struct infer_bias *bias)
{
    gguf_buf_free(&bias->terms);
}

int infer_bias_count(struct infer_bias *bias, int32_t id, struct gguf_error *err)
{
    if (bias->presence == 0 && bias->frequency == 0)
        return 0;
    struct term *terms = (struct term *)bias->terms.bytes;
    for (size_t i = 0; i < count_terms(bias); i++) {
        if (terms[i].id == id) {
            terms[i].count++;
            return 0;
        }
    }
    gguf_buf_append(&bias->terms, &(struct term){id, 0, 1}, sizeof *terms);
    return gguf_buf_check(&bias->terms, err);
}

void infer_bias_apply(const struct infer_bias *bias, float *logits)
{
    const struct term *terms = (const struct term *)bias->terms.bytes;
    for (size_t i = 0; i < count_terms(bias); i++) {
        float count = (float)terms[i].count;
        logits[terms[i].id] +=
            terms[i].bias - (count > 0 ? bias->presence + count * bias->frequency : 0);
    }
}
