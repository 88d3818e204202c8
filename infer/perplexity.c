/* Perplexity and KL divergence, with the chunks and the scoring of llama-perplexity. Two models
 * take each step in turn, so that no logits are kept beyond it. */
#include <math.h>

#include "gguf/text/lines.h"
#include "infer/chat/lexicon.h"
#include "infer/compute/vector.h"
#include "infer/engine/runtime.h"

enum {
    DEFAULT_CHUNK_TOKENS = 512,
    MIN_CHUNK_TOKENS = 4,
    SCORED_AT_ONCE = 64, /* bounds the memory for logits */
};

/* What is averaged over the scored tokens. */
enum measure {
    SURPRISE, /* the negative log-likelihood, of each model */
    DIVERGENCE = SURPRISE + 2,
    AGREEMENT,
    N_MEASURES
};

struct scoring {
    struct infer_perplexity *result;
    infer_perplexity_fn *progressed;
    void *context;
    size_t n_models;
    struct infer_lexicon *lexicons[2];
    struct infer_runtime runtimes[2]; /* with one compute */
    const int32_t *next_tokens;
    double scores[SCORED_AT_ONCE][N_MEASURES];
    double sums[N_MEASURES], sums_of_squares[N_MEASURES];
    size_t n_scored;
};

/* Say which model it was, if there are two. */
static int blame(const struct scoring *scoring, size_t model, int rc, struct gguf_error *err)
{
    if (rc >= 0 || scoring->n_models == 1)
        return rc;
    return gguf_fail(err, rc, "cannot score the text with %c: %s", "AB"[model], err -> message);
}

static size_t position_of(const float *logits, size_t n_vocab, float value)
{
    size_t id = 0;
    while (id < n_vocab && logits[id] != value)
        id++;
    return id;
}

static void score_token(void *context, size_t index, size_t thread)
{
    (void)thread;
    struct scoring *scoring = context;
    double *scores = scoring->scores[index];
    size_t n_vocab = scoring->runtimes[0].n_vocab;
    const float *a = scoring->runtimes[0].logits + index * n_vocab;
    const float *b = scoring->runtimes[scoring->n_models - 1].logits + index * n_vocab;
    float best_a = infer_maximum(scoring->runtimes[0].compute, a, n_vocab);
    double total_a = 0, total_b = 0, gap = 0;
    for (size_t id = 0; id < n_vocab; id++) {
        float weight = expf(a[id] - best_a);
        total_a += weight;
        gap += weight > 0 ? weight * ((double)a[id] - b[id]) : 0;
    }
    double log_sum_a = log(total_a) + best_a;
    scores[SURPRISE] = log_sum_a - a[scoring->next_tokens[index]];
    if (scoring->n_models == 1)
        return;
    float best_b = infer_maximum(scoring->runtimes[0].compute, b, n_vocab);
    for (size_t id = 0; id < n_vocab; id++)
        total_b += expf(b[id] - best_b);
    double log_sum_b = log(total_b) + best_b;
    scores[SURPRISE + 1] = log_sum_b - b[scoring->next_tokens[index]];
    /* Rounding could make it negative. */
    scores[DIVERGENCE] = fmax(gap / total_a - (log_sum_a - log_sum_b), 0);
    scores[AGREEMENT] = position_of(a, n_vocab, best_a) == position_of(b, n_vocab, best_b);
}

static int add_scores(struct scoring *scoring, const int32_t *next_tokens, size_t n_tokens,
                      struct gguf_error *err)
{
    scoring->next_tokens = next_tokens;
    infer_parallel(scoring->runtimes[0].compute, n_tokens, score_token, scoring);
    for (size_t i = 0; i < n_tokens; i++) {
        for (int measure = 0; measure < N_MEASURES; measure++) {
            scoring->sums[measure] += scoring->scores[i][measure];
            scoring->sums_of_squares[measure] +=
                scoring->scores[i][measure] * scoring->scores[i][measure];
        }
    }
    scoring->n_scored += n_tokens;
    for (size_t model = 0; model < scoring->n_models; model++)
        if (!isfinite(scoring->sums[SURPRISE + model]))
            return blame(scoring, model,
                         infer_runtime_fail_not_finite(&scoring->runtimes[model], err), err);
    return 0;
}

/* The first half is only context. Each token of the second predicts its successor in the chunk. */
static int score_chunk(struct scoring *scoring, const int32_t *tokens, struct gguf_error *err)
{
    struct infer_perplexity *result = scoring->result;
    size_t n_tokens = result->chunk_tokens, n_context = n_tokens / 2;
    struct infer_sequence_state *states[2] = {0};
    int rc = 0;
    for (size_t model = 0; model < scoring->n_models; model++) {
        if ((states[model] = infer_sequence_state_new(scoring->runtimes[model].model)))
            infer_sequence_state_set_context(states[model], n_tokens);
        else
            rc = gguf_fail_memory(err);
    }
    for (size_t at = 0, n_fed; rc == 0 && at < n_tokens - 1; at += n_fed) {
        result->n_read = result->n_done * n_tokens + at;
        scoring->progressed(scoring->context, result);
        bool is_scored = at >= n_context;
        n_fed = is_scored ? GGUF_MIN(n_tokens - 1 - at, SCORED_AT_ONCE)
                          : GGUF_MIN(n_context - at, INFER_STEP_TOKENS);
        for (size_t model = 0; rc == 0 && model < scoring->n_models; model++) {
            struct infer_segment segment = {.state = states[model],
                                            .tokens = tokens + at,
                                            .n_tokens = n_fed,
                                            .n_logits = is_scored * n_fed};
            rc = infer_runtime_step(&scoring->runtimes[model], &segment, 1, err);
            rc = blame(scoring, model, rc, err);
        }
        if (rc == 0 && is_scored)
            rc = add_scores(scoring, tokens + at + 1, n_fed, err);
    }
    infer_sequence_state_free(states[0]);
    infer_sequence_state_free(states[1]);
    return rc;
}

static struct infer_estimate mean_of(const struct scoring *scoring, size_t measure)
{
    double count = (double)scoring->n_scored;
    double mean = scoring->sums[measure] / count;
    double variance = fmax(scoring->sums_of_squares[measure] / count - mean * mean, 0);
    return (struct infer_estimate){mean, sqrt(variance / fmax(count - 1, 1))};
}

static int score_chunks(struct scoring *scoring, int32_t *tokens, struct gguf_error *err)
{
    struct infer_perplexity *result = scoring->result;
    const struct infer_vocab_info *info = infer_vocab_info(scoring->lexicons[0]->vocab);
    for (; result->n_done < result->n_chunks; result->n_done++) {
        int32_t *chunk = tokens + result->n_done * result->chunk_tokens;
        if (info->add_bos)
            chunk[0] = info->bos;
        int rc = score_chunk(scoring, chunk, err);
        if (rc < 0)
            return rc;
        for (size_t model = 0; model < scoring->n_models; model++) {
            struct infer_estimate surprise = mean_of(scoring, SURPRISE + model);
            double value = exp(surprise.value);
            result->perplexities[model] =
                (struct infer_estimate){value, value * surprise.uncertainty};
        }
        result->divergence = mean_of(scoring, DIVERGENCE);
        result->agreement = mean_of(scoring, AGREEMENT);
    }
    return 0;
}

/* As llama.cpp reads a file that is at home on its system: with plain line feeds, without the last,
 * and with no control tokens. */
static int tokenize_file(const struct infer_lexicon *lexicon, struct gguf_str text,
                         struct infer_tokens *tokens, struct gguf_error *err)
{
    const struct infer_vocab_info *info = infer_vocab_info(lexicon->vocab);
    if (gguf_str_starts(text, "\xff\xfe") || gguf_str_starts(text, "\xfe\xff"))
        return gguf_fail(err, -EILSEQ, "the text is in UTF-16; convert it with iconv -t UTF-8");
    text = gguf_skip_mark(text);
    struct gguf_buf plain = {0};
    for (struct gguf_str line; gguf_line_next(&text, &line);) {
        gguf_buf_put(&plain, line);
        gguf_buf_puts(&plain, text.n_bytes > 0 ? "\n" : "");
    }
    int rc = gguf_buf_check(&plain, err);
    if (rc == 0 && info->add_bos)
        rc = infer_tokens_add(tokens, info->bos, err);
    if (rc == 0)
        rc = infer_tokenize(lexicon->vocab, gguf_buf_str(&plain),
                            &(struct infer_text_range){0, plain.n_bytes}, 1, tokens, err);
    gguf_buf_free(&plain);
    return rc < 0 ? rc : infer_lexicon_check(lexicon, tokens, err);
}

static int count_chunks(size_t n_tokens, struct infer_perplexity *result, struct gguf_error *err)
{
    if (result->chunk_tokens < MIN_CHUNK_TOKENS)
        return gguf_fail(err, -ERANGE, "nothing is scored in so short a context; give at least %d",
                         MIN_CHUNK_TOKENS);
    result->n_chunks = n_tokens / result->chunk_tokens;
    if (result->n_chunks == 0)
        return gguf_fail(err, -ENODATA,
                         "the text is %zu tokens but a chunk takes %zu; give more text or a "
                         "smaller -o context",
                         n_tokens, result->chunk_tokens);
    if (result->max_chunks > 0)
        result->n_chunks = GGUF_MIN(result->n_chunks, result->max_chunks);
    return 0;
}

#define OTHER_VOCABULARY "the vocabularies differ, so predictions cannot be compared: "

static int check_vocabularies(const struct infer_lexicon *a, const struct infer_lexicon *b,
                              struct gguf_error *err)
{
    if (a->facts.n_vocab != b->facts.n_vocab)
        return gguf_fail(err, -EINVAL,
                         OTHER_VOCABULARY "A has %zu tokens and B has %zu; leave out --text",
                         a->facts.n_vocab, b->facts.n_vocab);
    for (int32_t id = 0; (size_t)id < a->facts.n_vocab; id++) {
        struct gguf_str in_a = infer_vocab_spelling(a->vocab, id);
        struct gguf_str in_b = infer_vocab_spelling(b->vocab, id);
        if (!gguf_str_equal(in_a, in_b))
            return gguf_fail(err, -EINVAL,
                             OTHER_VOCABULARY "token %d is %s in A and %s in B; leave out --text",
                             (int)id, gguf_quote(in_a).text, gguf_quote(in_b).text);
    }
    return 0;
}

static int load_models(struct scoring *scoring, const struct infer_settings *settings,
                       struct gguf_error *err)
{
    scoring->progressed(scoring->context, scoring->result);
    struct infer_compute *compute;
    int rc = infer_compute_new((size_t)settings->threads, settings->isa, &compute, err);
    if (rc < 0)
        return rc;
    scoring->runtimes[0].compute = scoring->runtimes[1].compute = compute;
    /* Our own rounding would add more divergence than Q8_0 does. */
    if (scoring->n_models == 2)
        infer_compute_make_precise(compute);
    for (size_t model = 0; rc == 0 && model < scoring->n_models; model++) {
        bool has_packed;
        rc = infer_runtime_bind(&scoring->runtimes[model], scoring->result->models[model], settings,
                                &has_packed, err);
        rc = blame(scoring, model, rc, err);
    }
    scoring->result->is_loaded = true;
    return rc;
}

int infer_perplexity(const struct infer_options *options, struct gguf_str text,
                     infer_perplexity_fn *progressed, void *context,
                     struct infer_perplexity *result, struct gguf_error *err)
{
    struct scoring scoring = {result, progressed, context, .n_models = result->models[1] ? 2 : 1};
    struct infer_settings settings;
    struct infer_tokens tokens = {0};
    result->chunk_tokens = infer_options_has(options, "context") ? SIZE_MAX : DEFAULT_CHUNK_TOKENS;
    int rc = 0;
    for (size_t model = 0; rc == 0 && model < scoring.n_models; model++) {
        infer_options_resolve(options, result->models[model], &settings);
        result->chunk_tokens = GGUF_MIN(result->chunk_tokens, (size_t)settings.context);
        rc = infer_lexicon_new(result->models[model], &scoring.lexicons[model], err);
        rc = blame(&scoring, model, rc, err);
    }
    if (rc == 0 && scoring.n_models == 2)
        rc = check_vocabularies(scoring.lexicons[0], scoring.lexicons[1], err);
    if (rc == 0)
        rc = tokenize_file(scoring.lexicons[0], text, &tokens, err);
    if (rc == 0)
        rc = count_chunks(tokens.n_ids, result, err);
    if (rc == 0)
        rc = load_models(&scoring, &settings, err);
    if (rc == 0)
        rc = score_chunks(&scoring, tokens.ids, err);
    scoring.runtimes[1].compute = NULL;
    for (size_t model = 0; model < scoring.n_models; model++) {
        infer_runtime_free(&scoring.runtimes[model]);
        infer_lexicon_unref(scoring.lexicons[model]);
    }
    infer_tokens_free(&tokens);
    return rc;
}
