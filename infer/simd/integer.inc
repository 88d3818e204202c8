/* Products of quantised weights and quantised activations.
 *
 * One loop serves every batch size. It unpacks a group of weights into registers and runs all the
 * tokens past it, with their sums in the first-level cache. So unpacking is paid once a batch, and
 * a token's arithmetic cannot depend on its company. */

/* The vectors of rows that are unpacked at once, 8 registers each. With only 16 registers some
 * spill, which still costs less than broadcasting every activation twice. */
#define N_UNPACKED 2

static void quantize(const float *in, size_t n, struct infer_group *out, size_t stride)
{
    enum { N_VECTORS = INFER_GROUP / LANES };
    for (; n > 0; n -= INFER_GROUP, in += INFER_GROUP, out += stride) {
        vfloat x[N_VECTORS], peaks = {0}, poison = {0};
        UNROLL
        for (size_t v = 0; v < N_VECTORS; v++) {
            x[v] = vec_load(in + v * LANES);
            vfloat pairs = vec_abs(x[v] + vec_swap_pairs(x[v]));
            peaks = vec_max(peaks, vec_max(vec_abs(x[v]), pairs));
            poison += pairs;
        }
        float peak = vec_highest(peaks);
        vfloat inverse = vec_splat(peak > 1e-30f ? 127 / peak : 0);
        vuint half_sums = {0};
        UNROLL
        for (size_t v = 0; v < N_VECTORS; v++) {
            vuint codes = (vuint)(x[v] * inverse + ROUNDER) - (vuint)vec_splat(ROUNDER);
            vec_store_i8(out->codes + v * LANES, (vint)codes);
            half_sums += v < N_VECTORS / 2 ? codes : codes << 16;
        }
        /* Adding 2^15 keeps a negative low half from borrowing. */
        out->half_sums = (vec_total(half_sums) + 0x8000) ^ 0x8000;
        /* Maxima drop NaNs, and a broken model must not pass for a sound one. */
        out->scale = vec_total((vuint)(poison != poison)) ? NAN : peak * (1.f / 127);
        int sum = (int16_t)out->half_sums + (int16_t)(out->half_sums >> 16);
        float total = out->scale * (float)sum;
        out->biases[INFER_OFFSET_8] = -8 * total;
        out->biases[INFER_OFFSET_16] = -16 * total;
        out->biases[INFER_OFFSET_128] = -128 * total;
    }
}

/* The constants of a type. */
struct form {
    size_t block_bytes;
    unsigned n_groups; /* in a block */
    unsigned n_bits;   /* of a code */
    enum infer_offset offset;
    bool has_minimum;
    bool has_halves;
};

/* Unpacked weights, made ready for this target's dot product. */
INLINE void prepare(struct form form, struct weights *weights)
{
    if (form.has_minimum && !form.has_halves)
        weights->minimum *= 1.f / 16; /* it meets the bias for an offset of 16 */
    UNROLL
    for (size_t h = 0; h < 2; h++)
        if (DOT_IS_NARROW && form.has_halves)
            weights->half_scales[h] = join_halves(weights->half_scales[h], weights->half_scales[h]);
    UNROLL
    for (size_t i = 0; i < 8; i++)
        if (DOT_IS_SIGNED && form.n_bits == 8)
            weights->codes[i] ^= BYTES(128);
}

/* The integer dot products of a group, with the halves' scales applied. */
INLINE void dot_group(struct form form, const struct weights weights[N_UNPACKED],
                      const struct infer_group *group, vuint dots[N_UNPACKED])
{
    /* A step adds less than 2^n_bits * 128 to a 16-bit sum. */
    size_t n_steps = form.has_halves ? 4 : DOT_IS_NARROW && form.n_bits > 5 ? 1 : 8;
    vuint runs[N_UNPACKED] = {0};
    UNROLL
    for (size_t i = 0; i < 8; i++) {
        vuint codes = vec_splat_bytes(group->codes + 4 * i);
        UNROLL
        for (size_t v = 0; v < N_UNPACKED; v++) {
            runs[v] = vec_dot(runs[v], weights[v].codes[i], codes);
            if ((i + 1) % n_steps == 0) {
                vuint ones = vec_splat_bits(DOT_IS_NARROW ? 0x10001 : 1);
                vuint scale = form.has_halves ? weights[v].half_scales[i / 4] : ones;
                dots[v] += DOT_IS_NARROW ? vec_dot_pairs(runs[v], scale) : runs[v] * scale;
                runs[v] = (vuint){0};
                PIN(dots[v]);
            } else {
                PIN(runs[v]);
            }
        }
    }
}

INLINE vfloat add_group(struct form form, const struct weights *weights,
                        const struct infer_group *group, vuint dots, vfloat sums)
{
    vfloat scale = vec_splat(group->scale);
    if (form.has_halves) {
        vuint biases = vec_dot_pairs(weights->half_biases, vec_splat_bits(group->half_sums));
        if (!form.has_minimum)
            return vec_fma(vec_float(dots + biases) * scale, weights->scale, sums);
        vfloat x = vec_fma(vec_float(biases), weights->minimum, vec_float(dots) * weights->scale);
        return vec_fma(x, scale, sums);
    }
    if (form.has_minimum) {
        sums = vec_fma(vec_splat(group->biases[INFER_OFFSET_16]), weights->minimum, sums);
        return vec_fma(vec_float(dots) * scale, weights->scale, sums);
    }
    if (DOT_IS_SIGNED && form.n_bits == 8)
        dots += vec_dot_pairs(vec_splat_bits(group->half_sums), vec_splat_bits(128 * 0x10001));
    vfloat x = vec_fma(vec_float(dots), scale, vec_splat(group->biases[form.offset]));
    return vec_fma(x, weights->scale, sums);
}

typedef void unpack_fn(struct source source, unsigned group, struct weights *out);

/* One group of the tile's rows from `row` on, for all tokens. */
INLINE void multiply_group(struct form form, unpack_fn *unpack, const struct infer_tile *tile,
                           const uint8_t *block, unsigned index, const struct infer_group *groups,
                           size_t row)
{
    struct weights weights[N_UNPACKED] = {0};
    UNROLL
    for (size_t v = 0; v < N_UNPACKED; v++) {
        size_t first = row + v * LANES;
        const uint8_t *panel = block + first / INFER_PANEL_ROWS * tile->panel_gap;
        unpack((struct source){panel, first % INFER_PANEL_ROWS}, index, &weights[v]);
        prepare(form, &weights[v]);
    }
    float *sums = tile->sums + row;
    const struct infer_group *end = groups + tile->n_tokens;
    do {
        vuint dots[N_UNPACKED] = {0};
        dot_group(form, weights, groups, dots);
        UNROLL
        for (size_t v = 0; v < N_UNPACKED; v++)
            vec_store(sums + v * LANES,
                      add_group(form, &weights[v], groups, dots[v], vec_load(sums + v * LANES)));
        sums += INFER_TILE_ROWS;
    } while (++groups < end);
}

INLINE void multiply_tile(struct form form, unpack_fn *unpack, struct infer_tile tile)
{
    size_t group_bytes = INFER_PANEL_ROWS * form.block_bytes / form.n_groups;
    const uint8_t *block = tile.weights, *ahead = block + INFER_PREFETCH_BYTES;
    const struct infer_group *groups = tile.groups;
    memset(tile.sums, 0, tile.n_tokens * INFER_TILE_ROWS * sizeof *tile.sums);
    for (size_t n = tile.width / INFER_GROUP; n > 0; n -= form.n_groups) {
        for (unsigned index = 0; index < form.n_groups; index++) {
            UNROLL
            for (size_t line = 0; line < group_bytes; line += 64) {
                __builtin_prefetch(ahead + line);
                __builtin_prefetch(ahead + tile.panel_gap + line);
            }
            for (size_t row = 0; row < INFER_TILE_ROWS; row += N_UNPACKED * LANES)
                multiply_group(form, unpack, &tile, block, index, groups, row);
            groups += tile.n_tokens;
            ahead += group_bytes;
        }
        block += INFER_PANEL_ROWS * form.block_bytes;
    }
}

#define DEFINE_TILE(name, ...)                                                                     \
    static void tile_##name(const struct infer_tile *tile)                                         \
    {                                                                                              \
        multiply_tile((struct form){__VA_ARGS__}, unpack_##name, *tile);                           \
    }

DEFINE_TILE(q4_0, 18, 1, 4, .offset = INFER_OFFSET_8)
DEFINE_TILE(q4_1, 20, 1, 4, .has_minimum = true)
DEFINE_TILE(q5_0, 22, 1, 5, .offset = INFER_OFFSET_16)
DEFINE_TILE(q5_1, 24, 1, 5, .has_minimum = true)
DEFINE_TILE(q8_0, 34, 1, 8, .offset = INFER_OFFSET_128)
DEFINE_TILE(iq4_nl, 18, 1, 8, .offset = INFER_OFFSET_128)
DEFINE_TILE(iq4_xs, 136, 8, 8, .offset = INFER_OFFSET_128)
DEFINE_TILE(mxfp4, 17, 1, 5, .offset = INFER_OFFSET_16)
DEFINE_TILE(q2_k, 84, 8, 2, .has_minimum = true, .has_halves = true)
DEFINE_TILE(q3_k, 110, 8, 3, .has_halves = true)
DEFINE_TILE(q4_k, 144, 8, 4, .has_minimum = true)
DEFINE_TILE(q5_k, 176, 8, 5, .has_minimum = true)
DEFINE_TILE(q6_k, 210, 8, 6, .has_halves = true)
