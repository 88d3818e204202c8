/* Binding the usual kinds of weights. */
#include "infer/model/linear.h"

const float *infer_bind_vector(struct infer_binder *binder, const char *stem, const char *suffix,
                               size_t width)
{
    return infer_binder_floats(
        binder, infer_binder_take(binder, stem, suffix, (struct infer_dims){.width = width}));
}

const float *infer_bind_optional(struct infer_binder *binder, const char *stem, const char *suffix,
                                 size_t width)
{
    return infer_binder_find(binder, stem, suffix) ? infer_bind_vector(binder, stem, suffix, width)
                                                   : NULL;
}

struct infer_norm_weights infer_bind_norm(struct infer_binder *binder, const char *stem,
                                          size_t width)
{
    const float *weight = infer_bind_vector(binder, stem, ".weight", width);
    return (struct infer_norm_weights){weight, infer_bind_optional(binder, stem, ".bias", width)};
}

/* One number for each slice. A tensor of that name and another size is something else. */
static const float *bind_scales(struct infer_binder *binder, const char *stem, const char *suffix,
                                size_t n_slices)
{
    const struct gguf_tensor *scales = infer_binder_find(binder, stem, suffix);
    return scales && scales->n_elements == n_slices
               ? infer_bind_vector(binder, stem, suffix, n_slices)
               : NULL;
}

struct infer_stack infer_bind_stack(struct infer_binder *binder, const char *stem,
                                    struct infer_dims dims)
{
    struct infer_stack stack = {.binder = binder, .residence = INFER_PACKED};
    stack.tensor = infer_binder_take(binder, stem, ".weight", dims);
    if (infer_binder_find(binder, stem, ".bias"))
        stack.bias = infer_binder_floats(
            binder, infer_binder_take(binder, stem, ".bias",
                                      (struct infer_dims){dims.n_rows, dims.n_slices, 0}));
    /* Lookups are not scaled, so a tied head cannot be. */
    if (strcmp(stem, "token_embd") == 0)
        return stack;
    stack.scales = bind_scales(binder, stem, ".scale", GGUF_MAX(dims.n_slices, 1));
    /* This one fits activations into 4 or 8 bits on a GPU, and cancels out. */
    bind_scales(binder, stem, ".input_scale", GGUF_MAX(dims.n_slices, 1));
    return stack;
}

struct infer_linear infer_stack_next(struct infer_stack *stack, size_t n_rows)
{
    size_t first = stack->next_row;
    stack->next_row += n_rows;
    float scale =
        stack->scales ? stack->scales[first / gguf_layout_dim(&stack->tensor->info, 1)] : 1;
    return (struct infer_linear){
        infer_binder_matrix(stack->binder, stack->tensor, first, n_rows, stack->residence, scale),
        stack->bias ? stack->bias + first : NULL};
}

struct infer_linear infer_bind_linear(struct infer_binder *binder, const char *stem, size_t width,
                                      size_t n_rows)
{
    struct infer_stack stack =
        infer_bind_stack(binder, stem, (struct infer_dims){width, n_rows, 0});
    return infer_stack_next(&stack, n_rows);
}

struct infer_matrix *infer_bind_table(struct infer_binder *binder, const char *stem, size_t width,
                                      size_t n_rows)
{
    const struct gguf_tensor *tensor =
        infer_binder_take(binder, stem, ".weight", (struct infer_dims){width, n_rows, 0});
    return infer_binder_matrix(binder, tensor, 0, n_rows, INFER_STREAMED, 1);
}

void infer_bind_ffns(struct infer_binder *binder, struct infer_ffn_names names,
                     enum infer_gating gating, struct infer_dims dims, struct infer_ffn *ffns)
{
    struct infer_dims up_dims = {
        dims.width, gating == INFER_GATE_FUSED ? 2 * dims.n_rows : dims.n_rows, dims.n_slices};
    struct infer_stack gate = gating == INFER_GATE_SEPARATE
                                  ? infer_bind_stack(binder, names.gate, dims)
                                  : (struct infer_stack){0};
    struct infer_stack up = infer_bind_stack(binder, names.up, up_dims);
    struct infer_stack down = infer_bind_stack(
        binder, names.down, (struct infer_dims){dims.n_rows, dims.width, dims.n_slices});
    if (dims.n_slices > 0)
        gate.residence = up.residence = down.residence = INFER_LAZY;
    for (size_t i = 0; i < GGUF_MAX(dims.n_slices, 1) && binder->rc == 0; i++) {
        if (gating != INFER_UNGATED)
            ffns[i].gate =
                infer_stack_next(gating == INFER_GATE_SEPARATE ? &gate : &up, dims.n_rows);
        ffns[i].up = infer_stack_next(&up, dims.n_rows);
        ffns[i].down = infer_stack_next(&down, dims.width);
    }
}
