/* A sequence's caches and recurrent state, and going back in them. */
#include "infer/model/sequence_state.h"

#include <stdlib.h>

/* The next turn's prompt often drops the last few tokens of this one, such as an opened <think>. */
#define PROMPT_TAIL 8

static void free_layers(struct infer_layer_memory *layers, size_t n_layers)
{
    for (size_t i = 0; layers && i < n_layers; i++) {
        infer_kv_free(layers[i].kv);
        free(layers[i].state);
    }
    free(layers);
}

static void drop(const struct infer_sequence_state *past, struct infer_checkpoint *checkpoint)
{
    free_layers(checkpoint->layers, past->n_layers);
    *checkpoint = (struct infer_checkpoint){0};
}

void infer_sequence_state_free(struct infer_sequence_state *past)
{
    if (!past)
        return;
    for (size_t i = 0; i < INFER_N_CHECKPOINTS; i++)
        drop(past, &past->checkpoints[i]);
    free_layers(past->layers, past->n_layers);
    free(past);
}

static bool add_layer(struct infer_sequence_state *past, const struct infer_hparams *hp,
                      size_t index)
{
    const struct infer_layer_shape *shape = &hp->layers[index];
    const struct infer_delta_shape *delta = &hp->delta;
    struct infer_layer_memory *layer = &past->layers[index];
    layer->is_windowed = shape->reach == INFER_LOCAL;
    past->forgets |= layer->is_windowed || shape->is_recurrent;
    if (shape->is_recurrent) {
        past->n_state_floats =
            delta->n_heads * delta->d_head * delta->d_head + (delta->n_taps - 1) * delta->d_input;
        layer->state =
            calloc(past->n_state_floats + INFER_MAX_TENTATIVE * delta->d_input, sizeof(float));
    } else {
        layer->kv = infer_kv_new(&(struct infer_kv_shape){
            shape->n_kv_heads, shape->d_head, shape->d_head, layer->is_windowed ? hp->window : 0});
    }
    return layer->state || layer->kv;
}

struct infer_sequence_state *infer_sequence_state_of(const struct infer_hparams *hp,
                                                     bool has_long_rope)
{
    struct infer_sequence_state *past = calloc(1, sizeof *past);
    if (!past)
        return NULL;
    past->long_context = has_long_rope ? hp->ropes[INFER_GLOBAL].original_context : 0;
    past->is_long = has_long_rope && hp->n_context > past->long_context;
    past->n_layers = hp->n_storing;
    past->layers = calloc(past->n_layers, sizeof *past->layers);
    bool is_whole = past->layers;
    for (size_t i = 0; is_whole && i < past->n_layers; i++)
        is_whole = add_layer(past, hp, i);
    if (is_whole)
        return past;
    infer_sequence_state_free(past);
    return NULL;
}

size_t infer_sequence_state_length(const struct infer_sequence_state *past)
{
    return past->length;
}

static size_t clear(struct infer_sequence_state *past)
{
    for (size_t i = 0; i < INFER_N_CHECKPOINTS; i++)
        drop(past, &past->checkpoints[i]);
    for (size_t i = 0; i < past->n_layers; i++)
        if (past->layers[i].state)
            memset(past->layers[i].state, 0, past->n_state_floats * sizeof(float));
    return past->length = past->n_settled = 0;
}

void infer_sequence_state_set_context(struct infer_sequence_state *past, size_t n_context)
{
    bool is_long = past->long_context > 0 && n_context > past->long_context;
    if (is_long != past->is_long)
        clear(past);
    past->is_long = is_long;
}

static bool can_resume(const struct infer_sequence_state *past, size_t position)
{
    for (size_t i = 0; i < past->n_layers; i++)
        if (past->layers[i].kv && !infer_kv_can_resume(past->layers[i].kv, position))
            return false;
    return past->n_state_floats == 0 || position >= past->n_settled;
}

static bool copy_windows(struct infer_layer_memory *to, const struct infer_layer_memory *from,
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

static size_t restore(struct infer_sequence_state *past, const struct infer_checkpoint *checkpoint)
{
    if (checkpoint->position == 0 ||
        !copy_windows(past->layers, checkpoint->layers, past->n_layers, checkpoint->position))
        return clear(past);
    for (size_t i = 0; i < past->n_layers; i++)
        if (past->layers[i].state)
            memcpy(past->layers[i].state, checkpoint->layers[i].state,
                   past->n_state_floats * sizeof(float));
    return past->length = past->n_settled = checkpoint->position;
}

size_t infer_sequence_state_cut(struct infer_sequence_state *past, size_t n_tokens)
{
    if (n_tokens == 0) {
        past->wanted_position = 0;
        return clear(past);
    }
    if (n_tokens >= past->length)
        return past->length;
    struct infer_checkpoint *latest = past->checkpoints;
    for (size_t i = 0; i < INFER_N_CHECKPOINTS; i++) {
        if (past->checkpoints[i].position > n_tokens)
            drop(past, &past->checkpoints[i]);
        if (past->checkpoints[i].position > latest->position)
            latest = &past->checkpoints[i];
    }
    if (can_resume(past, n_tokens))
        return past->length = n_tokens;
    past->wanted_position = n_tokens;
    return restore(past, latest);
}

size_t infer_segment_n_settled(const struct infer_segment *segment)
{
    size_t n_tentative = segment->n_logits > 0 ? segment->n_logits - 1 : 0;
    return n_tentative > INFER_MAX_TENTATIVE ? segment->n_tokens : segment->n_tokens - n_tentative;
}

static void plan(struct infer_sequence_state *past, struct infer_checkpoint *checkpoint,
                 size_t position)
{
    if (!checkpoint->layers) {
        checkpoint->layers = calloc(past->n_layers, sizeof *checkpoint->layers);
        bool is_whole = checkpoint->layers;
        for (size_t i = 0; is_whole && i < past->n_layers; i++) {
            checkpoint->layers[i].is_windowed = past->layers[i].is_windowed;
            if (past->layers[i].state)
                is_whole =
                    (checkpoint->layers[i].state = calloc(past->n_state_floats, sizeof(float)));
        }
        if (!is_whole) {
            drop(past, checkpoint);
            return;
        }
    }
    checkpoint->position = position;
    checkpoint->is_due = true;
}

void infer_sequence_state_begin(const struct infer_segment *segment)
{
    struct infer_sequence_state *past = segment->past;
    if (!past->forgets)
        return;
    size_t start = past->length, n_settled = infer_segment_n_settled(segment),
           end = start + n_settled;
    bool ends_prompt = segment->n_logits > 0 && segment->n_tokens > segment->n_logits;
    size_t near_end = end - GGUF_MIN(n_settled, PROMPT_TAIL);
    if (ends_prompt && near_end > 0)
        plan(past, &past->checkpoints[INFER_PROMPT_CHECKPOINT], near_end);
    if (past->wanted_position > start && past->wanted_position <= end) {
        plan(past, &past->checkpoints[INFER_CUT_CHECKPOINT], past->wanted_position);
        past->wanted_position = 0;
    }
}

void infer_sequence_state_end(const struct infer_segment *segment)
{
    struct infer_sequence_state *past = segment->past;
    for (size_t i = 0; i < INFER_N_CHECKPOINTS; i++) {
        struct infer_checkpoint *checkpoint = &past->checkpoints[i];
        if (checkpoint->is_due &&
            !copy_windows(checkpoint->layers, past->layers, past->n_layers, checkpoint->position))
            drop(past, checkpoint);
        checkpoint->is_due = false;
    }
    past->n_settled = past->length + infer_segment_n_settled(segment);
    past->length += segment->n_tokens;
}
