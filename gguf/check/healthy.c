/* Healthy models have many zeros, but in whole rows and tensors: padding, unused tokens, dead
 * neurons, biases. A download or a copy that fails knows nothing of rows, and so tears one. */
#include "gguf/check/healthy.h"

#include <float.h>
#include <fnmatch.h>
#include <math.h>
#include <stdio.h>

#include "gguf/check/check.h"
#include "gguf/layout.h"

/* Far above what trained models have. */
#define MATRIX_LIMIT GGUF_LEAST_LIMIT
#define EMBEDDING_LIMIT 0x1p13f
#define VECTOR_LIMIT 0x1p20f

enum {
    PAGE_BYTES = 4096,
    MANY_ROWS = 256,
    MAX_VECTOR_ELEMS = 1 << 16,
    NORMAL_TOKEN = 1,
};

/* Which zeros a tensor may have. */
enum zeros {
    FEW_ROWS,
    FEW_ROWS_OR_ALL, /* merges switch a layer off so */
    TOKEN_ROWS,
    ANY_ROWS,
    NOT_ALL,
    ANY,
};

enum shape {
    ANY_SHAPE,
    VECTOR,
};

/* The first that fits counts. */
static const struct role {
    const char *pattern;
    enum shape shape;
    enum zeros zeros;
    float limit;
} roles[] = {
    {"*.@(in_sum2|counts)", ANY_SHAPE, ANY_ROWS, FLT_MAX},
    {"*.lora_b", ANY_SHAPE, ANY, MATRIX_LIMIT},
    {"*embd.weight.lora_a", ANY_SHAPE, ANY, MATRIX_LIMIT},
    {"*.bias", ANY_SHAPE, ANY, VECTOR_LIMIT},
    {"*.@(input|output)_@(min|max)", VECTOR, ANY, INFINITY},
    {"@(rope_*|*.ssm_a)", ANY_SHAPE, ANY, FLT_MAX},
    {"output_norm.weight", VECTOR, NOT_ALL, VECTOR_LIMIT},
    {"*.weight", VECTOR, ANY, VECTOR_LIMIT},
    {"*", VECTOR, ANY, FLT_MAX},
    {"@(output|*token_embd|*.embed_tokens|*.shared_head_head).weight", ANY_SHAPE, TOKEN_ROWS,
     EMBEDDING_LIMIT},
    {"*@(embd|embed|token_types)*", ANY_SHAPE, ANY_ROWS, EMBEDDING_LIMIT},
    {"*.@(attn_output|ffn_down|ssm_out)*", ANY_SHAPE, FEW_ROWS_OR_ALL, MATRIX_LIMIT},
    {"*", ANY_SHAPE, FEW_ROWS, MATRIX_LIMIT},
};

static const struct role *role_of(const struct gguf_tensor *tensor)
{
    const struct gguf_tensor_info *info = &tensor->info;
    char name[128];
    size_t n_kept = GGUF_MIN(info->name.n_bytes, sizeof name - 1);
    snprintf(name, sizeof name, "%.*s", (int)n_kept,
             info->name.bytes + info->name.n_bytes - n_kept);
    uint64_t longest = 1;
    for (uint32_t i = 0; i < info->n_dims; i++)
        longest = GGUF_MAX(longest, info->dims[i]);
    bool is_vector = tensor->n_elements == longest && longest <= MAX_VECTOR_ELEMS;
    const struct role *role = roles;
    while (role < roles + GGUF_COUNT(roles) - 1 &&
           ((role->shape == VECTOR && !is_vector) || fnmatch(role->pattern, name, FNM_EXTMATCH)))
        role++;
    return role;
}

float gguf_healthy_limit(const struct gguf_tensor *tensor)
{
    return role_of(tensor)->limit;
}

/* A model that gives no types is taken to use none of its tokens. */
static uint64_t count_normal_tokens(const struct gguf_snapshot *snapshot, uint64_t first,
                                    uint64_t end)
{
    struct gguf_array types = {0};
    gguf_value_array(gguf_snapshot_value(snapshot, "tokenizer.ggml.token_type"), &types);
    struct gguf_value element;
    uint64_t n_normal = 0, type;
    for (uint64_t id = 0; id < end && gguf_array_next(&types, &element); id++)
        n_normal += id >= first && gguf_value_uint(&element, &type) && type == NORMAL_TOKEN;
    return n_normal;
}

static enum gguf_verdict judge_whole(const struct gguf_snapshot *snapshot, enum zeros zeros)
{
    bool is_needed = zeros != FEW_ROWS_OR_ALL && zeros != ANY_ROWS;
    return is_needed && gguf_role_of(snapshot) == GGUF_LANGUAGE_MODEL ? GGUF_DAMAGED
                                                                      : GGUF_DOUBTFUL;
}

enum gguf_verdict gguf_judge_zeros(const struct gguf_snapshot *snapshot,
                                   const struct gguf_tensor *tensor, uint64_t start, uint64_t end)
{
    const struct gguf_type *type = tensor->type;
    uint64_t n_bytes = end - start;
    bool is_whole = n_bytes == tensor->n_bytes;
    bool is_much = n_bytes >= GGUF_MIN_HOLE_BYTES && n_bytes >= tensor->n_bytes / 16;
    if (!is_whole && !is_much && n_bytes < PAGE_BYTES)
        return GGUF_SOUND;
    enum zeros zeros = role_of(tensor)->zeros;
    bool is_integer = type && type->numpy_code && type->numpy_code[0] == 'i';
    if (zeros == ANY || is_integer || (zeros == NOT_ALL && !is_whole))
        return GGUF_SOUND;
    if (is_whole)
        return judge_whole(snapshot, zeros);
    uint64_t row_bytes =
        type ? gguf_layout_dim(&tensor->info, 0) / type->block_elems * type->block_bytes : 0;
    if (row_bytes == 0)
        return is_much ? GGUF_DOUBTFUL : GGUF_SOUND;

    uint64_t first_row = gguf_round_up(start, row_bytes) / row_bytes, end_row = end / row_bytes;
    /* The rows on either side may begin or end with a few zeros by chance. */
    uint64_t torn_bytes = GGUF_MAX(first_row * row_bytes - start, end % row_bytes);
    uint64_t chance_bytes = GGUF_MIN(16 * type->block_bytes / type->block_elems, row_bytes / 8);
    if (first_row > end_row || torn_bytes > GGUF_MAX(chance_bytes, 16))
        return n_bytes >= 2 * row_bytes && n_bytes >= PAGE_BYTES ? GGUF_DAMAGED : GGUF_DOUBTFUL;
    uint64_t n_rows = end_row - first_row;
    if (zeros == TOKEN_ROWS) {
        uint64_t n_allowed = GGUF_MIN(MANY_ROWS, tensor->n_bytes / row_bytes / 4);
        return n_rows > n_allowed && count_normal_tokens(snapshot, first_row, end_row) > n_allowed
                   ? GGUF_DOUBTFUL
                   : GGUF_SOUND;
    }
    return zeros != ANY_ROWS && (is_much || n_rows >= MANY_ROWS) ? GGUF_DOUBTFUL : GGUF_SOUND;
}
