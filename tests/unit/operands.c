/* Seeded operands for the tests of the compute layer. */
#include "tests/unit/operands.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#include <cmocka.h>

#include "gguf/source/load.h"
#include "infer/compute/state.h"
#include "tests/unit/avx512_emulated.h"
#include "tests/unit/avx512vnni_emulated.h"
#include "tests/unit/avxvnni_emulated.h"

static uint32_t random_word(void)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return state >> 32;
}

float random_float(void)
{
    return (float)(random_word() >> 8) * 0x1p-23f - 1;
}

float *random_floats(size_t n)
{
    float *values = malloc(n * sizeof *values);
    assert_non_null(values);
    for (size_t i = 0; i < n; i++)
        values[i] = random_float();
    return values;
}

static const struct infer_kernels *set_at(size_t index)
{
    const struct infer_kernels *kernels;
    for (size_t i = 0; (kernels = infer_kernels_at(i)); i++) {
        if (index-- == 0)
            return kernels;
#ifdef __x86_64__
        static const struct infer_kernels *const emulated[] = {&emulated_avx512vnni,
                                                               &emulated_avx512, &emulated_avxvnni};
        for (size_t k = 0; kernels == &infer_kernels_avx2 && k < GGUF_COUNT(emulated); k++)
            if (index-- == 0)
                return emulated[k];
#endif
    }
    return NULL;
}

struct infer_compute *compute_for_set(size_t index, size_t n_threads)
{
    const struct infer_kernels *kernels = set_at(index);
    struct infer_compute *compute = NULL;
    static size_t n_named;
    if (kernels) {
        if (index == n_named && ++n_named)
            print_message("kernel set: %s\n", kernels->name);
        assert_int_equal(infer_compute_new(n_threads, NULL, &compute, NULL), 0);
        compute->kernels = kernels;
    }
    return compute;
}

/* The bounds widen with each failure, as some types hold nothing moderate. */
static void random_block(const struct gguf_type *type, int fill, uint8_t *block, float *values)
{
    for (double bound = 100;; bound *= 1.2) {
        for (size_t i = 0; i < type->block_bytes; i++)
            block[i] = fill >= 0 && random_word() % 8 ? fill : (int)(random_word() >> 24);
        type->dequantize(block, values, 1);
        float peak = 0;
        for (size_t i = 0; i < type->block_elems; i++)
            peak = isfinite(values[i]) ? GGUF_MAX(peak, fabsf(values[i])) : INFINITY;
        if (peak < fmin(bound, 1e30) && peak > 10 / bound)
            return;
    }
}

struct weights weights_new(uint32_t type_id, size_t width, size_t n_rows, enum gguf_order order,
                           int fill)
{
    const struct gguf_type *type = gguf_type_find(type_id);
    struct weights weights = {"weights-XXXXXX", .arena = infer_arena_new(), .width = width,
                              .n_rows = n_rows, .values = random_floats(width * n_rows)};
    uint64_t dims[] = {width, n_rows};
    struct gguf_tensor_info info = {gguf_str_of("weight"), 2, dims, type_id, 0};
    struct gguf_header_fields fields = {
        .version = 3, .order = order, .n_tensors = 1, .tensors = &info};
    struct gguf_buf file = {0};
    gguf_header_encode(&fields, &file);
    gguf_buf_grow(&file, gguf_round_up(file.n_bytes, GGUF_DEFAULT_ALIGNMENT) - file.n_bytes);
    size_t n_blocks = width * n_rows / type->block_elems;
    uint8_t *blocks = gguf_buf_grow(&file, n_blocks * type->block_bytes);
    assert_non_null(blocks);
    for (size_t i = 0; i < n_blocks; i++)
        random_block(type, fill, blocks + i * type->block_bytes,
                     weights.values + i * type->block_elems);
    if (order != GGUF_HOST_ORDER)
        gguf_type_swap(type, blocks, n_blocks);
    int fd = mkstemp(weights.path);
    assert_int_equal(write(fd, file.bytes, file.n_bytes), file.n_bytes);
    close(fd);
    gguf_buf_free(&file);
    struct gguf_error err;
    if (gguf_load(weights.path, NULL, &weights.snapshot, &err) < 0)
        fail_msg("%s", err.message);
    return weights;
}

void weights_free(struct weights *weights)
{
    infer_arena_free(weights->arena);
    gguf_snapshot_unref(weights->snapshot);
    unlink(weights->path);
    free(weights->values);
}

struct infer_matrix *matrix_of(struct infer_compute *compute, const struct weights *weights,
                               size_t first_row, size_t n_rows, enum infer_residence residence)
{
    struct infer_matrix_source source = {weights->snapshot, weights->snapshot->tensors, first_row,
                                         n_rows, residence};
    struct infer_matrix *matrix = NULL;
    struct gguf_error err;
    if (infer_matrix_new(compute, weights->arena, &source, &matrix, &err) < 0)
        fail_msg("%s", err.message);
    return matrix;
}

void check_near(const struct infer_compute *compute, const char *what, double actual,
                double expected, double tolerance)
{
    if (!(fabs(actual - expected) <= tolerance))
        fail_msg("%s on %s: %.9g, not %.9g within %.3g", what, infer_compute_isa(compute), actual,
                 expected, tolerance);
}
