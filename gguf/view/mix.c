/* The rules of the mixes, as tables. They need only the header, so a quantised file's size is known
 * before anything is encoded. */
#include "gguf/view/mix.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

#include "gguf/keys.h"
#include "gguf/layout.h"

const struct gguf_mix gguf_mixes[GGUF_N_MIXES] = {
    {"Q4_0", 2, GGUF_Q4_0},  {"Q4_K_M", 15, GGUF_Q4_K}, {"Q5_K_M", 17, GGUF_Q5_K},
    {"Q6_K", 18, GGUF_Q6_K}, {"Q8_0", 7, GGUF_Q8_0},    {"F16", 1, GGUF_F16},
    {"BF16", 32, GGUF_BF16}, {"F32", 0, GGUF_F32},
};

/* A bit for each of the first rows above. The others have no rules. */
enum {
    Q4_0 = 1 << 0,
    Q4_K_M = 1 << 1,
    Q5_K_M = 1 << 2,
    IN_BLOCKS = (1 << 5) - 1,
};

enum role {
    ANY_MATRIX,
    KEPT, /* it is small, or llama.cpp does not use it in a matrix product */
    SENSITIVE,
    HEAD,
    EMBEDDING, /* it is the head too if the model has no other */
    VALUE,
    KEY,
    ATTENTION_OUTPUT,
    DOWN,
    N_ROLES,
};

/* Shell patterns, divided by blanks. The first row that matches counts. */
static const struct {
    enum role role;
    const char *patterns;
    const char *architectures; /* NULL for all */
} roles[] = {
    {KEPT,
     "*_norm.weight* *ffn_gate_inp.weight *ffn_gate_tid2eid.weight *engram_gate.weight *altup* "
     "*laurel* *per_layer_model_proj* position_embd.weight token_types.weight *ssm_conv1d* "
     "*shortconv.conv.weight *conv2d_spatial.weight a.conv1d.* *conv_dw* a.gen.wav.quant.* "
     "*indexer.[kq]_proj.weight *time_mix_first.weight *time_mix_[wva][012].weight "
     "*time_mix_g[12].weight *time_mix_decay_w[12].weight *time_mix_lerp_fused.weight "
     "*attn_rel_b.weight *.position_embd* *sam.pos_embd* *sam.neck.* *sam.net_* *.rel_pos* "
     "*.patch_embd* *.patch_merger* *a.rvq.codebook* *mm.a.code_embd*",
     NULL},
    {KEPT, "*attn_gate.weight *attn_ve_gate.weight *mudd_*", "limite"},
    {KEPT, "*_conv.weight *_clip.weight *_res_query.weight *attn_rel_bias.weight *.loop_*",
     "inkling2*"},
    {KEPT, "*ffn_router_* *cca_conv_grp*", "zaya1"},
    {KEPT, "depth_mem_* cont_* *stream_embd* *attn_pass_lora* *ffn_exp_embd*", "metis16"},
    {KEPT, "*hc_*", "metis16 glm5-next xing4_0"},
    {KEPT, "*indexer.attn_q_b* *indexer.attn_k* *indexer.proj*", "kimi-k31 glm5-next"},
    {KEPT,
     "*indexer_compressor_gate* *indexer_compressor_ape* *ssm_[fg]_[ab].weight *ssm_beta.weight "
     "*attn_kv_a_mqa.weight *attn_[kv]_b.weight",
     "glm5-next"},
    {KEPT, "decision.*", "vllm-decision2"},
    {SENSITIVE, "*attn_q_[ab]*weight *nextn.eh_proj*weight", "glm5-next"},
    {SENSITIVE, "*ffn_latent*weight *attn_gate.weight", "muse-spark"},
    {HEAD, "output.weight", NULL},
    {EMBEDDING, "token_embd.weight per_layer_token_embd.weight", NULL},
    {VALUE, "*attn_v.weight *attn_qkv.weight *attn_qkv_gate.weight *attn_kv_b.weight", NULL},
    {KEY, "*attn_k.weight", NULL},
    {ATTENTION_OUTPUT, "*attn_output.weight", NULL},
    {DOWN, "*ffn_down*weight", NULL},
    {ANY_MATRIX, "*weight", NULL},
};

/* What may hold of a model, and of a tensor's position among those of its role. */
enum {
    IS_FALCON = 1 << 0,
    IS_70B = 1 << 1,
    HAS_EIGHT_EXPERTS = 1 << 2,
    HAS_IMATRIX = 1 << 3,
    IS_FAVOURED = 1 << 4, /* the first and last eighth, and every third between */
    IN_FIRST_EIGHTH = 1 << 5,
    IN_FIRST_SIXTEENTH = 1 << 6,
};

/* The last row whose conditions all hold counts. */
static const struct {
    enum role role;
    unsigned mixes, conditions;
    uint32_t type_id;
} rules[] = {
    {SENSITIVE, IN_BLOCKS, 0, GGUF_Q8_0},
    {HEAD, Q4_0 | Q4_K_M | Q5_K_M, 0, GGUF_Q6_K},
    {HEAD, IN_BLOCKS, IS_FALCON, GGUF_Q8_0},
    {VALUE, Q4_K_M, IS_70B, GGUF_Q5_K},
    {VALUE, Q4_K_M | Q5_K_M, IS_FAVOURED, GGUF_Q6_K},
    {VALUE, IN_BLOCKS, HAS_EIGHT_EXPERTS, GGUF_Q8_0},
    {KEY, IN_BLOCKS, HAS_EIGHT_EXPERTS, GGUF_Q8_0},
    {ATTENTION_OUTPUT, Q4_K_M, HAS_EIGHT_EXPERTS, GGUF_Q5_K},
    {DOWN, Q4_K_M | Q5_K_M, IS_FAVOURED, GGUF_Q6_K},
    {DOWN, Q4_K_M, IS_FALCON | IS_FAVOURED, GGUF_Q5_K},
    {DOWN, Q4_K_M, IS_FALCON | IN_FIRST_SIXTEENTH, GGUF_Q6_K},
    {DOWN, Q4_0, HAS_IMATRIX | IN_FIRST_EIGHTH, GGUF_Q4_1},
};

/* For rows that are not whole blocks. */
static const uint32_t fallbacks[GGUF_N_TYPE_IDS] = {
    [GGUF_Q4_K] = GGUF_Q5_0, [GGUF_Q5_K] = GGUF_Q5_1, [GGUF_Q6_K] = GGUF_Q8_0,
    [GGUF_Q4_0] = GGUF_F16,  [GGUF_Q4_1] = GGUF_F16,  [GGUF_Q5_0] = GGUF_F16,
    [GGUF_Q5_1] = GGUF_F16,  [GGUF_Q8_0] = GGUF_F16,
};

/* llama.cpp knows a 70B model by its count of layers. */
static const struct {
    const char *architectures;
    uint64_t n_layers;
    bool needs_grouped_heads;
} shapes_of_70b[] = {{"llama", 80, true}, {"qwen2 deci olmo", 80, false}, {"jais2", 68, false}};

/* Longer names are beyond llama.cpp, and are matched by their start. */
struct name {
    char text[128];
};

static struct name name_of(struct gguf_str string)
{
    struct name name;
    snprintf(name.text, sizeof name.text, "%.*s", (int)GGUF_MIN(string.n_bytes, sizeof name.text),
             string.bytes);
    return name;
}

static bool matches(const char *patterns, const struct name *name)
{
    for (size_t n_bytes; (n_bytes = strcspn(patterns, " ")) > 0;
         patterns += n_bytes + (patterns[n_bytes] == ' '))
        if (fnmatch(name_of((struct gguf_str){patterns, n_bytes}).text, name->text, 0) == 0)
            return true;
    return false;
}

struct model {
    const struct gguf_snapshot *snapshot;
    struct name architecture;
};

/* ARCHITECTURE.field, or `otherwise`. */
static uint64_t number_of(const struct model *model, const char *field, uint64_t otherwise)
{
    char key[2 * sizeof model->architecture];
    snprintf(key, sizeof key, "%s.%s", model->architecture.text, field);
    gguf_value_uint(gguf_snapshot_value(model->snapshot, key), &otherwise);
    return otherwise;
}

static unsigned conditions_of(const struct model *model)
{
    uint64_t n_heads = number_of(model, "attention.head_count", 0);
    bool has_grouped_heads = number_of(model, "attention.head_count_kv", n_heads) != n_heads;
    unsigned conditions = (matches("falcon", &model->architecture) ? IS_FALCON : 0) |
                          (number_of(model, "expert_count", 0) == 8 ? HAS_EIGHT_EXPERTS : 0);
    for (size_t i = 0; i < GGUF_COUNT(shapes_of_70b); i++)
        if (matches(shapes_of_70b[i].architectures, &model->architecture) &&
            number_of(model, "block_count", 0) == shapes_of_70b[i].n_layers &&
            (has_grouped_heads || !shapes_of_70b[i].needs_grouped_heads))
            conditions |= IS_70B;
    return conditions;
}

static unsigned conditions_at(uint64_t position, uint64_t count)
{
    bool is_favoured =
        position < count / 8 || position >= 7 * count / 8 || (position - count / 8) % 3 == 2;
    return (is_favoured ? IS_FAVOURED : 0) | (position < count / 8 ? IN_FIRST_EIGHTH : 0) |
           (position < count / 16 ? IN_FIRST_SIXTEENTH : 0);
}

static enum role role_of(const struct model *model, const struct gguf_tensor *tensor)
{
    const char *code = tensor->type ? tensor->type->numpy_code : NULL;
    if (tensor->n_elements <= gguf_layout_dim(&tensor->info, 0) || (code && code[0] == 'i'))
        return KEPT;
    struct name name = name_of(tensor->info.name);
    for (size_t i = 0; i < GGUF_COUNT(roles); i++)
        if ((!roles[i].architectures || matches(roles[i].architectures, &model->architecture)) &&
            matches(roles[i].patterns, &name))
            return roles[i].role;
    return KEPT;
}

/* N of "blk.N.", or -1. */
static long layer_of(const struct gguf_tensor *tensor)
{
    return (long)gguf_layer_of(tensor->info.name, NULL);
}

static int compare_places(const void *a, const void *b)
{
    const struct gguf_tensor *left = a, *right = b;
    if (layer_of(left) != layer_of(right))
        return layer_of(left) < layer_of(right) ? -1 : 1;
    return gguf_str_compare(left->info.name, right->info.name);
}

static uint32_t apply_rules(const struct gguf_mix *mix, enum role role, unsigned conditions,
                            uint64_t width)
{
    uint32_t type_id = mix->type_id;
    for (size_t i = 0; i < GGUF_COUNT(rules); i++)
        if (rules[i].role == role && (rules[i].mixes >> (mix - gguf_mixes) & 1) &&
            (rules[i].conditions & ~conditions) == 0)
            type_id = rules[i].type_id;
    while (width % gguf_type_find(type_id)->block_elems != 0)
        type_id = fallbacks[type_id];
    return type_id;
}

void gguf_mix_choose(const struct gguf_mix *mix, const struct gguf_snapshot *snapshot,
                     bool has_imatrix, struct gguf_tensor *tensors, uint32_t *type_ids)
{
    struct gguf_str architecture = {"", 0};
    gguf_value_string(gguf_snapshot_value(snapshot, GGUF_KEY_ARCHITECTURE), &architecture);
    struct model model = {snapshot, name_of(architecture)};
    unsigned conditions = conditions_of(&model) | (has_imatrix ? HAS_IMATRIX : 0);
    qsort(tensors, snapshot->n_tensors, sizeof *tensors, compare_places);

    uint64_t counts[N_ROLES] = {0}, n_seen[N_ROLES] = {0};
    for (size_t i = 0; i < snapshot->n_tensors; i++)
        counts[type_ids[i] = role_of(&model, &tensors[i])]++;
    counts[DOWN] = number_of(&model, "block_count", counts[DOWN]);
    bool has_experts = number_of(&model, "expert_count", 0) > 1;
    for (size_t i = 0; i < snapshot->n_tensors; i++) {
        enum role role = type_ids[i] == EMBEDDING && counts[HEAD] == 0 ? HEAD : type_ids[i];
        /* With experts, a layer may have several. */
        uint64_t position =
            role == DOWN && has_experts ? (uint64_t)layer_of(&tensors[i]) : n_seen[role]++;
        type_ids[i] = role == KEPT ? tensors[i].info.type_id
                                   : apply_rules(mix, role,
                                                 conditions | conditions_at(position, counts[role]),
                                                 tensors[i].info.dims[0]);
    }
}
