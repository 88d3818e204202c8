/* One answer, from its prompt to its reason to stop. */
#include <math.h>
#include <stdlib.h>
#include <sys/random.h>

#include "infer/compute/vector.h"
#include "infer/engine/batch.h"
#include "infer/engine/records.h"
#include "infer/sample/logprobs.h"

void infer_generation_fail(struct infer_generation *generation, int code,
                           const struct gguf_error *error)
{
    generation->outcome = INFER_FAILED;
    generation->code = code;
    generation->error = *error;
}

static int choose_seed(struct infer_generation *generation, struct gguf_error *err)
{
    uint32_t *seed = &generation->stats.seed;
    *seed = (uint32_t)generation->settings.seed + generation->task->choice;
    if (generation->settings.seed < 0 && getrandom(seed, sizeof *seed, 0) < 0)
        return gguf_fail_errno(err, "cannot draw a seed, so set the option seed");
    return 0;
}

/* A plain answer that has a form is that alone, without the thought before it. */
static void keep_part(void *context, enum infer_reply_part part, struct gguf_str text)
{
    struct infer_generation *generation = context;
    if (generation->task->has_records)
        infer_record_put(&generation->text, (int)part, text);
    else if (part == INFER_CONTENT)
        gguf_buf_put(&generation->text, text);
}

static int set_up_answer(struct infer_generation *generation, size_t n_vocab,
                         struct gguf_error *err)
{
    const struct infer_task *task = generation->task;
    const struct infer_prepared *prepared = generation->prepared;
    if ((task->has_records || prepared->grammar) &&
        !(generation->reply =
              infer_reply_new(&prepared->turn, &task->tool_use, keep_part, generation)))
        return gguf_fail_memory(err);
    if (task->wants_logprobs && !(generation->raw_logits = calloc(n_vocab, sizeof(float))))
        return gguf_fail_memory(err);
    int rc = infer_sampler_new(&generation->settings, generation->stats.seed, n_vocab,
                               &generation->sampler, err);
    if (rc == 0 && prepared->constraint)
        infer_sampler_constrain(generation->sampler, prepared->constraint);
    return rc;
}

static int load(struct infer_generation *generation, struct infer_runtime *runtime,
                struct gguf_snapshot *snapshot, const struct infer_cache *donor,
                struct gguf_error *err)
{
    const struct infer_settings *settings = &generation->settings;
    struct infer_prepared *prepared = generation->prepared;
    struct infer_stats *stats = &generation->stats;
    int rc = infer_runtime_bind(runtime, snapshot, settings, &stats->has_packed, err);
    if (rc == 0)
        rc = infer_cache_take(generation->cache, donor, runtime, prepared->context,
                              &prepared->prompt, err);
    if (rc == 0)
        rc = choose_seed(generation, err);
    if (rc == 0)
        rc = infer_guessing_start(generation, runtime, err);
    if (rc < 0)
        return rc;
    stats->n_reused = infer_sequence_state_length(generation->cache->state);
    stats->n_threads = infer_compute_threads(runtime->compute);
    stats->kernels = settings->isa;
    return set_up_answer(generation, runtime->n_vocab, err);
}

void infer_generation_start(struct infer_generation *generation, struct infer_runtime *runtime,
                            struct infer_cache *cache, const struct infer_cache *donor,
                            struct infer_job *job)
{
    double start = infer_now();
    generation->outcome = INFER_RUNNING;
    generation->cache = cache;
    generation->task = &job->task;
    generation->prepared = &job->prepared;
    generation->outputs = job->outputs;
    generation->settings = job->prepared.settings;
    generation->lexicon = job->prepared.lexicon;
    generation->answer.stops = job->prepared.settings.stop;
    struct gguf_error err;
    int rc = load(generation, runtime, job->request.snapshot, donor, &err);
    if (rc < 0)
        infer_generation_fail(generation, rc, &err);
    generation->phase_start = infer_now();
    generation->stats.load_seconds += generation->phase_start - start;
}

void infer_generation_free(struct infer_generation *generation)
{
    infer_sampler_free(generation->sampler);
    infer_reply_free(generation->reply);
    free(generation->raw_logits);
    gguf_buf_free(&generation->unparsed);
    gguf_buf_free(&generation->answer.held);
    gguf_buf_free(&generation->text);
}

size_t infer_generation_room(const struct infer_generation *generation)
{
    const struct infer_settings *settings = &generation->settings;
    size_t room = generation->cache->context - generation->cache->tokens.n_ids;
    if (settings->max_tokens < 0)
        return room;
    return GGUF_MIN(room, (size_t)settings->max_tokens - generation->stats.n_generated);
}

static void end_if_no_room(struct infer_generation *generation)
{
    if (generation->outcome != INFER_RUNNING || infer_generation_room(generation) > 0)
        return;
    bool is_at_max = (int64_t)generation->stats.n_generated == generation->settings.max_tokens;
    generation->outcome = is_at_max ? INFER_AT_MAX_TOKENS : INFER_AT_FULL_CONTEXT;
}

static void rule_out(const struct infer_tokens *tokens, float *logits)
{
    for (size_t i = 0; i < tokens->n_ids; i++)
        logits[tokens->ids[i]] = -INFINITY;
}

/* The id, or a negative errno. */
static int32_t choose(struct infer_generation *generation, struct infer_runtime *runtime,
                      float *logits, struct gguf_error *err)
{
    const struct infer_lexicon *lexicon = generation->lexicon;
    const struct infer_tokens *tokens = &generation->cache->tokens;
    /* Damage that the sampler would not notice shows in every token's logits, so one will do. */
    bool is_first = generation->stats.n_generated == 0;
    int rc = is_first ? infer_runtime_check_logits(runtime, logits, err) : 0;
    if (rc < 0)
        return rc;
    if (generation->raw_logits)
        memcpy(generation->raw_logits, logits, runtime->n_vocab * sizeof *logits);
    infer_bias_apply(&generation->prepared->bias, logits);
    rule_out(&lexicon->suppressed, logits);
    if (generation->settings.ignore_eos)
        rule_out(&lexicon->end_tokens, logits);
    int32_t id =
        infer_sample(generation->sampler, runtime->compute, logits, tokens->ids, tokens->n_ids);
    bool is_all_banned = id < 0 && generation->settings.logit_bias.n_bytes > 0 &&
                         infer_maximum(runtime->compute, logits, runtime->n_vocab) == -INFINITY;
    if (id == INFER_NO_TOKEN_FITS || is_all_banned)
        return gguf_fail(err, -ERANGE,
                         "no token is left that could come next; ban fewer with logit_bias, or "
                         "loosen the schema");
    return id < 0 ? infer_runtime_fail_not_finite(runtime, err) : id;
}

static void put_token(struct infer_generation *generation, int32_t id)
{
    const struct infer_vocab *vocab = generation->lexicon->vocab;
    const struct infer_tokens *markers = &generation->prepared->markers;
    for (size_t i = 0; i < markers->n_ids; i++) {
        if (markers->ids[i] == id) {
            gguf_buf_put(&generation->answer.held, infer_vocab_spelling(vocab, id));
            return;
        }
    }
    infer_vocab_put_text(vocab, id, &generation->answer.held);
}

/* Pass on the text that is certain. */
static int release(struct infer_generation *generation, bool is_last, struct gguf_error *err)
{
    struct gguf_buf *text = generation->reply ? &generation->unparsed : &generation->text;
    if (infer_answer_release(&generation->answer, is_last, text) && !is_last)
        generation->outcome = INFER_AT_STOP_STRING;
    int rc = gguf_buf_check(text, err);
    if (rc == 0 && generation->reply) {
        rc = infer_reply_feed(generation->reply, gguf_buf_str(text), is_last, err);
        gguf_buf_cut(text, 0);
    }
    return rc;
}

/* Choose a token and add it to the answer, which may end with it. */
static int extend(struct infer_generation *generation, struct infer_runtime *runtime, float *logits,
                  struct gguf_error *err)
{
    struct infer_constraint *constraint = generation->prepared->constraint;
    int32_t id = choose(generation, runtime, logits, err);
    if (id < 0)
        return id;
    generation->stats.n_decoded += generation->stats.n_generated > 0;
    if (infer_vocab_is_end(generation->lexicon->vocab, id)) {
        generation->outcome = INFER_AT_END_TOKEN;
        return 0;
    }
    int rc = infer_tokens_add(&generation->cache->tokens, id, err);
    if (rc == 0)
        rc = infer_bias_count(&generation->prepared->bias, id, err);
    if (rc == 0 && constraint)
        rc = infer_constraint_accept(constraint, id, err);
    if (rc < 0)
        return rc;
    generation->stats.n_generated++;
    if (generation->raw_logits) {
        size_t start = infer_record_begin(&generation->text, INFER_LOGPROB);
        infer_put_logprob(generation->lexicon, generation->raw_logits, id,
                          generation->task->n_top_logprobs, &generation->text);
        infer_record_end(&generation->text, start);
    }
    put_token(generation, id);
    rc = release(generation, false, err);
    if (constraint && infer_constraint_is_finished(constraint))
        generation->outcome = INFER_AT_END_TOKEN;
    end_if_no_room(generation);
    return rc;
}

void infer_generation_advance(struct infer_generation *generation, struct infer_runtime *runtime,
                              float *logits, size_t n_guesses)
{
    struct infer_cache *cache = generation->cache;
    const struct infer_tokens *tokens = &cache->tokens;
    size_t n_known = tokens->n_ids;
    int32_t guesses[INFER_MAX_DRAFT];
    memcpy(guesses, tokens->ids + n_known, n_guesses * sizeof *guesses);
    bool was_in_prompt = generation->stats.n_generated == 0;
    struct gguf_error err;
    int rc = 0;
    size_t n_right = 0;
    end_if_no_room(generation);
    /* The logits after a guess count only if the model then chooses that very token. */
    while (rc == 0 && generation->outcome == INFER_RUNNING) {
        rc = extend(generation, runtime, logits + n_right * generation->lexicon->facts.n_vocab,
                    &err);
        size_t at = n_known + n_right;
        if (n_right == n_guesses || tokens->n_ids == at || tokens->ids[at] != guesses[n_right])
            break;
        n_right++;
    }
    if (n_right < n_guesses)
        infer_sequence_state_cut(cache->state, n_known + n_right);
    infer_guessing_settle(&generation->guessing, n_guesses, n_right);
    generation->stats.n_drafted += n_guesses;
    generation->stats.n_accepted += n_right;
    double now = infer_now();
    if (was_in_prompt)
        generation->phase_start = now;
    generation->stats.decode_seconds = now - generation->phase_start;

    if (rc == 0 && generation->outcome != INFER_RUNNING)
        rc = release(generation, true, &err);
    if (rc == 0 && (generation->answer.held.failed || generation->text.failed))
        rc = gguf_fail_memory(&err);
    if (rc < 0)
        infer_generation_fail(generation, rc, &err);
}
