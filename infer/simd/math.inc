/* Functions of vectors, and access to the ragged end of a row. */

/* Adding this to a small float rounds it to an integer, which the low bits then hold. */
#define ROUNDER 0x1.8p23f

/* Sums across lanes go through 16 partial sums on every target, so that all round alike. */
#define N_PARTIALS (INFER_MAX_LANES / LANES)

static __attribute__((noinline)) vfloat load_few(const float *values, size_t n)
{
    float lanes[LANES] = {0};
    memcpy(lanes, values, n * sizeof *values);
    return vec_load(lanes);
}

static __attribute__((noinline)) void store_few(float *values, vfloat x, size_t n)
{
    memcpy(values, &x, n * sizeof *values);
}

/* The lanes from n on read as zero, and are not written. */
INLINE vfloat vec_load_up_to(const float *values, size_t n)
{
    return __builtin_expect(n >= LANES, 1) ? vec_load(values) : load_few(values, n);
}

INLINE void vec_store_up_to(float *values, vfloat x, size_t n)
{
    if (__builtin_expect(n >= LANES, 1))
        vec_store(values, x);
    else
        store_few(values, x, n);
}

/* Call step(ARGUMENTS, i, n_left) along a row. For whole vectors n_left is a constant, which keeps
 * the calls above, and the register spills around them, out of the loop. */
#define FOR_VECTORS(n, step, ...)                                                                  \
    do {                                                                                           \
        size_t done = 0;                                                                           \
        for (; done + LANES <= (n); done += LANES)                                                 \
            step(__VA_ARGS__, done, LANES);                                                        \
        if (done < (n))                                                                            \
            step(__VA_ARGS__, done, (n) % LANES);                                                  \
    } while (0)

INLINE float sum_partials(const vfloat partials[N_PARTIALS])
{
    float x[INFER_MAX_LANES];
    memcpy(x, partials, sizeof x);
    for (int i = 0; i < 4; i++)
        x[i] = (x[i] + x[i + 4]) + (x[i + 8] + x[i + 12]);
    return (x[0] + x[1]) + (x[2] + x[3]);
}

INLINE vfloat vec_abs(vfloat x)
{
    return (vfloat)((vuint)x & 0x7fffffff);
}

/* e^x = 2^k e^r with |r| <= ln(2) / 2, by Taylor's series to r^6. Below -64 it is 0, so that
 * products with it stay clear of the slow subnormal numbers. x is at most 88. */
INLINE vfloat vec_exp(vfloat x)
{
    static const float terms[] = {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 1.f / 2, 1, 1};
    vfloat rounded = vec_fma(x, vec_splat((float)M_LOG2E), vec_splat(ROUNDER));
    vfloat k = rounded - ROUNDER;
    vfloat r = vec_fma(k, vec_splat(-0x1.62e4p-1f), x);
    r = vec_fma(k, vec_splat(-0x1.7f7d1cp-20f), r);
    vfloat series = vec_splat(terms[0]);
    UNROLL
    for (size_t i = 1; i < GGUF_COUNT(terms); i++)
        series = vec_fma(series, r, vec_splat(terms[i]));
    vint is_tiny = x < -64.f;
    vuint power = (((vuint)rounded << 23) + (127 << 23)) & ~(vuint)is_tiny;
    return (vfloat)((vuint)series & ~(vuint)is_tiny) * (vfloat)power;
}

static float exp_of(float x)
{
    return vec_exp(vec_splat(x))[0];
}

/* factor * sigmoid(x) */
INLINE vfloat vec_times_sigmoid(vfloat factor, vfloat x)
{
    return factor / (vec_exp(vec_min(vec_splat(60), -x)) + 1.f);
}

INLINE vfloat vec_soft_cap(vfloat x, float cap)
{
    return vec_times_sigmoid(vec_splat(2 * cap), x * (2 / cap)) - cap;
}

INLINE vfloat vec_activate(enum infer_activation activation, vfloat gate, vfloat up)
{
    switch (activation) {
    case INFER_IDENTITY:
        break;
    case INFER_SILU:
        return vec_times_sigmoid(gate, gate) * up;
    case INFER_GELU: /* (1 + tanh(u)) / 2 is sigmoid(2u) */
        return vec_times_sigmoid(gate, 1.5957691f * gate * (1.f + 0.044715f * gate * gate)) * up;
    case INFER_SIGMOID:
        return vec_times_sigmoid(up, gate);
    case INFER_SQUARED_RELU:
        gate = vec_max(vec_splat(0), gate);
        return gate * gate * up;
    case INFER_CLAMPED_SWIGLU:
        gate = vec_min(vec_splat(7), gate);
        up = vec_max(vec_splat(-7), vec_min(vec_splat(7), up));
        return vec_times_sigmoid(gate, 1.702f * gate) * (up + 1.f);
    }
    return gate * up;
}
