/* Loading on first use, and following edits without packing the weights again.
 *
 * An edit costs only what it touches. One of a name or of the tokenizer changes no arithmetic, and
 * everything stays. One of a key such as the RoPE base keeps the weights, but not the caches. Only
 * other tensors, as their content ids tell, are read again. */
#include "infer/engine/runtime.h"

#include <float.h>
#include <stdlib.h>

#include "gguf/base/waiting.h"
#include "gguf/check/data.h"

double infer_now(void)
{
    return 1e-9 * (double)gguf_now_ns();
}

static bool bears_on_arithmetic(struct gguf_str key_name)
{
    return gguf_str_is(key_name, "general.architecture") ||
           !(gguf_str_starts(key_name, "general.") || gguf_str_starts(key_name, "tokenizer."));
}

static bool has_keys_of(const struct gguf_snapshot *snapshot, const struct gguf_snapshot *other)
{
    for (size_t i = 0; i < other->n_keys; i++) {
        struct gguf_str name = other->keys[i].name;
        if (!bears_on_arithmetic(name))
            continue;
        const struct gguf_key *key = gguf_snapshot_key(snapshot, name);
        if (!key || !gguf_value_equal(&key->value, &gguf_snapshot_key(other, name)->value))
            return false;
    }
    return true;
}

static bool compute_alike(const struct gguf_snapshot *a, const struct gguf_snapshot *b)
{
    return a == b || (gguf_snapshot_same_tensors(a, b) && has_keys_of(a, b) && has_keys_of(b, a));
}

static bool compute_suits(const struct infer_compute *compute,
                          const struct infer_settings *settings)
{
    return compute && infer_compute_threads(compute) == (size_t)settings->threads &&
           strcmp(infer_compute_isa(compute), settings->isa) == 0;
}

bool infer_runtime_suits(const struct infer_runtime *runtime, const struct gguf_snapshot *snapshot,
                         const struct infer_settings *settings)
{
    return runtime->model && compute_suits(runtime->compute, settings) &&
           compute_alike(runtime->snapshot, snapshot);
}

static int bind_compute(struct infer_runtime *runtime, const struct infer_settings *settings,
                        struct gguf_error *err)
{
    if (compute_suits(runtime->compute, settings))
        return 0;
    /* Kernel sets round differently, and an answer must not depend on what came before it. */
    if (!runtime->compute || strcmp(infer_compute_isa(runtime->compute), settings->isa) != 0)
        runtime->epoch++;
    infer_compute_free(runtime->compute);
    runtime->compute = NULL;
    int rc = infer_compute_new((size_t)settings->threads, settings->isa, &runtime->compute, err);
    if (rc == 0)
        infer_compute_watch(runtime->compute, runtime->stop);
    return rc;
}

static void free_model(struct infer_runtime *runtime)
{
    infer_model_free(runtime->model);
    gguf_snapshot_unref(runtime->snapshot);
    free(runtime->logits);
    *runtime = (struct infer_runtime){.stop = runtime->stop,
                                      .drafter = runtime->drafter,
                                      .compute = runtime->compute,
                                      .epoch = runtime->epoch + 1};
}

static int load(struct infer_runtime *runtime, struct gguf_snapshot *snapshot,
                struct gguf_error *err)
{
    struct infer_model *model = runtime->model;
    runtime->model = NULL;
    free_model(runtime);
    int rc = model ? infer_model_reload(model, runtime->compute, snapshot, err)
                   : infer_model_load(runtime->compute, snapshot, &model, err);
    /* Its logits may well look sound, and it would talk nonsense without a word of why. */
    if (rc == 0)
        rc = gguf_refuse_unfinished(snapshot, err);
    if (rc < 0) {
        infer_model_free(model);
        return rc;
    }
    runtime->model = model;
    runtime->n_vocab = infer_model_facts(model)->n_vocab;
    return 0;
}

int infer_runtime_bind(struct infer_runtime *runtime, struct gguf_snapshot *snapshot,
                       const struct infer_settings *settings, bool *has_packed,
                       struct gguf_error *err)
{
    int rc = bind_compute(runtime, settings, err);
    if (rc < 0)
        return rc;
    bool keeps_states = true;
    if (runtime->model && !compute_alike(runtime->snapshot, snapshot))
        rc = infer_model_update(runtime->model, snapshot, &keeps_states, err);
    runtime->epoch += !keeps_states;
    *has_packed = rc == -ESTALE || !runtime->model;
    if (*has_packed)
        rc = load(runtime, snapshot, err);
    if (rc < 0)
        return rc;
    gguf_snapshot_ref(snapshot);
    gguf_snapshot_unref(runtime->snapshot);
    runtime->snapshot = snapshot;
    return 0;
}

int infer_runtime_step(struct infer_runtime *runtime, const struct infer_segment *segments,
                       size_t n_segments, struct gguf_error *err)
{
    size_t n_logits = 0;
    for (size_t i = 0; i < n_segments; i++)
        n_logits += segments[i].n_logits;
    if (n_logits > runtime->max_logits) {
        free(runtime->logits);
        runtime->logits = calloc(n_logits, runtime->n_vocab * sizeof *runtime->logits);
        runtime->max_logits = runtime->logits ? n_logits : 0;
        if (!runtime->logits)
            return gguf_fail_memory(err);
    }
    return infer_model_step(runtime->model, runtime->compute, segments, n_segments, runtime->logits,
                            err);
}

int infer_runtime_feed(struct infer_runtime *runtime, struct infer_sequence_state *state,
                       const int32_t *tokens, size_t n_tokens, bool wants_logits,
                       struct gguf_error *err)
{
    int rc = 0;
    for (size_t at = 0; rc == 0 && at < n_tokens; at += INFER_STEP_TOKENS) {
        size_t n_left = n_tokens - at;
        struct infer_segment segment = {.state = state,
                                        .tokens = tokens + at,
                                        .n_tokens = GGUF_MIN(n_left, INFER_STEP_TOKENS),
                                        .n_logits = wants_logits && n_left <= INFER_STEP_TOKENS};
        rc = infer_runtime_step(runtime, &segment, 1, err);
    }
    return rc;
}

static bool is_not_stopping(const void *stop, uint64_t n_bytes_done, uint64_t n_bytes_total)
{
    (void)n_bytes_done;
    (void)n_bytes_total;
    return !stop || !*(const atomic_bool *)stop;
}

/* The weights are searched once for any number of jobs. */
static int blame(struct infer_runtime *runtime, const char *symptom, struct gguf_error *err)
{
    struct gguf_error *damage = &runtime->damage;
    if (runtime->examined_epoch != runtime->epoch) {
        struct gguf_watcher watcher = {is_not_stopping, runtime->stop};
        struct gguf_error failure;
        if (gguf_find_damage(runtime->snapshot, damage, watcher, &failure) < 0)
            return gguf_fail(err, -EDOM, "the model %s, and %s", symptom, failure.message);
        runtime->examined_epoch = runtime->epoch;
    }
    return gguf_fail(err, -EDOM, "the model %s: %s", symptom,
                     damage->message[0] ? damage->message
                                        : "no tensor looks damaged, so a key may be wrong; undo "
                                          "the last edit, or see what ggufs check --data says");
}

int infer_runtime_fail_not_finite(struct infer_runtime *runtime, struct gguf_error *err)
{
    return blame(runtime, "computes NaN or infinity", err);
}

int infer_runtime_check_logits(struct infer_runtime *runtime, const float *logits,
                               struct gguf_error *err)
{
    if (gguf_find_beyond(logits, runtime->n_vocab, FLT_MAX) < runtime->n_vocab)
        return infer_runtime_fail_not_finite(runtime, err);
    for (size_t id = 1; id < runtime->n_vocab; id++)
        if (logits[id] != logits[0])
            return 0;
    return blame(runtime, "finds all tokens equally likely", err);
}

void infer_runtime_free(struct infer_runtime *runtime)
{
    free_model(runtime);
    if (runtime->drafter)
        infer_drafter_free(runtime->drafter);
    infer_compute_free(runtime->compute);
    runtime->compute = NULL;
}
