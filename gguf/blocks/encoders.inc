/* The encoders, compiled once for each instruction set. Each finds a span's scales, rounds its
 * values to codes, and packs those as the decoders of this folder read them. */
#include "gguf/base/half.h"
#include "gguf/blocks/quant.h"
#include "gguf/blocks/search.inc"

static const struct stretches fine_stretches = {-0.9f, 0.05f, 37};

/* Returns the value as it was stored. */
static float put_f16(uint8_t *bytes, float value)
{
    uint16_t bits = gguf_f16_of_float(value);
    memcpy(bytes, &bits, sizeof bits);
    return gguf_float_of_f16(bits);
}

LANEWISE void store_codes(int32_t *codes, floats levels)
{
    ints truncated = __builtin_convertvector(levels, ints);
    memcpy(codes, &truncated, sizeof truncated);
}

/* codes = (values - origin) * multiplier + bias, rounded, from 0 to `top` */
LANEWISE void round_group(const float *values, int n_elems, float origin, float multiplier,
                          int bias, int top, int32_t *codes)
{
    for (int e = 0; e < n_elems; e += LANES) {
        floats l = clamp((load(values + e) - origin) * multiplier, all(-bias), all(top - bias));
        store_codes(codes + e, nearest(l) + (float)bias);
    }
}

/* ---- Blocks of 32 ---- */

struct small_format {
    int n_bits;
    bool has_offset;
};

LANEWISE void pack_small(struct small_format format, const int32_t *restrict codes,
                         uint8_t *restrict out)
{
    if (format.n_bits == 5) {
        uint32_t fifth_bits = 0;
        for (int e = 0; e < 32; e++)
            fifth_bits |= (uint32_t)(codes[e] >> 4) << e;
        out = mempcpy(out, &fifth_bits, sizeof fifth_bits);
    }
    for (int e = 0; e < 16; e++)
        out[e] = (codes[e] & 15) | codes[16 + e] << 4;
}

/* Without importance these types have no search, and llama.cpp's bytes: the scale comes from the
 * extremes, and halves round up. */
LANEWISE struct fit fit_extremes(const struct groups *groups, struct small_format format)
{
    struct fit fit = {0};
    floats most;
    if (format.has_offset) {
        find_range(groups, &fit.offset, &most);
        fit.scale = (most - fit.offset) / (float)((1 << format.n_bits) - 1);
    } else {
        fit.scale = find_peak(groups) / (float)-(1 << (format.n_bits - 1));
    }
    fit.origin = fit.offset;
    fit.multiplier = quotient(all(1), fit.scale);
    return fit;
}

/* LANES blocks from `first` on; those past the last are zeros. */
LANEWISE void take_blocks(const float *values, size_t first, size_t n_blocks, float *out)
{
    if (first + LANES <= n_blocks) {
        memcpy(out, values + 32 * first, 32 * LANES * sizeof *out);
        return;
    }
    memset(out, 0, 32 * LANES * sizeof *out);
    memcpy(out, values + 32 * first, 32 * (n_blocks - first) * sizeof *out);
}

LANEWISE void encode_small(struct small_format format, const float *values, const float *importance,
                           uint8_t *out, size_t n_blocks)
{
    int top = (1 << format.n_bits) - 1, bias = format.has_offset ? 0 : (top + 1) / 2;
    float variance = importance ? mean_square(values, 32 * n_blocks) : 0;
    for (size_t first = 0; first < n_blocks; first += LANES) {
        float x[32 * LANES], columns[32 * LANES];
        struct groups groups;
        groups.n_elems = 32;
        take_blocks(values, first, n_blocks, x);
        turn(x, 32, groups.x);
        if (importance) {
            take_blocks(importance, first, n_blocks, columns);
            weigh_by_importance(&groups, columns, variance);
        }
        struct fit fit = !importance         ? fit_extremes(&groups, format)
                         : format.has_offset ? search_affine(&groups, top, fine_stretches)
                                             : search_symmetric(&groups, bias);
        for (size_t lane = 0; lane < GGUF_MIN(LANES, n_blocks - first); lane++) {
            int32_t codes[32];
            const float *block = x + 32 * lane;
            if (importance)
                round_group(block, 32, fit.origin[lane], fit.multiplier[lane], bias, top, codes);
            for (int e = 0; !importance && e < 32; e += LANES) {
                floats l = (load(block + e) - fit.origin[lane]) * fit.multiplier[lane];
                store_codes(codes + e, clamp(l + (bias + 0.5f), all(0), all(top)));
            }
            put_f16(out, fit.scale[lane]);
            if (format.has_offset)
                put_f16(out + 2, fit.offset[lane]);
            out += format.has_offset ? 4 : 2;
            pack_small(format, codes, out);
            out += 4 * format.n_bits;
        }
    }
}

#define DEFINE_SMALL(name, n_bits, has_offset)                                                     \
    static void encode_##name(const float *values, const float *importance, void *blocks,          \
                              size_t n_blocks)                                                     \
    {                                                                                              \
        encode_small((struct small_format){n_bits, has_offset}, values, importance, blocks,        \
                     n_blocks);                                                                    \
    }
DEFINE_SMALL(q4_0, 4, false)
DEFINE_SMALL(q4_1, 4, true)
DEFINE_SMALL(q5_0, 5, false)
DEFINE_SMALL(q5_1, 5, true)

/* Halves round away from zero. Importance would gain nothing at this precision. */
static void encode_q8_0(const float *values, const float *importance, void *blocks, size_t n_blocks)
{
    (void)importance;
    const ints below_half = (ints)all(0x1.fffffep-2f);
    for (uint8_t *out = blocks; n_blocks-- > 0; values += 32, out += 34) {
        floats largest = {0};
        for (int e = 0; e < 32; e += LANES)
            largest = larger(magnitude(load(values + e)), largest);
        float scale = 0;
        for (int lane = 0; lane < LANES; lane++)
            scale = largest[lane] > scale ? largest[lane] : scale;
        scale /= 127;
        int32_t codes[32];
        for (int e = 0; e < 32; e += LANES) {
            floats l = clamp(load(values + e) * (scale > 0 ? 1 / scale : 0), all(-127), all(127));
            store_codes(codes + e, l + (floats)(((ints)l & INT32_MIN) | below_half));
        }
        put_f16(out, scale);
        for (int e = 0; e < 32; e++)
            out[2 + e] = codes[e];
    }
}

/* ---- Blocks of 256, whose groups' scales are themselves coded ---- */

static void pack_levels(const int *scales, const int *minimums, uint8_t *out)
{
    for (int i = 0; i < 4; i++) {
        out[i] = scales[i] | scales[4 + i] >> 4 << 6;
        out[4 + i] = minimums[i] | minimums[4 + i] >> 4 << 6;
        out[8 + i] = (scales[4 + i] & 15) | minimums[4 + i] << 4;
    }
}

/* Write the first sixteen bytes of a Q4_K or Q5_K block, and give its codes. */
LANEWISE void fit_with_minimums(const float *values, const float *importance, int top,
                                struct stretches stretches, uint8_t *out, int32_t *codes)
{
    float scales[N_LEVELS], minimums[N_LEVELS], weights[N_LEVELS];
    float variance = importance ? 2 * mean_square(values, SPAN) : 0;
    for (int first = 0; first < N_LEVELS; first += LANES) {
        struct groups groups;
        groups.n_elems = 32;
        turn(values + 32 * first, 32, groups.x);
        floats sum = {0};
        if (importance)
            weigh_by_importance(&groups, importance + 32 * first, variance);
        for (int e = 0; e < 32; e++)
            sum += importance ? groups.w[e] : groups.x[e] * groups.x[e];
        store(weights + first, sum);
        floats rms = root(sum / 32);
        for (int e = 0; !importance && e < 32; e++)
            groups.w[e] = rms + magnitude(groups.x[e]);
        struct fit fit = search_affine(&groups, top, importance ? fine_stretches : stretches);
        store(scales + first, fit.scale);
        store(minimums + first, -fit.offset);
    }
    int scale_levels[N_LEVELS], minimum_levels[N_LEVELS];
    const float *level_weights = importance ? weights : NULL;
    float scale_step = put_f16(out, search_levels(scales, level_weights, scale_levels));
    float minimum_step = put_f16(out + 2, search_levels(minimums, level_weights, minimum_levels));
    pack_levels(scale_levels, minimum_levels, out + 4);
    for (int group = 0; group < N_LEVELS; group++) {
        float scale = scale_step * scale_levels[group];
        round_group(values + 32 * group, 32, -minimum_step * minimum_levels[group],
                    scale > 0 ? 1 / scale : 0, 0, top, codes + 32 * group);
    }
}

/* Each run of 2 * n_apart codes gives n_apart bytes. */
LANEWISE void pack_nibbles(const int32_t *restrict codes, int n_apart, uint8_t *restrict out)
{
    for (int at = 0; at < SPAN; at += 2 * n_apart)
        for (int e = 0; e < n_apart; e++)
            out[at / 2 + e] = (codes[at + e] & 15) | codes[at + n_apart + e] << 4;
}

/* What codes have above their nibbles: n_bits from each of several runs of 32, into 32 bytes. */
LANEWISE void pack_high_bits(const int32_t *restrict codes, int n_bits, uint8_t *restrict out)
{
    int32_t bytes[32] = {0};
    for (int run = 0; run < 8 / n_bits; run++)
        for (int e = 0; e < 32; e++)
            bytes[e] |= codes[32 * run + e] >> 4 << n_bits * run;
    for (int e = 0; e < 32; e++)
        out[e] = bytes[e];
}

static void encode_q4_k(const float *values, const float *importance, void *blocks, size_t n_blocks)
{
    for (size_t i = 0; i < n_blocks; i++) {
        uint8_t *out = (uint8_t *)blocks + 144 * i;
        int32_t codes[SPAN];
        fit_with_minimums(values + SPAN * i, importance ? importance + SPAN * i : NULL, 15,
                          (struct stretches){-1, 0.1f, 21}, out, codes);
        pack_nibbles(codes, 32, out + 16);
    }
}

static void encode_q5_k(const float *values, const float *importance, void *blocks, size_t n_blocks)
{
    for (size_t i = 0; i < n_blocks; i++) {
        uint8_t *out = (uint8_t *)blocks + 176 * i;
        int32_t codes[SPAN];
        fit_with_minimums(values + SPAN * i, importance ? importance + SPAN * i : NULL, 31,
                          (struct stretches){-0.5f, 0.1f, 16}, out, codes);
        pack_high_bits(codes, 1, out + 16);
        pack_nibbles(codes, 32, out + 48);
    }
}

static void encode_one_q6_k(const float *values, const float *importance, uint8_t *out)
{
    float scales[MAX_GROUPS], peak = 0;
    for (int first = 0; first < MAX_GROUPS; first += LANES) {
        struct groups groups;
        groups.n_elems = 16;
        turn(values + 16 * first, 16, groups.x);
        if (importance)
            turn(importance + 16 * first, 16, groups.w);
        for (int e = 0; !importance && e < 16; e++)
            groups.w[e] = groups.x[e] * groups.x[e];
        store(scales + first, search_symmetric(&groups, 32).scale);
    }
    for (int group = 0; group < MAX_GROUPS; group++)
        peak = fabsf(scales[group]) > fabsf(peak) ? scales[group] : peak;
    float multiplier = fabsf(peak) < NEGLIGIBLE ? 0 : -128 / peak;
    float step = put_f16(out + 208, multiplier != 0 ? 1 / multiplier : 0);
    int32_t codes[SPAN];
    for (int group = 0; group < MAX_GROUPS; group++) {
        int level = level_of(scales[group] * multiplier, -128, 127);
        float scale = step * level;
        out[192 + group] = level;
        round_group(values + 16 * group, 16, 0, scale != 0 ? 1 / scale : 0, 32, 63,
                    codes + 16 * group);
    }
    pack_nibbles(codes, 64, out);
    pack_high_bits(codes, 2, out + 128);
    pack_high_bits(codes + 128, 2, out + 160);
}

static void encode_q6_k(const float *values, const float *importance, void *blocks, size_t n_blocks)
{
    for (size_t i = 0; i < n_blocks; i++)
        encode_one_q6_k(values + SPAN * i, importance ? importance + SPAN * i : NULL,
                        (uint8_t *)blocks + 210 * i);
}

/* ---- Floats of 16 bits, rounded to nearest with ties to even ---- */

/* As gguf_f16_of_float does for finite values within range. */
LANEWISE words round_to_f16(floats values)
{
    floats size = magnitude(values);
    words subnormal = (words)(size + 0.5f) & 0x7ff, rebased = (words)size - ((127 - 15) << 23);
    words normal = (rebased + 0xfff + (rebased >> 13 & 1)) >> 13;
    return ((words)values >> 16 & 0x8000) |
           (words)choose_ints(size < 0x1p-14f, (ints)subnormal, (ints)normal);
}

LANEWISE words round_to_bf16(floats values)
{
    return ((words)values + 0x7fff + ((words)values >> 16 & 1)) >> 16;
}

#define DEFINE_NARROWING(name)                                                                     \
    static void encode_##name(const float *values, const float *importance, void *blocks,          \
                              size_t n_blocks)                                                     \
    {                                                                                              \
        (void)importance;                                                                          \
        size_t i = 0;                                                                              \
        for (; i + LANES <= n_blocks; i += LANES) {                                                \
            halves bits = __builtin_convertvector(round_to_##name(load(values + i)), halves);      \
            memcpy((char *)blocks + 2 * i, &bits, sizeof bits);                                    \
        }                                                                                          \
        for (; i < n_blocks; i++)                                                                  \
            gguf_store_uint((char *)blocks + 2 * i, round_to_##name(all(values[i]))[0], 2,         \
                            GGUF_HOST_ORDER);                                                      \
    }
DEFINE_NARROWING(f16)
DEFINE_NARROWING(bf16)

#define LIST(name) .name = encode_##name,
const struct gguf_encoders ENCODERS = {GGUF_EACH_ENCODER(LIST)};
