/* Perplexity, with the chunks and the scoring of llama-perplexity. */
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

struct tally {
    double sum; /* of the negative log-likelihoods */
    double sum_of_squares;
    size_t count;
};

struct scoring {
    const struct infer_runtime *runtime;
    const int32_t *next_tokens;
    double surprises[SCORED_AT_ONCE];
};

static void score_token(void *context, size_t index, size_t thread)
{
    (void)thread;
    struct scoring *scoring = context;
    size_t n_vocab = scoring->runtime->n_vocab;
    const float *logits = scoring->runtime->logits + index * n_vocab;
    float best = infer_maximum(scoring->runtime->compute, logits, n_vocab);
    double total = 0;
    for (size_t id = 0; id < n_vocab; id++)
        total += expf(logits[id] - best);
    scoring->surprises[index] = log(total) + best - logits[scoring->next_tokens[index]];
}

/* The first half is only context. Each token of the second predicts its successor in the chunk. */
static int score_chunk(struct infer_runtime *runtime, const int32_t *tokens, size_t n_tokens,
                       struct tally *tally, struct gguf_error *err)
{
    struct infer_sequence_state *state = infer_sequence_state_new(runtime->model);
    if (!state)
        return gguf_fail_memory(err);
    infer_sequence_state_set_context(state, n_tokens);
    int rc = infer_runtime_feed(runtime, state, tokens, n_tokens / 2, false, err);
    for (size_t at = n_tokens / 2; rc == 0 && at < n_tokens - 1; at += SCORED_AT_ONCE) {
        size_t n_scored = GGUF_MIN(n_tokens - 1 - at, SCORED_AT_ONCE);
        struct infer_segment segment = {state, tokens + at, n_scored, n_scored};
        rc = infer_runtime_step(runtime, &segment, 1, err);
        if (rc < 0)
            break;
        struct scoring scoring = {.runtime = runtime, .next_tokens = tokens + at + 1};
        infer_parallel(runtime->compute, n_scored, score_token, &scoring);
        for (size_t i = 0; i < n_scored; i++) {
            tally->sum += scoring.surprises[i];
            tally->sum_of_squares += scoring.surprises[i] * scoring.surprises[i];
        }
        tally->count += n_scored;
    }
    infer_sequence_state_free(state);
    return rc;
}

static int score_chunks(struct infer_runtime *runtime, const struct infer_vocab_info *info,
                        int32_t *tokens, struct infer_perplexity *result, struct gguf_error *err)
{
    struct tally tally = {0};
    for (result->n_done = 0; result->n_done < result->n_chunks;) {
        int32_t *chunk = tokens + result->n_done * result->chunk_tokens;
        if (info->add_bos)
            chunk[0] = info->bos;
        int rc = score_chunk(runtime, chunk, result->chunk_tokens, &tally, err);
        if (rc < 0)
            return rc;
        double count = (double)tally.count;
        double mean = tally.sum / count;
        if (!isfinite(mean))
            return gguf_fail(err, -EDOM, INFER_NOT_FINITE);
        double variance = fmax(tally.sum_of_squares / count - mean * mean, 0);
        result->value = exp(mean);
        result->uncertainty = result->value * sqrt(variance / fmax(count - 1, 1));
        result->n_done++;
        if (result->after_chunk)
            result->after_chunk(result);
    }
    return 0;
}

/* As llama.cpp reads a file: without one final newline, and with no control tokens. */
static int tokenize_file(const struct infer_lexicon *lexicon, struct gguf_str text,
                         struct infer_tokens *tokens, struct gguf_error *err)
{
    const struct infer_vocab_info *info = infer_vocab_info(lexicon->vocab);
    if (gguf_str_starts(text, "\xff\xfe") || gguf_str_starts(text, "\xfe\xff"))
        return gguf_fail(err, -EILSEQ, "the text is in UTF-16; convert it with iconv -t UTF-8");
    text = gguf_skip_mark(text);
    text.n_bytes -= gguf_str_ends(text, "\n");
    int rc = info->add_bos ? infer_tokens_add(tokens, info->bos, err) : 0;
    if (rc == 0)
        rc = infer_tokenize(lexicon->vocab, text, &(struct infer_text_range){0, text.n_bytes}, 1,
                            tokens, err);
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

int infer_perplexity(struct gguf_snapshot *snapshot, const struct infer_options *options,
                     struct gguf_str text, struct infer_perplexity *result, struct gguf_error *err)
{
    struct infer_settings settings;
    infer_options_resolve(options, snapshot, &settings);
    result->chunk_tokens = (size_t)settings.context;
    if (!infer_options_has(options, "context"))
        result->chunk_tokens = GGUF_MIN(result->chunk_tokens, DEFAULT_CHUNK_TOKENS);
    struct infer_lexicon *lexicon;
    int rc = infer_lexicon_new(snapshot, &lexicon, err);
    if (rc < 0)
        return rc;
    struct infer_tokens tokens = {0};
    struct infer_runtime runtime = {0};
    bool has_packed;
    rc = tokenize_file(lexicon, text, &tokens, err);
    if (rc == 0)
        rc = count_chunks(tokens.n_ids, result, err);
    if (rc == 0)
        rc = infer_runtime_bind(&runtime, snapshot, &settings, &has_packed, err);
    if (rc == 0)
        rc = score_chunks(&runtime, infer_vocab_info(lexicon->vocab), tokens.ids, result, err);
    infer_runtime_free(&runtime);
    infer_tokens_free(&tokens);
    infer_lexicon_unref(lexicon);
    return rc;
}
