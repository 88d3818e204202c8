/* Which tensors a model needs, and in which shapes.
 *
 * The functions here ask a binder for each tensor by name, in the shape that the keys imply. The
 * same walk runs without reading data, to say whether a model can run, and again to load it. So the
 * check cannot disagree with the loader. A tensor that the walk leaves over fails it: it stands for
 * arithmetic that we would otherwise skip in silence. */
#include "infer/model/weights.h"

#include <stdlib.h>

#include "infer/model/binder.h"
#include "infer/model/memory.h"

#define MAX_TOKEN_TYPES 1024

static bool has(const struct infer_binder *binder, const char *stem)
{
    return infer_binder_find(binder, stem, ".weight");
}

static const float *vector(struct infer_binder *binder, const char *stem, const char *suffix,
                           size_t width)
{
    return infer_binder_floats(
        binder, infer_binder_take(binder, stem, suffix, (struct infer_dims){.width = width}));
}

static const float *optional_vector(struct infer_binder *binder, const char *stem,
                                    const char *suffix, size_t width)
{
    return infer_binder_find(binder, stem, suffix) ? vector(binder, stem, suffix, width) : NULL;
}

static struct infer_norm_weights norm_weights(struct infer_binder *binder, const char *stem,
                                              size_t width)
{
    const float *weight = vector(binder, stem, ".weight", width);
    return (struct infer_norm_weights){weight, optional_vector(binder, stem, ".bias", width)};
}

/* A tensor and its bias, from which linear maps are cut one after another. */
struct stack {
    struct infer_binder *binder;
    const struct gguf_tensor *tensor;
    const float *bias;
    size_t next_row;
    enum infer_residence residence;
};

static struct stack stack_of(struct infer_binder *binder, const char *stem, struct infer_dims dims)
{
    struct stack stack = {.binder = binder, .residence = dims.n_slices ? INFER_LAZY : INFER_PACKED};
    stack.tensor = infer_binder_take(binder, stem, ".weight", dims);
    if (infer_binder_find(binder, stem, ".bias"))
        stack.bias = infer_binder_floats(
            binder, infer_binder_take(binder, stem, ".bias",
                                      (struct infer_dims){dims.n_rows, dims.n_slices, 0}));
    return stack;
}

static struct infer_linear next_linear(struct stack *stack, size_t n_rows)
{
    size_t first = stack->next_row;
    stack->next_row += n_rows;
    return (struct infer_linear){
        infer_binder_matrix(stack->binder, stack->tensor, first, n_rows, stack->residence),
        stack->bias ? stack->bias + first : NULL};
}

static struct infer_linear linear(struct infer_binder *binder, const char *stem, size_t width,
                                  size_t n_rows)
{
    struct stack stack = stack_of(binder, stem, (struct infer_dims){width, n_rows, 0});
    return next_linear(&stack, n_rows);
}

/* Only a row at a time is ever needed, so it stays on disk. */
static struct infer_matrix *lookup_table(struct infer_binder *binder, const char *stem,
                                         size_t width, size_t n_rows)
{
    const struct gguf_tensor *tensor =
        infer_binder_take(binder, stem, ".weight", (struct infer_dims){width, n_rows, 0});
    return infer_binder_matrix(binder, tensor, 0, n_rows, INFER_STREAMED);
}

static void bind_attention(struct infer_binder *binder, const struct infer_hparams *hp,
                           struct infer_layer_weights *layer)
{
    const struct infer_layer_shape *shape = &hp->layers[binder->layer];
    struct infer_attention_weights *attention = &layer->attention;
    size_t d_heads = shape->n_heads * shape->d_head, d_kv = shape->n_kv_heads * shape->d_head;
    size_t d_query = hp->arch->gates_attention ? 2 * d_heads : d_heads;
    bool stores = shape->kv_layer == binder->layer;
    if (has(binder, "attn_qkv")) {
        struct stack fused =
            stack_of(binder, "attn_qkv", (struct infer_dims){hp->d_model, d_query + 2 * d_kv, 0});
        attention->query = next_linear(&fused, d_query);
        attention->key = next_linear(&fused, d_kv);
        attention->value = next_linear(&fused, d_kv);
    } else {
        attention->query = linear(binder, "attn_q", hp->d_model, d_query);
        if (stores || has(binder, "attn_k"))
            attention->key = linear(binder, "attn_k", hp->d_model, d_kv);
        if (!hp->arch->may_use_keys_as_values || has(binder, "attn_v"))
            attention->value = linear(binder, "attn_v", hp->d_model, d_kv);
    }
    if (hp->arch->has_qk_norms) {
        attention->query_norm = norm_weights(binder, "attn_q_norm", shape->d_head);
        if (stores || has(binder, "attn_k_norm"))
            attention->key_norm = norm_weights(binder, "attn_k_norm", shape->d_head);
    }
    if (hp->arch->has_sinks)
        attention->sinks = vector(binder, "attn_sinks", ".weight", shape->n_heads);
    layer->output = linear(binder, "attn_output", d_heads, hp->d_model);
}

/* The file has each channel's taps together; kernels want each tap's channels. */
static const float *convolution(struct infer_binder *binder, const struct infer_delta_shape *shape)
{
    struct infer_dims dims = {shape->d_conv, shape->n_channels, 0};
    const float *stored =
        infer_binder_floats(binder, infer_binder_take(binder, "ssm_conv1d", ".weight", dims));
    float *conv =
        stored ? infer_binder_allocate(binder, dims.width * dims.n_rows, sizeof *conv) : NULL;
    for (size_t i = 0; conv && i < dims.width * dims.n_rows; i++)
        conv[i % dims.width * dims.n_rows + i / dims.width] = stored[i];
    return conv;
}

/* Two maps of the residual, which a file holds apart or as the rows of one tensor. */
struct pair {
    const char *joined, *stems[2];
    size_t n_rows[2];
    struct infer_linear *maps[2];
};

static void bind_pair(struct infer_binder *binder, size_t width, struct pair pair)
{
    struct infer_dims dims = {width, pair.n_rows[0] + pair.n_rows[1], 0};
    bool is_joined = has(binder, pair.joined);
    struct stack joined = is_joined ? stack_of(binder, pair.joined, dims) : (struct stack){0};
    for (size_t i = 0; i < 2; i++)
        *pair.maps[i] = is_joined ? next_linear(&joined, pair.n_rows[i])
                                  : linear(binder, pair.stems[i], width, pair.n_rows[i]);
}

static void bind_delta_net(struct infer_binder *binder, const struct infer_hparams *hp,
                           struct infer_layer_weights *layer)
{
    const struct infer_delta_shape *shape = &hp->delta;
    struct infer_delta_weights *delta = &layer->delta;
    size_t d_heads = shape->n_heads * shape->d_head;
    bind_pair(binder, hp->d_model,
              (struct pair){"attn_qkv_gate",
                            {"attn_qkv", "attn_gate"},
                            {shape->n_channels, d_heads},
                            {&delta->qkv, &delta->gate}});
    bind_pair(binder, hp->d_model,
              (struct pair){"ssm_beta_alpha",
                            {"ssm_beta", "ssm_alpha"},
                            {shape->n_heads, shape->n_heads},
                            {&delta->beta, &delta->alpha}});
    delta->alpha.bias = vector(binder, "ssm_dt", ".bias", shape->n_heads);
    delta->decay_scale = vector(binder, "ssm_a", "", shape->n_heads);
    delta->conv = convolution(binder, shape);
    delta->norm = norm_weights(binder, "ssm_norm", shape->d_head);
    layer->output = linear(binder, "ssm_out", d_heads, hp->d_model);
}

struct ffn_names {
    const char *gate, *up, *down;
};

/* Bind one FFN, or with dims.n_slices that many. */
static void bind_ffns(struct infer_binder *binder, struct ffn_names names, enum infer_gating gating,
                      struct infer_dims dims, struct infer_ffn *ffns)
{
    struct infer_dims up_dims = {
        dims.width, gating == INFER_GATE_FUSED ? 2 * dims.n_rows : dims.n_rows, dims.n_slices};
    struct stack gate =
        gating == INFER_GATE_SEPARATE ? stack_of(binder, names.gate, dims) : (struct stack){0};
    struct stack up = stack_of(binder, names.up, up_dims);
    struct stack down =
        stack_of(binder, names.down, (struct infer_dims){dims.n_rows, dims.width, dims.n_slices});
    for (size_t i = 0; i < GGUF_MAX(dims.n_slices, 1) && binder->rc == 0; i++) {
        if (gating != INFER_UNGATED)
            ffns[i].gate = next_linear(gating == INFER_GATE_SEPARATE ? &gate : &up, dims.n_rows);
        ffns[i].up = next_linear(&up, dims.n_rows);
        ffns[i].down = next_linear(&down, dims.width);
    }
}

static void bind_experts(struct infer_binder *binder, const struct infer_hparams *hp,
                         struct infer_layer_weights *layer)
{
    struct infer_expert_weights *experts = &layer->experts;
    size_t d_expert = hp->d_expert ? hp->d_expert : hp->layers[binder->layer].d_ffn;
    bool is_fused = has(binder, "ffn_gate_up_exps");
    experts->router = linear(binder, "ffn_gate_inp", hp->d_model, hp->n_experts);
    experts->ffns = infer_binder_allocate(binder, hp->n_experts, sizeof *experts->ffns);
    bind_ffns(binder,
              (struct ffn_names){"ffn_gate_exps", is_fused ? "ffn_gate_up_exps" : "ffn_up_exps",
                                 "ffn_down_exps"},
              is_fused ? INFER_GATE_FUSED : INFER_GATE_SEPARATE,
              (struct infer_dims){hp->d_model, d_expert, hp->n_experts}, experts->ffns);
    if (hp->arch->has_shared_expert) {
        experts->shared_gate = linear(binder, "ffn_gate_inp_shexp", hp->d_model, 1);
        bind_ffns(binder, (struct ffn_names){"ffn_gate_shexp", "ffn_up_shexp", "ffn_down_shexp"},
                  INFER_GATE_SEPARATE, (struct infer_dims){hp->d_model, hp->d_shared_expert, 0},
                  &layer->ffn);
    }
    if (hp->arch->has_expert_scales)
        experts->scales = optional_vector(binder, "ffn_down_exps", ".scale", hp->n_experts);
    if (hp->arch->has_experts_beside_ffn) {
        experts->router_norm.weight = vector(binder, "ffn_gate_inp", ".scale", hp->d_model);
        experts->norm = norm_weights(binder, "pre_ffw_norm_2", hp->d_model);
        experts->post_norm = norm_weights(binder, "post_ffw_norm_2", hp->d_model);
        experts->dense_post_norm = norm_weights(binder, "post_ffw_norm_1", hp->d_model);
    }
}

static void bind_layer(struct infer_binder *binder, const struct infer_hparams *hp,
                       struct infer_layer_weights *layer)
{
    const struct infer_arch *arch = hp->arch;
    const struct infer_layer_shape *shape = &hp->layers[binder->layer];
    if (arch->normalizes_sums) {
        layer->sum_norm = norm_weights(binder, "attn_output_norm", hp->d_model);
        layer->ffn_sum_norm = norm_weights(binder, "layer_output_norm", hp->d_model);
    } else {
        layer->norm = norm_weights(binder, "attn_norm", hp->d_model);
        layer->ffn_norm =
            norm_weights(binder, arch->ffn_norm ? arch->ffn_norm : "ffn_norm", hp->d_model);
    }
    (shape->is_recurrent ? bind_delta_net : bind_attention)(binder, hp, layer);
    /* These fit keys and values into an 8-bit cache. They cancel out, and our cache needs none. */
    optional_vector(binder, "attn_k", ".k_scale", 1);
    optional_vector(binder, "attn_v", ".v_scale", 1);

    if (hp->n_experts == 0 || arch->has_experts_beside_ffn)
        bind_ffns(binder, (struct ffn_names){"ffn_gate", "ffn_up", "ffn_down"}, arch->gating,
                  (struct infer_dims){hp->d_model, shape->d_ffn, 0}, &layer->ffn);
    if (hp->n_experts > 0 && (!arch->has_experts_beside_ffn || has(binder, "ffn_gate_inp")))
        bind_experts(binder, hp, layer);
    if (arch->has_post_norms) {
        layer->post_norm = norm_weights(binder, "post_attention_norm", hp->d_model);
        layer->ffn_post_norm = norm_weights(binder, "post_ffw_norm", hp->d_model);
    }
    if (hp->d_layer_input > 0) {
        layer->input_gate = linear(binder, "inp_gate", hp->d_model, hp->d_layer_input);
        layer->input_projection = linear(binder, "proj", hp->d_layer_input, hp->d_model);
        layer->input_norm = norm_weights(binder, "post_norm", hp->d_model);
    }
    if (arch->has_layer_scales)
        layer->scale = optional_vector(binder, "layer_output_scale", ".weight", 1);
}

static void bind_positions(struct infer_binder *binder, const struct infer_hparams *hp,
                           struct infer_weights *weights)
{
    size_t n_pairs = hp->ropes[INFER_GLOBAL].n_pairs;
    const float **freq_factors = weights->rope_freq_factors;
    if (hp->arch->positions == INFER_LEARNED_POSITIONS) {
        weights->n_positions = hp->n_context;
        weights->positions = lookup_table(binder, "position_embd", hp->d_model, hp->n_context);
    } else if (n_pairs > 0 && has(binder, "rope_freqs")) {
        freq_factors[0] = freq_factors[1] = vector(binder, "rope_freqs", ".weight", n_pairs);
    } else if (n_pairs > 0) {
        freq_factors[0] = optional_vector(binder, "rope_factors_short", ".weight", n_pairs);
        freq_factors[1] = optional_vector(binder, "rope_factors_long", ".weight", n_pairs);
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
    bool is_tied = !has(binder, "output");
    if (!hp->is_encoder)
        weights->output = linear(binder, is_tied ? "token_embd" : "output", width, n_vocab);
    else if (!is_tied)
        lookup_table(binder, "output", width, n_vocab); /* never read */
    weights->embedding = is_tied && !hp->is_encoder
                             ? weights->output.matrix
                             : lookup_table(binder, "token_embd", width, n_vocab);
    if (hp->arch->has_token_types && has(binder, "token_types")) {
        struct infer_dims dims = {width, count_rows(binder, "token_types", MAX_TOKEN_TYPES), 0};
        weights->token_types =
            infer_binder_floats(binder, infer_binder_take(binder, "token_types", ".weight", dims));
    }
    if (hp->arch->normalizes_sums)
        weights->embedding_norm = norm_weights(binder, "token_embd_norm", width);
    else
        weights->output_norm = norm_weights(binder, "output_norm", width);
    if (hp->d_dense > 0 && (has(binder, "dense_2") || has(binder, "dense_3"))) {
        weights->dense[0] = linear(binder, "dense_2", width, hp->d_dense);
        weights->dense[1] = linear(binder, "dense_3", hp->d_dense, width);
    }
}

static void bind_model(struct infer_binder *binder, const struct infer_hparams *hp,
                       struct infer_weights *weights)
{
    size_t n_vocab = weights->n_vocab = count_rows(binder, "token_embd", INT32_MAX);
    bind_ends(binder, hp, weights);
    bind_positions(binder, hp, weights);
    if (hp->d_layer_input > 0) {
        size_t d_inputs = hp->d_layer_input * hp->n_layers;
        weights->input_embedding = lookup_table(binder, "per_layer_token_embd", d_inputs, n_vocab);
        weights->input_projection = linear(binder, "per_layer_model_proj", hp->d_model, d_inputs);
        weights->input_norm = norm_weights(binder, "per_layer_proj_norm", hp->d_layer_input);
    }
    weights->layers = infer_binder_allocate(binder, hp->n_layers, sizeof *weights->layers);
    for (binder->layer = 0; binder->layer < hp->n_layers && binder->rc == 0; binder->layer++)
        bind_layer(binder, hp, &weights->layers[binder->layer]);
    infer_binder_finish(binder, hp->n_layers, hp->n_blocks);
}

static int bind(struct infer_binder *binder, const struct infer_hparams *hp,
                struct infer_weights *weights)
{
    binder->allocations = &weights->allocations;
    binder->recipe = &weights->recipe;
    binder->layer = GGUF_NO_LAYER;
    binder->is_taken = infer_binder_allocate(binder, binder->snapshot->n_tensors, sizeof(bool));
    bind_model(binder, hp, weights);
    return binder->rc;
}

static int probe(const struct gguf_snapshot *snapshot, const struct infer_hparams *hp,
                 bool announces, struct infer_weights *out, struct gguf_error *err)
{
    /* Without a compute no reference is taken. */
    struct infer_binder binder = {
        .snapshot = (struct gguf_snapshot *)snapshot, .announces = announces, .err = err};
    *out = (struct infer_weights){0};
    int rc = bind(&binder, hp, out);
    out->n_dense_bytes = (uint64_t)-binder.room[INFER_PACKED];
    return rc;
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
    int64_t room = infer_room_for_weights(), expert_room = room - (int64_t)out->n_dense_bytes;
    infer_weights_free(out);
    out->arena = arena;
    if (rc == 0)
        rc = arena ? infer_arena_begin_reuse(arena, snapshot, err) : gguf_fail_memory(err);
    if (rc < 0)
        return rc;
    struct infer_binder binder = {.snapshot = snapshot,
                                  .compute = compute,
                                  .arena = out->arena,
                                  .room = {[INFER_PACKED] = room, [INFER_LAZY] = expert_room},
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
