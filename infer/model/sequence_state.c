/* A sequence's KV caches and recurrent state, and going back in them; see sequence_state.h. */
#include "infer/model/sequence_state.h"

#include <stdlib.h>

/* The next turn's prompt often drops the last few tokens of this one, such as an opened <think>. */
#define PROMPT_TAIL 8

static void free_layers(struct infer_layer_state *layers, size_t n_layers)
{
    for (size_t i = 0; layers && i < n_layers; i++) {
        infer_kv_free(layers[i].kv);
        free(layers[i].recurrent);
    }
    free(layers);
}

static void drop(const struct infer_sequence_state *state, struct infer_checkpoint *checkpoint)
{
    free_layers(checkpoint->layers, state->n_layers);
    *checkpoint = (struct infer_checkpoint){0};
}

void infer_sequence_state_free(struct infer_sequence_state *state)
{
    if (!state)
        return;
    for (size_t i = 0; i < INFER_N_CHECKPOINTS; i++)
        drop(state, &state->checkpoints[i]);
    free_layers(state->layers, state->n_layers);
    free(state->hiddens);
    free(state);
}

static bool add_layer(struct infer_sequence_state *state, const struct infer_hparams *hp,
                      size_t index)
{
    const struct infer_layer_shape *shape = &hp->layers[index];
    const struct infer_recurrent_shape *recurrent = &hp->recurrent;
    struct infer_layer_state *layer = &state->layers[index];
    layer->is_windowed = shape->attention_type == INFER_LOCAL;
    state->needs_checkpoints |= layer->is_windowed || shape->is_recurrent;
    if (!shape->is_recurrent)
        return !shape->mixer || (layer->kv = infer_kv_new(&shape->kv));
    state->n_recurrent_floats = recurrent->n_heads * recurrent->d_key * recurrent->d_value +
                                (recurrent->d_conv - 1) * recurrent->d_input;
    layer->recurrent =
        calloc(state->n_recurrent_floats + INFER_MAX_TENTATIVE * recurrent->d_input, sizeof(float));
    return layer->recurrent;
}

struct infer_sequence_state *infer_sequence_state_of(const struct infer_hparams *hp,
                                                     bool has_long_rope)
{
    struct infer_sequence_state *state = calloc(1, sizeof *state);
    if (!state)
        return NULL;
    state->long_context = has_long_rope ? hp->ropes[INFER_GLOBAL].original_context : 0;
    state->is_long = has_long_rope && hp->n_context > state->long_context;
    state->n_layers = hp->n_stateful_layers + hp->has_predictor;
    state->layers = calloc(state->n_layers, sizeof *state->layers);
    bool is_whole =
        state->layers && (!hp->has_predictor ||
                          (state->hiddens = calloc(INFER_N_HIDDENS * hp->d_model, sizeof(float))));
    for (size_t i = 0; is_whole && i < state->n_layers; i++)
        is_whole = add_layer(state, hp, i);
    if (is_whole)
        return state;
    infer_sequence_state_free(state);
    return NULL;
}

size_t infer_sequence_state_length(const struct infer_sequence_state *state)
{
    return state->length;
}

static size_t clear(struct infer_sequence_state *state)
{
    for (size_t i = 0; i < INFER_N_CHECKPOINTS; i++)
        drop(state, &state->checkpoints[i]);
    for (size_t i = 0; i < state->n_layers; i++)
        if (state->layers[i].recurrent)
            memset(state->layers[i].recurrent, 0, state->n_recurrent_floats * sizeof(float));
    return state->length = state->n_settled = 0;
}

void infer_sequence_state_set_context(struct infer_sequence_state *state, size_t n_context)
{
    bool is_long = state->long_context > 0 && n_context > state->long_context;
    if (is_long != state->is_long)
        clear(state);
    state->is_long = is_long;
}

static bool can_resume(const struct infer_sequence_state *state, size_t position)
{
    for (size_t i = 0; i < state->n_layers; i++)
        if (state->layers[i].kv && !infer_kv_can_resume(state->layers[i].kv, position))
            return false;
    return state->n_recurrent_floats == 0 || position >= state->n_settled;
}

static bool copy_windows(struct infer_layer_state *to, const struct infer_layer_state *from,
                         size_t n_layers, size_t position)
{
    for (size_t i = 0; i < n_layers; i++) {
        if (!to[i].is_windowed)
            continue;
        struct infer_kv *copy = infer_kv_copy(from[i].kv, position);
        if (!copy)
            return false;
        infer_kv_free(to[i].kv);
        to[i].kv = copy;
    }
    return true;
}

static size_t restore(struct infer_sequence_state *state, const struct infer_checkpoint *checkpoint)
{
    if (checkpoint->position == 0 ||
        !copy_windows(state->layers, checkpoint->layers, state->n_layers, checkpoint->position))
        return clear(state);
    for (size_t i = 0; i < state->n_layers; i++)
        if (state->layers[i].recurrent)
            memcpy(state->layers[i].recurrent, checkpoint->layers[i].recurrent,
                   state->n_recurrent_floats * sizeof(float));
    return state->length = state->n_settled = checkpoint->position;
}

size_t infer_sequence_state_cut(struct infer_sequence_state *state, size_t n_tokens)
{
    if (n_tokens == 0) {
        state->wanted_position = 0;
        return clear(state);
    }
    if (n_tokens >= state->length)
        return state->length;
    struct infer_checkpoint *latest = state->checkpoints;
    for (size_t i = 0; i < INFER_N_CHECKPOINTS; i++) {
        if (state->checkpoints[i].position > n_tokens)
            drop(state, &state->checkpoints[i]);
        if (state->checkpoints[i].position > latest->position)
            latest = &state->checkpoints[i];
    }
    if (can_resume(state, n_tokens)) {
        state->n_settled = GGUF_MIN(state->n_settled, n_tokens);
        return state->length = n_tokens;
    }
    state->wanted_position = n_tokens;
    return restore(state, latest);
}

/* The layers that a copy of at most *position tokens would be made from. *position is lowered. */
static const struct infer_layer_state *find_source(const struct infer_sequence_state *state,
                                                   size_t *position)
{
    size_t wanted =
        GGUF_MIN(*position, state->n_recurrent_floats ? state->n_settled : state->length);
    *position = wanted;
    if (can_resume(state, wanted))
        return state->layers;
    const struct infer_layer_state *layers = NULL;
    *position = 0;
    for (size_t i = 0; i < INFER_N_CHECKPOINTS; i++) {
        const struct infer_checkpoint *checkpoint = &state->checkpoints[i];
        if (checkpoint->position > *position && checkpoint->position <= wanted) {
            *position = checkpoint->position;
            layers = checkpoint->layers;
        }
    }
    return layers;
}

size_t infer_sequence_state_reach(const struct infer_sequence_state *state, size_t n_tokens)
{
    find_source(state, &n_tokens);
    return n_tokens;
}

void infer_sequence_state_adopt(struct infer_sequence_state *state,
                                const struct infer_sequence_state *donor, size_t n_tokens)
{
    size_t position = n_tokens;
    const struct infer_layer_state *source = find_source(donor, &position);
    if (position > state->length && donor->is_long == state->is_long) {
        clear(state);
        for (size_t i = 0; i < state->n_layers; i++) {
            struct infer_layer_state *layer = &state->layers[i];
            if (layer->recurrent)
                memcpy(layer->recurrent, source[i].recurrent,
                       state->n_recurrent_floats * sizeof(float));
            if (!layer->kv)
                continue;
            struct infer_kv *copy =
                infer_kv_copy((layer->is_windowed ? source : donor->layers)[i].kv, position);
            if (!copy) {
                clear(state);
                return;
            }
            infer_kv_free(layer->kv);
            layer->kv = copy;
        }
        state->length = state->n_settled = position;
    }
    if (n_tokens > state->length)
        state->wanted_position = n_tokens;
}

size_t infer_sequence_state_bytes(const struct infer_sequence_state *state, size_t n_tokens)
{
    size_t n_bytes = 0;
    for (size_t i = 0; i < state->n_layers; i++) {
        const struct infer_layer_state *layer = &state->layers[i];
        size_t n_copies = layer->is_windowed || layer->recurrent ? 1 + INFER_N_CHECKPOINTS : 1;
        if (layer->kv)
            n_bytes += n_copies * infer_kv_bytes(layer->kv, n_tokens);
        if (layer->recurrent)
            n_bytes += n_copies * state->n_recurrent_floats * sizeof(float);
    }
    return n_bytes;
}

size_t infer_segment_settled_end(const struct infer_segment *segment)
{
    const struct infer_sequence_state *state = segment->state;
    size_t end = state->length + segment->n_tokens;
    if (segment->is_tentative && end - state->n_settled <= INFER_MAX_TENTATIVE)
        return state->n_settled;
    size_t n_tentative = segment->n_logits > 0 ? segment->n_logits - 1 : 0;
    return n_tentative > INFER_MAX_TENTATIVE ? end : end - n_tentative;
}

static void plan(struct infer_sequence_state *state, struct infer_checkpoint *checkpoint,
                 size_t position)
{
    if (!checkpoint->layers) {
        checkpoint->layers = calloc(state->n_layers, sizeof *checkpoint->layers);
        bool is_whole = checkpoint->layers;
        for (size_t i = 0; is_whole && i < state->n_layers; i++) {
            checkpoint->layers[i].is_windowed = state->layers[i].is_windowed;
            if (state->layers[i].recurrent)
                is_whole = (checkpoint->layers[i].recurrent =
                                calloc(state->n_recurrent_floats, sizeof(float)));
        }
        if (!is_whole) {
            drop(state, checkpoint);
            return;
        }
    }
    checkpoint->position = position;
    checkpoint->is_due = true;
}

void infer_sequence_state_begin(const struct infer_segment *segment)
{
    struct infer_sequence_state *state = segment->state;
    if (!state->needs_checkpoints)
        return;
    size_t start = state->length, end = GGUF_MAX(infer_segment_settled_end(segment), start);
    bool ends_prompt = segment->n_logits > 0 && segment->n_tokens > segment->n_logits;
    size_t near_end = end - GGUF_MIN(end - start, PROMPT_TAIL);
    if (ends_prompt && near_end > 0)
        plan(state, &state->checkpoints[INFER_PROMPT_CHECKPOINT], near_end);
    if (state->wanted_position > start && state->wanted_position <= end) {
        plan(state, &state->checkpoints[INFER_CUT_CHECKPOINT], state->wanted_position);
        state->wanted_position = 0;
    }
}

void infer_sequence_state_end(const struct infer_segment *segment)
{
    struct infer_sequence_state *state = segment->state;
    for (size_t i = 0; i < INFER_N_CHECKPOINTS; i++) {
        struct infer_checkpoint *checkpoint = &state->checkpoints[i];
        if (checkpoint->is_due &&
            !copy_windows(checkpoint->layers, state->layers, state->n_layers, checkpoint->position))
            drop(state, checkpoint);
        checkpoint->is_due = false;
    }
    state->n_settled = infer_segment_settled_end(segment);
    state->length += segment->n_tokens;
}
