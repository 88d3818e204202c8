/* Seeded operands for the tests of the compute layer, and the kernel sets to run them on. */
#ifndef TESTS_UNIT_OPERANDS_H
#define TESTS_UNIT_OPERANDS_H

#include "infer/compute/matrix.h"

/* Uniform from -1 to 1. */
float random_float(void);
/* The caller frees them. The allocation is exact, so that a sanitizer sees any overrun. */
float *random_floats(size_t n);

/* A compute for each kernel set that this CPU runs, and with AVX2 for the later x86 sets on
 * emulated intrinsics; NULL past the last. The caller frees it. */
struct infer_compute *compute_for_set(size_t index, size_t n_threads);

/* A model with one tensor, in the file `path`. */
struct weights {
    char path[32];
    struct gguf_snapshot *snapshot;
    struct infer_arena *arena;
    size_t width;
    size_t n_rows;
    float *values; /* [n_rows][width], as the type table decodes them */
};

/* Blocks are random bytes that decode to moderate values; with `fill` from 0 to 255, nearly all
 * the bytes are that one. */
struct weights weights_new(uint32_t type_id, size_t width, size_t n_rows, enum gguf_order order,
                           int fill);
void weights_free(struct weights *weights);

struct infer_matrix *matrix_of(struct infer_compute *compute, const struct weights *weights,
                               size_t first_row, size_t n_rows, enum infer_residence residence);

/* Fail the test, naming the case, unless `actual` is within `tolerance` of `expected`. */
void check_near(const struct infer_compute *compute, const char *what, double actual,
                double expected, double tolerance);

#endif
