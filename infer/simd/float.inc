/* Products of float weights, a strip of columns at a time.
 *
 * As with integers, a few tokens convert the weights as they go, and for more a strip is converted
 * once, into the first-level cache. Either way a sum takes its terms in the order of the columns.
 */

#define FEW_FLOAT_TOKENS 6

INLINE vfloat vec_load_bf16(const void *bytes)
{
    return (vfloat)(vec_load_u16(bytes) << 16);
}

/* As gguf_float_of_e4m3. Extending the sign also copies it to the top bit of the exponent. Adding
 * one to the magnitude flips that bit for NaN alone, so the two together set it only there. */
INLINE vfloat vec_load_e4m3(const void *bytes)
{
    vhalf bits = vec_load_i8(bytes) << 7;
    bits ^= (bits + 128) & 0x4000;
    return vec_load_f16(&bits) * 256.f;
}

/* The strip that starts at a column, for all the tile's rows and its first tokens. */
INLINE struct outer strip_of(const struct infer_tile *tile, size_t column, size_t value_bytes)
{
    return (struct outer){
        .left = (const float *)tile->tokens + column * tile->n_tokens,
        .left_stride = INFER_STRIP,
        .right = tile->weights + column * INFER_PANEL_ROWS * value_bytes,
        .right_step = INFER_PANEL_ROWS * value_bytes,
        .value_bytes = value_bytes,
        .right_gap = tile->panel_gap,
        .n_steps = GGUF_MIN(tile->width - column, INFER_STRIP),
        .out = tile->sums,
        .out_stride = INFER_TILE_ROWS,
        .adds = column > 0,
    };
}

/* The rows of a tile, n_vectors at a time. */
INLINE void multiply_strip(struct outer p, load_fn *load, size_t n_tokens, size_t n_vectors)
{
    for (size_t row = 0; row < INFER_TILE_ROWS; row += n_vectors * LANES) {
        struct outer part = p;
        part.right += column_offset(row, p.right_gap, p.value_bytes);
        part.out += row;
        multiply_outer(part, load, n_tokens, n_vectors);
    }
}

/* They wait on memory, so they read as many panels at once as they can. */
INLINE void multiply_few_floats(struct outer p, load_fn *load, size_t n_tokens)
{
    size_t n_vectors = GGUF_MIN(MAX_VECTORS, TILE_VECTORS);
    p.n_streams = INFER_TILE_PANELS;
    p.ahead = ahead_of(p.right);
    p.ahead_split = PAGE_BYTES;
    p.ahead_gap = p.right_gap;
    p.ahead_step = p.right_step;
    if (STAYS_NEAR && n_tokens == 1) {
        p.ahead = p.right + NEAR_BYTES;
        p.ahead_split = 0;
        multiply_strip(p, load, 1, TILE_VECTORS);
    } else if (n_tokens <= rows_at_once(n_vectors)) {
        multiply_strip(p, load, n_tokens, n_vectors);
    } else {
        multiply_strip(p, load, GGUF_MIN(n_tokens, FEW_FLOAT_TOKENS), 2);
    }
}

/* While the tokens go by, the later ones are fetched, and so is the next strip of weights. */
static __attribute__((noinline)) void multiply_many_floats(const struct infer_tile *tile,
                                                           size_t column, size_t value_bytes,
                                                           const float *weights)
{
    struct outer packed = strip_of(tile, column, value_bytes),
                 p = strip_of(tile, column, sizeof *weights);
    size_t most = rows_at_once(MAX_VECTORS), strip_bytes = INFER_STRIP * packed.right_step;
    size_t step = gguf_round_up(most * strip_bytes / tile->n_tokens + 1, 64), n_fetched = 0;
    p.right = (const uint8_t *)weights;
    p.right_step = INFER_TILE_ROWS * sizeof *weights;
    p.right_gap = INFER_PANEL_ROWS * sizeof *weights;
    p.n_streams = 1;
    p.ahead_step = most * sizeof *p.left;
    for (size_t t = 0; t < tile->n_tokens; t += most) {
        n_fetched = prefetch_panels(packed.right + strip_bytes, tile->panel_gap, INFER_TILE_PANELS,
                                    n_fetched, GGUF_MIN(n_fetched + step, strip_bytes));
        size_t n_tokens = GGUF_MIN(tile->n_tokens - t, most);
        p.ahead = (const uint8_t *)(p.left + n_tokens * INFER_STRIP);
        multiply_strip(p, vec_load, n_tokens, MAX_VECTORS);
        p.left += most * INFER_STRIP;
        p.out += most * INFER_TILE_ROWS;
    }
}

INLINE void decode_floats(const uint8_t *tile, size_t gap, size_t width, float *out, size_t stride,
                          load_fn *load, size_t value_bytes)
{
    for (size_t k = 0; k < width; k++, out += stride, tile += INFER_PANEL_ROWS * value_bytes) {
        UNROLL
        for (size_t row = 0; row < INFER_TILE_ROWS; row += LANES)
            vec_store(out + row, load(tile + column_offset(row, gap, value_bytes)));
    }
}

INLINE void multiply_floats(const struct infer_tile *tile, load_fn *load, size_t value_bytes)
{
    _Alignas(64) float weights[INFER_STRIP * INFER_TILE_ROWS];
    for (size_t column = 0; column < tile->width; column += INFER_STRIP) {
        struct outer p = strip_of(tile, column, value_bytes);
        if (tile->n_tokens <= FEW_FLOAT_TOKENS) {
            multiply_few_floats(p, load, tile->n_tokens);
        } else {
            decode_floats(p.right, p.right_gap, p.n_steps, weights, INFER_TILE_ROWS, load,
                          value_bytes);
            multiply_many_floats(tile, column, value_bytes, weights);
        }
    }
}

#define DEFINE_FLOAT_TYPE(name, load, value_bytes)                                                 \
    static void tile_##name(const struct infer_tile *tile)                                         \
    {                                                                                              \
        multiply_floats(tile, load, value_bytes);                                                  \
    }                                                                                              \
    static void decode_##name(const uint8_t *tile, size_t gap, size_t width, float *out,           \
                              size_t stride)                                                       \
    {                                                                                              \
        decode_floats(tile, gap, width, out, stride, load, value_bytes);                           \
    }

DEFINE_FLOAT_TYPE(f32, vec_load, 4)
DEFINE_FLOAT_TYPE(f16, vec_load_f16, 2)
DEFINE_FLOAT_TYPE(bf16, vec_load_bf16, 2)
DEFINE_FLOAT_TYPE(f8_e4m3, vec_load_e4m3, 1)
