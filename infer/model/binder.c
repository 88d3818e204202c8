/* Taking a model's tensors by name and shape. */
#include "infer/model/binder.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "gguf/keys.h"
#include "gguf/layout.h"
#include "infer/model/fields.h"

#define refuse(binder, code, ...) ((binder)->rc = gguf_fail((binder)->err, code, __VA_ARGS__))

struct name {
    char text[96];
};

static struct name name_of(const struct infer_binder *binder, const char *stem, const char *suffix)
{
    struct name name;
    if (binder->layer == GGUF_NO_LAYER)
        (void)snprintf(name.text, sizeof name.text, "%s%s", stem, suffix);
    else
        (void)snprintf(name.text, sizeof name.text, "blk.%zu.%s%s", binder->layer, stem, suffix);
    return name;
}

const struct gguf_tensor *infer_binder_find(const struct infer_binder *binder, const char *stem,
                                            const char *suffix)
{
    struct name name = name_of(binder, stem, suffix);
    return gguf_snapshot_tensor(binder->snapshot, gguf_str_of(name.text));
}

bool infer_binder_has(const struct infer_binder *binder, const char *stem)
{
    return infer_binder_find(binder, stem, ".weight");
}

static void check_shape(struct infer_binder *binder, const struct gguf_tensor_info *info,
                        struct infer_dims dims)
{
    uint64_t sizes[] = {dims.width, dims.n_rows, dims.n_slices};
    struct gguf_tensor_info wanted = {.n_dims = 1 + (dims.n_rows > 0) + (dims.n_slices > 0),
                                      .dims = sizes};
    if (info->n_dims > 0 && gguf_layout_same_shape(info, &wanted))
        return;
    struct gguf_buf shapes = {0};
    gguf_layout_put_shape(&shapes, info);
    gguf_buf_puts(&shapes, " but the keys call for ");
    gguf_layout_put_shape(&shapes, &wanted);
    refuse(binder, -EBADMSG,
           "tensor %s has the shape %s; take the model's sizes from its config.json, or convert it "
           "again",
           gguf_quote(info->name).text, gguf_buf_str(&shapes).bytes);
    gguf_buf_free(&shapes);
}

const struct gguf_tensor *infer_binder_take(struct infer_binder *binder, const char *stem,
                                            const char *suffix, struct infer_dims dims)
{
    if (binder->rc < 0)
        return NULL;
    struct name name = name_of(binder, stem, suffix);
    const struct gguf_tensor *tensor = infer_binder_find(binder, stem, suffix);
    if (!tensor)
        refuse(binder, -EBADMSG,
               "tensor '%s' is missing; if it has another name, mv it in tensors/, else check the "
               "architecture and block_count, or convert the model again",
               name.text);
    else if (!tensor->type)
        refuse(binder, -ENOTSUP,
               "tensor '%s' has type %" PRIu32
               ", which ggufs cannot run in that shape; use another quantisation of the model",
               name.text, tensor->info.type_id);
    else if (tensor->is_cut)
        refuse(binder, -ENODATA, "the file ends within tensor '%s'; download the rest", name.text);
    else
        check_shape(binder, &tensor->info, dims);
    if (!tensor || binder->rc < 0)
        return NULL;
    binder->is_taken[tensor - binder->snapshot->tensors] = true;
    gguf_buf_printf(binder->recipe, "%s %" PRIx64 "\n", name.text, tensor->content_id);
    return tensor;
}

void *infer_binder_allocate(struct infer_binder *binder, size_t count, size_t size)
{
    if (binder->rc < 0)
        return NULL;
    void *memory = calloc(count, size);
    gguf_buf_append(binder->allocations, &memory, sizeof memory);
    if (memory && !binder->allocations->failed)
        return memory;
    free(memory);
    binder->rc = gguf_fail_memory(binder->err);
    return NULL;
}

static struct infer_folding folding_of(const struct infer_binder *binder,
                                       const struct gguf_tensor *tensor)
{
    return binder->foldings ? binder->foldings[tensor - binder->snapshot->tensors]
                            : (struct infer_folding){0};
}

float *infer_binder_floats(struct infer_binder *binder, const struct gguf_tensor *tensor)
{
    if (tensor && folding_of(binder, tensor).block) {
        refuse(binder, -EBADMSG,
               "key 'prism.hadamard.weight_names' lists tensor %s, which is no matrix; remove it "
               "from there",
               gguf_quote(tensor->info.name).text);
        return NULL;
    }
    if (tensor && binder->announces)
        gguf_tensor_expect_values(tensor, 0, tensor->n_elements);
    if (!tensor || !binder->compute)
        return NULL;
    float *floats = infer_binder_allocate(binder, tensor->n_elements, sizeof *floats);
    if (floats)
        binder->rc = gguf_tensor_read_values(tensor, 0, tensor->n_elements, floats, binder->err);
    return floats;
}

static struct infer_matrix *new_matrix(struct infer_binder *binder,
                                       struct infer_matrix_source source)
{
    const struct gguf_tensor *tensor = source.tensor;
    if (binder->announces && source.residence == INFER_PACKED)
        gguf_tensor_expect_values(tensor, source.first_row * tensor->info.dims[0],
                                  source.n_rows * tensor->info.dims[0]);
    binder->n_bytes[source.residence] += source.n_rows * tensor->info.dims[0] /
                                         tensor->type->block_elems * tensor->type->block_bytes;
    if (source.residence == INFER_PACKED && (int64_t)binder->n_bytes[INFER_PACKED] > binder->room)
        source.residence = INFER_STREAMED;
    if (source.residence == INFER_LAZY && binder->caches_experts)
        source.residence = INFER_CACHED;
    struct infer_matrix *matrix = NULL;
    if (binder->compute && binder->rc == 0)
        binder->rc =
            infer_matrix_new(binder->compute, binder->arena, &source, &matrix, binder->err);
    return matrix;
}

/* The rows of the tensor without its adapters, and a term for each of those. */
static struct infer_matrix *new_adapted(struct infer_binder *binder,
                                        struct infer_matrix_source source)
{
    const struct gguf_adapted *adapted = source.tensor->adapted;
    size_t slice = source.first_row / gguf_layout_dim(&source.tensor->info, 1);
    source.tensor = &adapted->plain;
    struct infer_matrix *matrix = new_matrix(binder, source);
    struct infer_term *terms = infer_binder_allocate(binder, adapted->n_terms, sizeof *terms);
    for (size_t i = 0; terms && i < adapted->n_terms; i++) {
        const struct gguf_term *term = &adapted->terms[i];
        size_t rank = term->b->info.dims[0];
        terms[i].a =
            new_matrix(binder, (struct infer_matrix_source){term->adapter, term->a, slice * rank,
                                                            rank, source.residence});
        terms[i].b = new_matrix(
            binder, (struct infer_matrix_source){term->adapter, term->b, source.first_row,
                                                 source.n_rows, source.residence});
        terms[i].scale = term->scale;
    }
    if (matrix && binder->rc == 0)
        infer_matrix_set_terms(matrix, terms, adapted->n_terms);
    return matrix;
}

struct infer_matrix *infer_binder_matrix(struct infer_binder *binder,
                                         const struct gguf_tensor *tensor, size_t first_row,
                                         size_t n_rows, enum infer_residence residence, float scale)
{
    if (!tensor || binder->rc < 0)
        return NULL;
    if (residence == INFER_PACKED)
        gguf_buf_printf(binder->recipe, "%zu+%zu\n", first_row, n_rows);
    struct infer_matrix_source source = {binder->snapshot, tensor, first_row, n_rows, residence};
    /* Embeddings are looked up and not only multiplied, so they are taken merged. */
    bool has_terms =
        tensor->adapted && residence != INFER_STREAMED && !tensor->adapted->terms->is_turned;
    struct infer_matrix *matrix = (has_terms ? new_adapted : new_matrix)(binder, source);
    if (matrix)
        infer_matrix_set_form(matrix, scale, folding_of(binder, tensor));
    return matrix;
}

/* Tensors that llama.cpp has a use for and we do not: scales of other shapes, the heads of
 * embedders, norms that adapt to a delay in sound, and biases that are apart while their weights
 * are joined or tied. */
static bool is_foreign(const struct infer_binder *binder, struct gguf_str name)
{
    struct gguf_str kind;
    struct infer_binder at = {.snapshot = binder->snapshot, .layer = gguf_layer_of(name, &kind)};
    if (gguf_patterns_match(".attn_q.bias .attn_k.bias .attn_v.bias", kind))
        return infer_binder_find(&at, "attn_output", ".weight");
    return gguf_patterns_match("*scale dense_* *_ada_down.weight *_ada_up.weight output.bias",
                               kind);
}

void infer_binder_finish(struct infer_binder *binder, size_t n_layers, size_t n_blocks)
{
    for (size_t i = 0; i < binder->snapshot->n_tensors && binder->rc == 0; i++) {
        struct gguf_str name = binder->snapshot->tensors[i].info.name;
        size_t layer = gguf_layer_of(name, NULL);
        if (binder->is_taken[i] || (layer >= n_layers && layer < n_blocks))
            continue;
        if (gguf_str_starts(name, "cls."))
            refuse(binder, -ENOTSUP,
                   "tensor %s is the head of a reranker or a classifier, which ggufs cannot "
                   "run; " INFER_USE_ANOTHER,
                   gguf_quote(name).text);
        else if (is_foreign(binder, name))
            refuse(binder, -ENOTSUP,
                   "ggufs cannot run a model that has tensor %s; " INFER_USE_ANOTHER,
                   gguf_quote(name).text);
        else if (layer >= n_blocks && layer != GGUF_NO_LAYER)
            refuse(binder, -EBADMSG,
                   "tensor %s lies past the %zu layers that block_count gives; correct that key",
                   gguf_quote(name).text, n_blocks);
        else
            refuse(binder, -EBADMSG,
                   "tensor %s has no use in a model with these keys; correct its name with mv, or "
                   "rm it from tensors/ under -o overlay=FILE",
                   gguf_quote(name).text);
    }
    if (binder->rc == 0)
        binder->rc = gguf_buf_check(binder->recipe, binder->err);
}
