/* Pairs the keys and the tensors of two models by name, and decides which data must be read. */
#include "gguf/compare/compare.h"

#include <stdlib.h>

#include "gguf/compare/measure.h"
#include "gguf/layout.h"

static void add_key(void *context, const struct gguf_difference *difference)
{
    struct gguf_comparison *comparison = context;
    comparison->keys[comparison->n_keys++] = *difference;
}

/* Data is never overwritten, so one place in one file holds the same bytes. */
static bool share_place(const struct gguf_comparison *comparison, const struct gguf_tensor *a,
                        const struct gguf_tensor *b)
{
    return comparison->share_files && a->shard == b->shard && a->offset == b->offset &&
           a->source == comparison->a->shards[a->shard].source &&
           b->source == comparison->b->shards[b->shard].source &&
           a->source->time == b->source->time;
}

/* GGUF_MEASURED if only the data can tell. */
static enum gguf_outcome foresee(const struct gguf_comparison *comparison,
                                 const struct gguf_tensor *a, const struct gguf_tensor *b)
{
    if (!a || !b)
        return GGUF_NO_PARTNER;
    if (a->n_elements != b->n_elements)
        return GGUF_OTHER_SIZE;
    bool is_one_type = a->info.type_id == b->info.type_id && a->type == b->type;
    if (is_one_type && (a->n_elements == 0 || share_place(comparison, a, b)))
        return GGUF_SAME_DATA;
    if (a->is_cut || b->is_cut)
        return GGUF_CUT_OFF;
    return (a->type && b->type) || (is_one_type && a->order == b->order) ? GGUF_MEASURED
                                                                         : GGUF_UNDECODABLE;
}

static void add_pair(void *context, size_t i, size_t j)
{
    struct gguf_comparison *comparison = context;
    const struct gguf_tensor *a = i == GGUF_UNPAIRED ? NULL : &comparison->a->tensors[i];
    const struct gguf_tensor *b = j == GGUF_UNPAIRED ? NULL : &comparison->b->tensors[j];
    comparison->tensors[comparison->n_tensors++] =
        (struct gguf_tensor_pair){a, b, .outcome = foresee(comparison, a, b)};
}

static int measure_all(struct gguf_comparison *comparison, struct gguf_error *err)
{
    struct gguf_meter meter = {.on_progress = comparison->on_progress};
    struct gguf_tensor_pair *end = comparison->tensors + comparison->n_tensors;
    for (struct gguf_tensor_pair *pair = comparison->tensors; pair < end; pair++) {
        if (pair->outcome != GGUF_MEASURED)
            continue;
        gguf_source_expect(pair->a->source, pair->a->offset, pair->a->n_bytes);
        gguf_source_expect(pair->b->source, pair->b->offset, pair->b->n_bytes);
        meter.n_bytes_total += pair->a->n_bytes + pair->b->n_bytes;
    }
    int rc = 0;
    for (struct gguf_tensor_pair *pair = comparison->tensors; rc == 0 && pair < end; pair++)
        if (pair->outcome == GGUF_MEASURED)
            rc = gguf_measure(pair, &meter, err);
    return rc;
}

int gguf_compare(struct gguf_comparison *comparison, struct gguf_error *err)
{
    const struct gguf_snapshot *a = comparison->a, *b = comparison->b;
    comparison->keys = calloc(a->n_keys + b->n_keys + 1, sizeof *comparison->keys);
    comparison->tensors = calloc(a->n_tensors + b->n_tensors + 1, sizeof *comparison->tensors);
    if (!comparison->keys || !comparison->tensors)
        return gguf_fail_memory(err);
    int rc = gguf_diff_keys(&(struct gguf_header_fields){.n_keys = a->n_keys, .keys = a->keys},
                            &(struct gguf_header_fields){.n_keys = b->n_keys, .keys = b->keys},
                            add_key, comparison, err);
    if (rc == 0)
        rc = gguf_pair_names((struct gguf_named){a->tensors, a->n_tensors, sizeof *a->tensors},
                             (struct gguf_named){b->tensors, b->n_tensors, sizeof *b->tensors},
                             add_pair, comparison, err);
    return rc < 0 ? rc : measure_all(comparison, err);
}

void gguf_comparison_free(struct gguf_comparison *comparison)
{
    free(comparison->keys);
    free(comparison->tensors);
}

enum gguf_tensor_change gguf_pair_change(const struct gguf_tensor_pair *pair)
{
    if (!pair->a || !pair->b)
        return pair->a ? GGUF_REMOVED : GGUF_ADDED;
    const struct gguf_tensor_info *a = &pair->a->info, *b = &pair->b->info;
    if (a->n_dims != b->n_dims || !gguf_layout_same_shape(a, b))
        return GGUF_RESHAPED;
    if (a->type_id != b->type_id)
        return GGUF_RETYPED;
    if (pair->outcome == GGUF_UNDECODABLE || pair->outcome == GGUF_CUT_OFF)
        return GGUF_NOT_COMPARED;
    return pair->outcome == GGUF_SAME_DATA ? GGUF_EQUAL : GGUF_CHANGED;
}

bool gguf_comparison_is_equal(const struct gguf_comparison *comparison)
{
    for (size_t i = 0; i < comparison->n_tensors; i++)
        if (gguf_pair_change(&comparison->tensors[i]) != GGUF_EQUAL)
            return false;
    return comparison->n_keys == 0;
}
