/* Pairing an adapter's tensors with a model's. */
#include "gguf/source/adapter.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#include "gguf/keys.h"
#include "gguf/layout.h"
#include "gguf/source/load.h"
#include "gguf/source/recode.h"

#define SUFFIX_A ".lora_a"
#define SUFFIX_B ".lora_b"

static const char *path_of(const struct gguf_snapshot *adapter)
{
    return adapter->shards[0].source->address;
}

static struct gguf_str string_of(const struct gguf_snapshot *snapshot, const char *key)
{
    struct gguf_str string = {"", 0};
    gguf_value_string(gguf_snapshot_value(snapshot, key), &string);
    return string;
}

static double alpha_of(const struct gguf_snapshot *adapter)
{
    double alpha = 0;
    gguf_value_float(gguf_snapshot_value(adapter, "adapter.lora.alpha"), &alpha);
    return alpha;
}

/* The name of the weight for which it is A or B. Empty for any other tensor. */
static struct gguf_str weight_name(const struct gguf_tensor *tensor)
{
    struct gguf_str name = tensor->info.name;
    bool is_factor = gguf_str_ends(name, SUFFIX_A) || gguf_str_ends(name, SUFFIX_B);
    return (struct gguf_str){name.bytes, is_factor ? name.n_bytes - strlen(SUFFIX_A) : 0};
}

static int find_pair(struct gguf_snapshot *adapter, struct gguf_str name, struct gguf_term *term,
                     struct gguf_error *err)
{
    *term = (struct gguf_term){.adapter = adapter,
                               .is_turned = gguf_str_ends(name, GGUF_TOKEN_EMBEDDING)};
    int rc = gguf_snapshot_find_suffixed(adapter, name, SUFFIX_A, &term->a, err);
    return rc < 0 ? rc : gguf_snapshot_find_suffixed(adapter, name, SUFFIX_B, &term->b, err);
}

static int check_tensor(struct gguf_snapshot *adapter, const struct gguf_tensor *tensor,
                        struct gguf_error *err)
{
    struct gguf_term term;
    struct gguf_str name = weight_name(tensor);
    /* The converter passes norms on, and llama.cpp ignores them. */
    if (gguf_str_ends(tensor->info.name, "_norm.weight"))
        return 0;
    int rc = find_pair(adapter, name, &term, err);
    if (rc >= 0 && (name.n_bytes == 0 || !term.a || !term.b || !tensor->type))
        return gguf_fail(err, -EBADMSG,
                         "the adapter %s has the tensor %s, which is not one of a pair " SUFFIX_A
                         " and " SUFFIX_B " of known types; convert the adapter again",
                         path_of(adapter), gguf_quote(tensor->info.name).text);
    return rc;
}

static int check_keys(const struct gguf_snapshot *adapter, struct gguf_error *err)
{
    const char *fault = NULL;
    if (!gguf_str_is(string_of(adapter, "general.type"), "adapter") ||
        !gguf_str_is(string_of(adapter, "adapter.type"), "lora"))
        fault = "is not a LoRA adapter; name a file that convert_lora_to_gguf.py wrote";
    else if (gguf_snapshot_value(adapter, "adapter.alora.invocation_tokens"))
        fault = "is an activated LoRA, which acts only after certain tokens and so cannot be "
                "merged; run it with llama-server";
    else if (!isfinite((float)alpha_of(adapter)))
        fault = "has an adapter.lora.alpha that is no number; correct that key";
    else if (adapter->n_tensors == 0)
        fault = "has no tensors; convert the adapter again";
    return fault ? gguf_fail(err, -EINVAL, "%s %s", path_of(adapter), fault) : 0;
}

int gguf_adapter_load(const char *path, struct gguf_snapshot **out, struct gguf_error *err)
{
    struct gguf_snapshot *adapter = NULL;
    int rc = gguf_load(path, NULL, &adapter, err);
    if (rc >= 0)
        rc = check_keys(adapter, err);
    for (size_t i = 0; rc >= 0 && i < adapter->n_tensors; i++)
        rc = check_tensor(adapter, &adapter->tensors[i], err);
    if (rc < 0)
        gguf_snapshot_unref(adapter);
    else
        *out = adapter;
    return rc;
}

/* Whether the stored values are not the weights that an adapter was trained beside. */
static bool is_disguised(const struct gguf_snapshot *model, const struct gguf_tensor *weight)
{
    struct gguf_str name = weight->info.name;
    char scale[128];
    (void)snprintf(scale, sizeof scale, "%.*sscale",
                   (int)GGUF_MIN(name.n_bytes - GGUF_MIN(name.n_bytes, strlen("weight")), 96),
                   name.bytes);
    return gguf_snapshot_value(model, "prism.hadamard.version") ||
           ((weight->info.type_id == GGUF_NVFP4 || weight->info.type_id == GGUF_F8_E4M3) &&
            gguf_snapshot_tensor(model, gguf_str_of(scale)));
}

static int check_model(const struct gguf_snapshot *adapter, const struct gguf_snapshot *model,
                       struct gguf_error *err)
{
    struct gguf_str own = string_of(adapter, GGUF_KEY_ARCHITECTURE);
    struct gguf_str other = string_of(model, GGUF_KEY_ARCHITECTURE);
    if (!gguf_str_equal(own, other))
        return gguf_fail(err, -EINVAL,
                         "the adapter %s is for the architecture %s, not %s; use the model that it "
                         "was trained on",
                         path_of(adapter), gguf_quote(own).text, gguf_quote(other).text);
    for (size_t i = 0; i < adapter->n_tensors; i++) {
        struct gguf_str name = weight_name(&adapter->tensors[i]);
        const struct gguf_tensor *weight = gguf_snapshot_tensor(model, name);
        if (name.n_bytes > 0 && !(weight && weight->type))
            return gguf_fail(err, -EINVAL,
                             "the adapter %s needs a tensor %s of a known type; use the model "
                             "that it was trained on, or leave out -o lora",
                             path_of(adapter), gguf_quote(name).text);
        if (name.n_bytes > 0 && is_disguised(model, weight))
            return gguf_fail(err, -ENOTSUP,
                             "the adapter %s cannot be merged into tensor %s, since the model's "
                             "weights are stored scaled or rotated; use another quantisation",
                             path_of(adapter), gguf_quote(name).text);
    }
    return 0;
}

static bool has_dims(const struct gguf_tensor *tensor, uint64_t width, uint64_t n_rows,
                     uint64_t n_slices)
{
    const struct gguf_tensor_info *info = &tensor->info;
    return gguf_layout_dim(info, 0) == width && gguf_layout_dim(info, 1) == n_rows &&
           gguf_layout_dim(info, 2) == n_slices &&
           tensor->n_elements == width * n_rows * n_slices && info->n_dims > 0 &&
           tensor->n_elements > 0;
}

static int check_shapes(const struct gguf_term *term, const struct gguf_tensor *weight,
                        struct gguf_error *err)
{
    uint64_t width = gguf_layout_dim(&weight->info, 0), n_rows = gguf_layout_dim(&weight->info, 1);
    uint64_t n_slices = term->is_turned ? 1 : gguf_layout_dim(&weight->info, 2);
    uint64_t rank = gguf_layout_dim(&term->b->info, 0);
    if (has_dims(weight, width, n_rows, n_slices) &&
        (term->is_turned ? has_dims(term->a, rank, n_rows, 1) && has_dims(term->b, rank, width, 1)
                         : has_dims(term->a, width, rank, n_slices) &&
                               has_dims(term->b, rank, n_rows, n_slices)))
        return 0;
    return gguf_fail(err, -EINVAL,
                     "the adapter %s does not fit tensor %s: that has the shape %s, and its A and "
                     "B have %s and %s; use the model that it was trained on",
                     path_of(term->adapter), gguf_quote(weight->info.name).text,
                     gguf_layout_shape(&weight->info).text, gguf_layout_shape(&term->a->info).text,
                     gguf_layout_shape(&term->b->info).text);
}

/* `terms` has room for one of each adapter. */
static int merge_into(const struct gguf_adapter *adapters, size_t n_adapters,
                      struct gguf_tensor *weight, struct gguf_term *terms, struct gguf_error *err)
{
    struct gguf_recoding recoding = {.order = weight->order, .terms = terms};
    uint64_t content_id = weight->content_id;
    for (const struct gguf_adapter *adapter = adapters; adapter < adapters + n_adapters;
         adapter++) {
        struct gguf_term *term = &terms[recoding.n_terms];
        int rc = find_pair(adapter->snapshot, weight->info.name, term, err);
        if (rc >= 0 && term->a && term->b)
            rc = check_shapes(term, weight, err);
        if (rc < 0)
            return rc;
        if (!term->a || !term->b)
            continue;
        float alpha = (float)alpha_of(adapter->snapshot);
        term->scale = alpha != 0 ? adapter->scale * alpha / term->b->info.dims[0] : adapter->scale;
        if (term->scale == 0)
            continue;
        content_id = XXH64(&term->scale, sizeof term->scale, content_id ^ term->a->content_id);
        recoding.n_terms++;
    }
    if (recoding.n_terms == 0)
        return 0;
    struct gguf_tensor merged;
    recoding.type_id = weight->type->numpy_code ? GGUF_F32 : GGUF_F16;
    int rc = gguf_recode(weight, &recoding, &merged, err);
    if (rc < 0)
        return rc;
    gguf_source_unref(weight->source);
    *weight = merged;
    weight->content_id = content_id;
    return 0;
}

int gguf_adapters_merge(const struct gguf_adapter *adapters, size_t n_adapters,
                        struct gguf_snapshot *model, struct gguf_error *err)
{
    struct gguf_term *terms = calloc(n_adapters + 1, sizeof *terms);
    int rc = terms ? 0 : gguf_fail_memory(err);
    for (size_t i = 0; rc >= 0 && i < n_adapters; i++)
        rc = check_model(adapters[i].snapshot, model, err);
    for (size_t i = 0; rc >= 0 && i < model->n_tensors; i++)
        if (model->tensors[i].type)
            rc = merge_into(adapters, n_adapters, &model->tensors[i], terms, err);
    free(terms);
    return rc;
}
