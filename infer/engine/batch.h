/* Generating answers, several in one forward pass. This is the scheduler's own state. */
#ifndef INFER_ENGINE_BATCH_H
#define INFER_ENGINE_BATCH_H

#include "infer/chat/reply.h"
#include "infer/engine/cache.h"
#include "infer/engine/state.h"
#include "infer/sample/answer.h"
#include "infer/sample/sampler.h"
#include "infer/sample/speculate.h"

struct infer_guessing {
    struct infer_speculation lookup, model;
    bool has_model;
    bool is_by_model; /* the latest guesses are */
    bool feeds_predictor;
};

struct infer_generation {
    /* What the engine passes on to the job. */
    enum infer_outcome outcome;
    struct infer_stats stats;
    struct gguf_buf text; /* new since the engine last emptied it */
    int code;
    struct gguf_error error;

    struct infer_settings settings;
    const struct infer_task *task;
    struct infer_prepared *prepared;
    const struct infer_array *outputs; /* [INFER_N_OUTPUTS] */
    const struct infer_lexicon *lexicon;
    struct infer_cache *cache; /* its tokens are the prompt and the answer so far */
    struct infer_sampler *sampler;
    struct infer_answer answer;
    struct infer_reply *reply; /* NULL if the answer is passed on as it is */
    struct gguf_buf unparsed;
    float *raw_logits; /* [n_vocab], before the sampler changes them; only for logprobs */
    struct infer_guessing guessing;
    double phase_start; /* of the prompt, then of decoding */
};

/* One of the token sequences that a forward pass can serve side by side. */
struct infer_sequence {
    struct infer_cache cache;
    struct infer_job *job; /* borrowed; NULL unless one runs */
    struct infer_generation generation;
    uint64_t last_use; /* when its latest job ended, on the scheduler's count */
};

/* Load what is needed; a failure is an outcome. The generation is {0} but for its stats. The job,
 * which is borrowed, gives up its prompt, and like the cache it must outlive the generation. */
void infer_generation_start(struct infer_generation *generation, struct infer_runtime *runtime,
                            struct infer_cache *cache, const struct infer_cache *donor,
                            struct infer_job *job);
/* How many more tokens the answer may have. */
size_t infer_generation_room(const struct infer_generation *generation);
/* Go on from logits[1 + n_guesses][n_vocab], which follow the last of the cache's tokens and each
 * of the guesses that lie just past the end of that list. */
void infer_generation_advance(struct infer_generation *generation, struct infer_runtime *runtime,
                              float *logits, size_t n_guesses);
void infer_generation_fail(struct infer_generation *generation, int code,
                           const struct gguf_error *error);
void infer_generation_free(struct infer_generation *generation);

/* For a model of these costs, if each guess reads that many bytes of weights. */
bool infer_guesses_may_pay(const struct infer_costs *costs, double n_bytes_to_guess);
/* Once the model is loaded. */
int infer_guessing_start(struct infer_generation *generation, struct infer_runtime *runtime,
                         struct gguf_error *err);
/* For a generation that decodes: put guesses just past the end of its tokens. Returns how many, or
 * a negative errno. */
int64_t infer_guess(struct infer_generation *generation, struct infer_runtime *runtime,
                    struct gguf_error *err);
/* Book a step, whether or not it had guesses. */
void infer_guessing_settle(struct infer_guessing *guessing, size_t n_guessed, size_t n_right);

/* One forward pass: a token for each that decodes, and a segment of the prompts of the others. */
void infer_batch_step(struct infer_runtime *runtime, struct infer_generation *const *running,
                      size_t n_running);

/* Under the lock, which is let go meanwhile: answer the first job of the queue, which embeds, and
 * as many of the next as go well with it. */
void infer_embed_next(struct infer_engine *engine, struct infer_runtime *runtime);

#endif
