/* Row operations, handed to the compute's kernel set. */
#include "infer/compute/vector.h"

#include "infer/compute/state.h"

void infer_normalize(const struct infer_compute *compute, const struct infer_norm *norm,
                     const float *in, float *out, size_t n)
{
    compute->kernels->normalize(norm, in, out, n);
}

void infer_activate(const struct infer_compute *compute, enum infer_activation activation,
                    const float *gate, const float *up, float *out, size_t n)
{
    struct infer_finish finish = {.activation = activation, .n_rows = n};
    compute->kernels->finish(&finish, up ? up : gate, up ? gate : NULL, 1, out);
}

void infer_soft_cap(const struct infer_compute *compute, float *x, float cap, size_t n)
{
    compute->kernels->soft_cap(x, cap, n);
}

void infer_scale(const struct infer_compute *compute, float *x, float factor, size_t n)
{
    compute->kernels->scale(x, factor, n);
}

void infer_add_scaled(const struct infer_compute *compute, float *sum, const float *x, float factor,
                      size_t n)
{
    compute->kernels->add_scaled(sum, x, factor, n);
}

void infer_add_product(const struct infer_compute *compute, float *sum, const float *a,
                       const float *b, size_t n)
{
    compute->kernels->add_product(sum, a, b, n);
}

float infer_maximum(const struct infer_compute *compute, const float *x, size_t n)
{
    return compute->kernels->maximum(x, n);
}

void infer_rotate(const struct infer_compute *compute, const struct infer_rotation *rotation,
                  float *heads, size_t n_heads, size_t d_head)
{
    for (size_t head = 0; head < n_heads; head++)
        compute->kernels->rotate(rotation, heads + head * d_head);
}

void infer_recur(const struct infer_compute *compute, const struct infer_recurrent_step *step)
{
    compute->kernels->recur(step);
}
