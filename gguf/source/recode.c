/* Decode, add the adapters' terms, encode. A UNIT, the least that can be computed alone, is a
 * block, or a row where columns matter. A read is shared out among threads in whole units, and no
 * result depends on another unit, so every way of reading gives the same bytes. */
#include "gguf/source/recode.h"

#include <inttypes.h>
#include <stdlib.h>

#include "gguf/base/parallel.h"
#include "gguf/blocks/lanes.h"
#include "gguf/layout.h"

/* Its floats stay in the second-level cache. */
#define TASK_ELEMS (1 << 15)
/* A task reads all of an adapter's A, which this many rows pay for. */
#define MIN_ADAPTED_ROWS 32

struct recoded {
    struct gguf_source source;
    const struct gguf_type *type;
    enum gguf_order order;
    struct gguf_importance importance;
    uint64_t unit_elems, unit_bytes, task_units;
    struct gguf_adapted adapted; /* its `plain` is the tensor, also without terms */
    struct gguf_term terms[];
};

/* The rows of one expert. */
static uint64_t slice_rows(const struct gguf_tensor *tensor)
{
    return tensor->info.n_dims > 1 ? tensor->info.dims[1] : 1;
}

static void add_scaled(float *sums, const float *values, float factor, size_t n_values)
{
    size_t i = 0;
    for (; i + LANES <= n_values; i += LANES)
        store(sums + i, load(sums + i) + factor * load(values + i));
    for (; i < n_values; i++)
        sums[i] += factor * values[i];
}

/* rows += scale * B A, for rows of one slice. */
static int add_term(const struct gguf_term *term, const struct gguf_tensor *tensor, uint64_t first,
                    size_t n_rows, float *rows, struct gguf_error *err)
{
    size_t width = tensor->info.dims[0], rank = term->b->info.dims[0], n_basis = rank * width;
    float *basis = calloc(2 * n_basis + n_rows * rank, sizeof *basis);
    if (!basis)
        return gguf_fail_memory(err);
    float *turned = basis + n_basis, *factors = turned + n_basis;
    int rc = gguf_tensor_read_values(term->is_turned ? term->a : term->b, first * rank,
                                     n_rows * rank, factors, err);
    if (rc >= 0)
        rc = term->is_turned
                 ? gguf_tensor_read_values(term->b, 0, n_basis, turned, err)
                 : gguf_tensor_read_values(term->a, first / slice_rows(tensor) * n_basis, n_basis,
                                           basis, err);
    for (size_t column = 0; term->is_turned && column < width; column++)
        for (size_t k = 0; k < rank; k++)
            basis[k * width + column] = turned[column * rank + k];
    for (size_t row = 0; rc >= 0 && row < n_rows; row++)
        for (size_t k = 0; k < rank; k++)
            add_scaled(rows + row * width, basis + k * width, term->scale * factors[row * rank + k],
                       width);
    free(basis);
    return rc;
}

static int check_values(const struct recoded *recoded, const float *values, size_t n_values,
                        uint64_t first, struct gguf_error *err)
{
    /* F32 holds all that was decoded, so a damaged model can be looked at. */
    size_t bad = recoded->type->numpy_code
                     ? n_values
                     : gguf_find_beyond(values, n_values, recoded->type->encoder->largest);
    return bad == n_values ? 0
                           : gguf_layout_fail_value(&recoded->adapted.plain.info, recoded->type,
                                                    first + bad, values[bad], err);
}

/* Units of one slice. `values` has room for one more, the importance. */
static int compute(const struct recoded *recoded, uint64_t first, size_t n_units, float *values,
                   char *out, struct gguf_error *err)
{
    const struct gguf_tensor *tensor = &recoded->adapted.plain;
    const struct gguf_type *type = recoded->type;
    size_t unit_elems = recoded->unit_elems, n_values = n_units * unit_elems;
    size_t unit_blocks = unit_elems / type->block_elems;
    int rc = gguf_tensor_read_values(tensor, first * unit_elems, n_values, values, err);
    for (size_t i = 0; rc >= 0 && i < recoded->adapted.n_terms; i++)
        rc = add_term(&recoded->terms[i], tensor, first, n_units, values, err);
    if (rc >= 0)
        rc = check_values(recoded, values, n_values, first * unit_elems, err);
    if (rc >= 0 && recoded->importance.sums)
        rc = gguf_importance_read(&recoded->importance, first / slice_rows(tensor),
                                  values + n_values, err);
    if (rc < 0)
        return rc;
    if (!recoded->importance.sums)
        type->encoder->encode(values, NULL, out, n_units * unit_blocks);
    for (size_t row = 0; recoded->importance.sums && row < n_units; row++)
        type->encoder->encode(values + row * unit_elems, values + n_values,
                              out + row * recoded->unit_bytes, unit_blocks);
    if (recoded->order != GGUF_HOST_ORDER)
        gguf_type_swap(type, out, n_units * unit_blocks);
    return 0;
}

struct reading {
    const struct recoded *recoded;
    uint64_t start, end; /* in bytes */
    uint64_t first_unit, end_unit;
    char *bytes;
};

static int read_task(void *context, size_t index, struct gguf_error *err)
{
    const struct reading *reading = context;
    const struct recoded *recoded = reading->recoded;
    uint64_t first = reading->first_unit + index * recoded->task_units;
    uint64_t end = GGUF_MIN(first + recoded->task_units, reading->end_unit);
    size_t n_floats = (end - first + 1) * recoded->unit_elems;
    float *values = malloc(n_floats * sizeof *values + (end - first) * recoded->unit_bytes);
    if (!values)
        return gguf_fail_memory(err);
    char *blocks = (char *)(values + n_floats);
    bool goes_by_rows = recoded->importance.sums || recoded->adapted.n_terms > 0;
    uint64_t n_rows = goes_by_rows ? slice_rows(&recoded->adapted.plain) : UINT64_MAX;
    int rc = 0;
    for (uint64_t at = first, n_units; rc >= 0 && at < end; at += n_units) {
        n_units = GGUF_MIN(end - at, n_rows - at % n_rows);
        rc =
            compute(recoded, at, n_units, values, blocks + (at - first) * recoded->unit_bytes, err);
    }
    uint64_t from = GGUF_MAX(first * recoded->unit_bytes, reading->start);
    uint64_t to = GGUF_MIN(end * recoded->unit_bytes, reading->end);
    if (rc >= 0)
        memcpy(reading->bytes + (from - reading->start),
               blocks + (from - first * recoded->unit_bytes), to - from);
    free(values);
    return rc;
}

static int read_recoded(struct gguf_source *source, uint64_t offset, void *bytes, size_t n_bytes,
                        struct gguf_error *err)
{
    const struct recoded *recoded = (struct recoded *)source;
    uint64_t end = offset + n_bytes, unit_bytes = recoded->unit_bytes;
    struct reading reading = {recoded, offset, end, offset / unit_bytes, (end - 1) / unit_bytes + 1,
                              bytes};
    return gguf_parallel((reading.end_unit - reading.first_unit - 1) / recoded->task_units + 1,
                         read_task, &reading, err);
}

static void expect_recoded(struct gguf_source *source, uint64_t offset, uint64_t n_bytes)
{
    const struct recoded *recoded = (struct recoded *)source;
    uint64_t first = offset / recoded->unit_bytes;
    uint64_t n_units = (offset + n_bytes - 1) / recoded->unit_bytes + 1 - first;
    gguf_tensor_expect_values(&recoded->adapted.plain, first * recoded->unit_elems,
                              n_units * recoded->unit_elems);
}

static void free_recoded(struct gguf_source *source)
{
    struct recoded *recoded = (struct recoded *)source;
    for (size_t i = 0; i < recoded->adapted.n_terms; i++)
        gguf_snapshot_unref(recoded->terms[i].adapter);
    gguf_snapshot_unref(recoded->importance.imatrix);
    gguf_source_unref(recoded->adapted.plain.source);
    free(recoded);
}

int gguf_recode(const struct gguf_tensor *tensor, const struct gguf_recoding *recoding,
                struct gguf_tensor *out, struct gguf_error *err)
{
    static const struct gguf_source_kind kind = {
        .free = free_recoded, .read = read_recoded, .expect = expect_recoded};
    size_t n_terms = recoding->n_terms;
    struct recoded *recoded = malloc(sizeof *recoded + n_terms * sizeof *recoded->terms);
    if (!recoded)
        return gguf_fail_memory(err);
    const struct gguf_type *type = gguf_type_find(recoding->type_id);
    uint64_t unit_elems = recoding->importance.sums || n_terms > 0
                              ? tensor->info.dims[0]
                              : GGUF_MAX(type->block_elems, tensor->type->block_elems);
    *recoded = (struct recoded){
        .type = type,
        .order = recoding->order,
        .importance = recoding->importance,
        .unit_elems = unit_elems,
        .unit_bytes = unit_elems / type->block_elems * type->block_bytes,
        .task_units =
            GGUF_MAX(TASK_ELEMS / GGUF_MAX(unit_elems, 1), n_terms ? MIN_ADAPTED_ROWS : 1),
        .adapted = {*tensor, n_terms, recoded->terms},
    };
    gguf_source_ref(tensor->source);
    if (recoded->importance.imatrix)
        gguf_snapshot_ref(recoded->importance.imatrix);
    for (size_t i = 0; i < n_terms; i++) {
        recoded->terms[i] = recoding->terms[i];
        gguf_snapshot_ref(recoded->terms[i].adapter);
    }

    *out = recoded->adapted.plain;
    out->info.type_id = recoding->type_id;
    out->type = gguf_layout_measure(&out->info, &out->n_bytes);
    out->order = recoding->order;
    out->source = &recoded->source;
    out->offset = 0;
    out->adapted = n_terms > 0 ? &recoded->adapted : NULL;
    gguf_source_init_computed(out->source, &kind, recoded->adapted.plain.source->address,
                              out->n_bytes);
    return 0;
}
