/* Which tensors a model needs, and in which shapes.
 *
 * The functions here ask a binder for each tensor by name, in the shape that the keys imply. The
 * same walk runs without reading data, to say whether a model can run, and again to load it. So the
 * check cannot disagree with the loader. A tensor that the walk leaves over fails it: it stands for
 * arithmetic that we would otherwise skip in silence. */
#include "infer/model/weights.h"

#include <stdlib.h>

#include "infer/model/memory.h"
#include "infer/model/parts.h"

#define MAX_TOKEN_TYPES 1024

static void bind_layer(struct infer_binder *binder, const struct infer_hparams *hp,
                       struct infer_layer_weights *layer)
{
    const struct infer_arch *arch = hp->arch;
    const struct infer_layer_shape *shape = &hp->layers[binder->layer];
    bool has_pre_norms = arch->norms == INFER_NORM_BEFORE || arch->norms == INFER_NORM_AROUND;
    if (arch->norms == INFER_NORM_SUMS) {
        layer->sum_norm = infer_bind_norm(binder, "attn_output_norm", hp->d_model);
        layer->ffn_sum_norm = infer_bind_norm(binder, "layer_output_norm", hp->d_model);
    }
    if (has_pre_norms && shape->mixer)
        layer->norm = infer_bind_norm(binder, "attn_norm", hp->d_model);
    if (has_pre_norms && shape->feed_forward)
        layer->ffn_norm =
            infer_bind_norm(binder, arch->ffn_norm ? arch->ffn_norm : "ffn_norm", hp->d_model);
    if (shape->mixer)
        shape->mixer->bind(binder, hp, layer);
    /* These fit keys and values into an 8-bit cache. They cancel out, and our cache needs none. */
    infer_bind_optional(binder, "attn_k", ".k_scale", 1);
    infer_bind_optional(binder, "attn_v", ".v_scale", 1);
    if (shape->feed_forward)
        shape->feed_forward->bind(binder, hp, layer);
    if (arch->norms == INFER_NORM_AROUND || arch->norms == INFER_NORM_AFTER) {
        layer->post_norm = infer_bind_norm(binder, "post_attention_norm", hp->d_model);
        layer->ffn_post_norm = infer_bind_norm(binder, "post_ffw_norm", hp->d_model);
    }
    if (hp->d_layer_input > 0) {
        layer->input_gate = infer_bind_linear(binder, "inp_gate", hp->d_model, hp->d_layer_input);
        layer->input_projection = infer_bind_linear(binder, "proj", hp->d_layer_input, hp->d_model);
        layer->input_norm = infer_bind_norm(binder, "post_norm", hp->d_model);
    }
    if (arch->has_layer_scales)
        layer->scale = infer_bind_optional(binder, "layer_output_scale", ".weight", 1);
}

static void bind_positions(struct infer_binder *binder, const struct infer_hparams *hp,
                           struct infer_weights *weights)
{
    size_t n_pairs = hp->ropes[INFER_GLOBAL].n_pairs;
    const float **freq_factors = weights->rope_freq_factors;
    if (hp->arch->positions == INFER_LEARNED_POSITIONS) {
        weights->n_positions = hp->n_context;
        weights->positions = infer_bind_table(binder, "position_embd", hp->d_model, hp->n_context);
    } else if (n_pairs > 0 && infer_binder_has(binder, "rope_freqs")) {
        freq_factors[0] = freq_factors[1] =
            infer_bind_vector(binder, "rope_freqs", ".weight", n_pairs);
    } else if (n_pairs > 0) {
        freq_factors[0] = infer_bind_optional(binder, "rope_factors_short", ".weight", n_pairs);
        freq_factors[1] = infer_bind_optional(binder, "rope_factors_long", ".weight", n_pairs);
    }
}

/* Of a table that no key gives the length of. */
static size_t count_rows(const struct infer_binder *binder, const char *stem, size_t most)
{
    const struct gguf_tensor *table = infer_binder_find(binder, stem, ".weight");
    return GGUF_MAX(GGUF_MIN(table ? gguf_layout_dim(&table->info, 1) : 1, most), 1);
}

/* What comes before the layers, and after them. */
static void bind_ends(struct infer_binder *binder, const struct infer_hparams *hp,
                      struct infer_weights *weights)
{
    size_t width = hp->d_model, n_vocab = weights->n_vocab;
    bool is_tied = !infer_binder_has(binder, "output");
    if (!hp->is_encoder)
        weights->output =
            infer_bind_linear(binder, is_tied ? "token_embd" : "output", width, n_vocab);
    else if (!is_tied)
        infer_bind_table(binder, "output", width, n_vocab); /* never read */
    weights->embedding = is_tied && !hp->is_encoder
                             ? weights->output.matrix
                             : infer_bind_table(binder, "token_embd", width, n_vocab);
    if (hp->arch->has_token_types && infer_binder_has(binder, "token_types")) {
        struct infer_dims dims = {width, count_rows(binder, "token_types", MAX_TOKEN_TYPES), 0};
        weights->token_types =
            infer_binder_floats(binder, infer_binder_take(binder, "token_types", ".weight", dims));
    }
    if (hp->arch->norms == INFER_NORM_SUMS)
        weights->embedding_norm = infer_bind_norm(binder, "token_embd_norm", width);
    else
        weights->output_norm = infer_bind_norm(
            binder, hp->arch->output_norm ? hp->arch->output_norm : "output_norm", width);
    if (hp->d_dense > 0 &&
        (infer_binder_has(binder, "dense_2") || infer_binder_has(binder, "dense_3"))) {
        weights->dense[0] = infer_bind_linear(binder, "dense_2", width, hp->d_dense);
        weights->dense[1] = infer_bind_linear(binder, "dense_3", hp->d_dense, width);
    }
}

/* Its embedding and its head are copies of the model's, where a file has them at all. */
static void bind_predictor(struct infer_binder *binder, const struct infer_hparams *hp,
                           struct infer_weights *weights)
{
    struct infer_predictor_weights *predictor = &weights->predictor;
    size_t width = hp->d_model;
    predictor->join = infer_bind_linear(binder, "nextn.eh_proj", 2 * width, width);
    predictor->token_norm = infer_bind_norm(binder, "nextn.enorm", width);
    predictor->hidden_norm = infer_bind_norm(binder, "nextn.hnorm", width);
    predictor->output_norm = infer_binder_has(binder, "nextn.shared_head_norm")
                                 ? infer_bind_norm(binder, "nextn.shared_head_norm", width)
                                 : weights->output_norm;
    bind_layer(binder, hp, &weights->layers[hp->n_layers]);
}

/* A model runs without one that is left out or broken, which `check` reports. */
static bool is_predictor_sound(struct infer_binder trial, const struct infer_hparams *hp,
                               struct infer_weights weights)
{
    trial.compute = NULL;
    trial.announces = false;
    trial.err = NULL;
    bind_predictor(&trial, hp, &weights);
    return trial.rc == 0;
}

static double chosen_share(const struct infer_hparams *hp)
{
    return (double)hp->experts.n_used / (double)GGUF_MAX(hp->experts.n_experts, 1);
}

/* What one token reads of the matrices that have been bound. */
static double token_bytes(const struct infer_binder *binder, const struct infer_hparams *hp)
{
    return (double)binder->n_bytes[INFER_PACKED] +
           (double)binder->n_bytes[INFER_LAZY] * chosen_share(hp);
}

static void bind_model(struct infer_binder *binder, const struct infer_hparams *hp,
                       struct infer_weights *weights)
{
    size_t n_vocab = weights->n_vocab = count_rows(binder, "token_embd", INT32_MAX);
    bind_ends(binder, hp, weights);
    double head_bytes = token_bytes(binder, hp);
    bind_positions(binder, hp, weights);
    if (hp->d_layer_input > 0) {
        size_t d_inputs = hp->d_layer_input * hp->n_layers;
        weights->input_embedding =
            infer_bind_table(binder, "per_layer_token_embd", d_inputs, n_vocab);
        weights->input_projection =
            infer_bind_linear(binder, "per_layer_model_proj", hp->d_model, d_inputs);
        weights->input_norm = infer_bind_norm(binder, "per_layer_proj_norm", hp->d_layer_input);
    }
    weights->layers = infer_binder_allocate(binder, hp->n_blocks, sizeof *weights->layers);
    for (binder->layer = 0; binder->layer < hp->n_layers && binder->rc == 0; binder->layer++)
        bind_layer(binder, hp, &weights->layers[binder->layer]);
    struct infer_costs *costs = &weights->costs;
    costs->token_bytes = token_bytes(binder, hp);
    costs->unshared_bytes =
        (double)binder->n_bytes[INFER_LAZY] * chosen_share(hp) * (1 - chosen_share(hp));
    if (hp->has_predictor && binder->rc == 0 && is_predictor_sound(*binder, hp, *weights)) {
        bind_predictor(binder, hp, weights);
        costs->predictor_bytes = token_bytes(binder, hp) - costs->token_bytes + head_bytes;
    }
    infer_binder_finish(binder, hp->n_layers, hp->n_blocks);
}

static int bind(struct infer_binder *binder, const struct infer_hparams *hp,
                struct infer_weights *weights)
{
    binder->allocations = &weights->allocations;
    binder->recipe = &weights->recipe;
    binder->layer = GGUF_NO_LAYER;
    binder->is_taken = infer_binder_allocate(binder, binder->snapshot->n_tensors, sizeof(bool));
    infer_read_folds(binder, hp);
    bind_model(binder, hp, weights);
    memcpy(weights->n_bytes, binder->n_bytes, sizeof weights->n_bytes);
    return binder->rc;
}

static int probe(const struct gguf_snapshot *snapshot, const struct infer_hparams *hp,
                 bool announces, struct infer_weights *out, struct gguf_error *err)
{
    /* Without a compute no reference is taken. */
    struct infer_binder binder = {
        .snapshot = (struct gguf_snapshot *)snapshot, .announces = announces, .err = err};
    *out = (struct infer_weights){0};
    return bind(&binder, hp, out);
}

int infer_weights_probe(const struct gguf_snapshot *snapshot, const struct infer_hparams *hp,
                        struct infer_weights *out, struct gguf_error *err)
{
    return probe(snapshot, hp, false, out, err);
}

int infer_weights_load(struct infer_compute *compute, struct gguf_snapshot *snapshot,
                       const struct infer_hparams *hp, struct infer_weights *out,
                       struct gguf_error *err)
{
    bool reads_all = !out->arena;
    struct infer_arena *arena = reads_all ? infer_arena_new() : out->arena;
    out->arena = NULL;
    infer_weights_free(out);
    int rc = probe(snapshot, hp, reads_all, out, err);
    /* Experts get only the memory that the matrices of every token leave. */
    int64_t room = infer_room_for_weights(),
            expert_room = room - (int64_t)out->n_bytes[INFER_PACKED];
    bool caches_experts = (int64_t)out->n_bytes[INFER_LAZY] > expert_room;
    infer_weights_free(out);
    out->arena = arena;
    if (rc == 0)
        rc = arena ? infer_arena_begin_reuse(arena, snapshot, err) : gguf_fail_memory(err);
    if (rc < 0)
        return rc;
    infer_arena_set_cache_bytes(arena, expert_room);
    struct infer_binder binder = {.snapshot = snapshot,
                                  .compute = compute,
                                  .arena = out->arena,
                                  .room = room,
                                  .caches_experts = caches_experts,
                                  .err = err};
    rc = bind(&binder, hp, out);
    infer_arena_end_reuse(arena);
    return rc;
}

void infer_weights_free(struct infer_weights *weights)
{
    void **allocations = (void **)weights->allocations.bytes;
    for (size_t i = 0; i < weights->allocations.n_bytes / sizeof *allocations; i++)
        free(allocations[i]);
    gguf_buf_free(&weights->allocations);
    gguf_buf_free(&weights->recipe);
    infer_arena_free(weights->arena);
    *weights = (struct infer_weights){0};
}
