/* From the settings of RoPE to keys, and to the tensors of factors that some kinds of scaling need.
 * infer/model/rope.c says what they mean. */
#include <math.h>

#include "gguf/base/half.h"
#include "gguf/import/conversion.h"

#define ORIGINAL_CONTEXT "original_max_position_embeddings"
#define USUAL_BASE 10000
#define N_SECTIONS 4

struct rope {
    struct gguf_conversion *conversion;
    /* The older and the newer object, of the layers that see the whole context. */
    struct gguf_str scaling, parameters;
    double base;
    uint64_t n_rotated;
};

static struct gguf_str member(const struct rope *rope, const char *name)
{
    return gguf_json_or(gguf_json_member(rope->scaling, name),
                        gguf_json_member(rope->parameters, name));
}

/* Some may also stand at the top of config.json. */
static struct gguf_str member_or_setting(const struct rope *rope, const char *name)
{
    return gguf_json_or(member(rope, name), gguf_setting(rope->conversion, name));
}

/* With a fallback of 0 it is required. */
static double read_real(const struct rope *rope, const char *name, double fallback)
{
    struct gguf_str value = member(rope, name);
    return gguf_json_is_none(value) && fallback > 0 ? fallback
                                                    : gguf_need_real(rope->conversion, name, value);
}

/* Here the top outranks the object. */
static uint32_t read_original_context(const struct rope *rope)
{
    struct gguf_conversion *conversion = rope->conversion;
    struct gguf_str value =
        gguf_json_or(gguf_json_member(conversion->files[GGUF_FILE_CONFIG], ORIGINAL_CONTEXT),
                     member_or_setting(rope, ORIGINAL_CONTEXT));
    return gguf_json_is_none(value)
               ? conversion->sizes[GGUF_SIZE_CONTEXT]
               : gguf_need_count(conversion, ORIGINAL_CONTEXT, value, UINT32_MAX);
}

static void add_if_stated(const struct rope *rope, const char *name, const char *key)
{
    if (!gguf_json_is_none(member(rope, name)))
        gguf_add_real(rope->conversion, key, read_real(rope, name, 0));
}

static void refuse_if_stated(const struct rope *rope, const char *name)
{
    if (!gguf_json_is_none(member(rope, name)))
        gguf_refuse_setting(rope->conversion, name, member(rope, name));
}

static void put_factor(struct gguf_made_tensor *tensor, double factor)
{
    gguf_buf_put_uint(&tensor->bytes, gguf_bits_of_float((float)factor), 4, GGUF_LITTLE);
}

static void add_scaling(const struct rope *rope, const char *type)
{
    gguf_add_text(rope->conversion, ".rope.scaling.type", gguf_str_of(type));
    gguf_add_real(rope->conversion, ".rope.scaling.factor", read_real(rope, "factor", 0));
}

static void add_linear(const struct rope *rope)
{
    add_scaling(rope, "linear");
}

/* The converter writes keys for these, but programs assume the usual values all the same. */
static void check_usual_yarn(const struct rope *rope)
{
    const char *const names[] = {"attention_factor", "beta_fast", "beta_slow"};
    const double usual[] = {1 + 0.1 * log(fmax(1, read_real(rope, "factor", 0))), 32, 1};
    for (size_t i = 0; i < GGUF_COUNT(names); i++)
        if (fabs(read_real(rope, names[i], usual[i]) - usual[i]) > 1e-3)
            refuse_if_stated(rope, names[i]);
    if (gguf_str_is(member(rope, "truncate"), "false"))
        refuse_if_stated(rope, "truncate");
}

static void add_yarn(const struct rope *rope)
{
    struct gguf_conversion *conversion = rope->conversion;
    add_scaling(rope, "yarn");
    gguf_add_count(conversion, ".rope.scaling.original_context_length",
                   read_original_context(rope));
    if (gguf_json_is_boolean(member(rope, "truncate")))
        gguf_add_flag(conversion, ".rope.scaling.yarn_truncate",
                      gguf_json_is_true(member(rope, "truncate")));
    add_if_stated(rope, "attention_factor", ".rope.scaling.yarn_attn_factor");
    add_if_stated(rope, "beta_fast", ".rope.scaling.yarn_beta_fast");
    add_if_stated(rope, "beta_slow", ".rope.scaling.yarn_beta_slow");
    if (read_real(rope, "mscale", 1) != 1)
        refuse_if_stated(rope, "mscale");
    if (conversion->class->traits & GGUF_SCALES_BY_PLACE) {
        add_if_stated(rope, "mscale_all_dim", ".rope.scaling.yarn_log_multiplier");
        add_if_stated(rope, "llama_4_scaling_beta", ".attention.temperature_scale");
    } else {
        refuse_if_stated(rope, "mscale_all_dim");
        check_usual_yarn(rope);
    }
}

/* Pairs that turn often within the original context keep their frequency, those that turn seldom
 * are slowed by the whole factor, and those between get a blend. */
static void add_llama3(const struct rope *rope)
{
    struct gguf_made_tensor *tensor = &rope->conversion->made[0];
    double factor = read_real(rope, "factor", 8), context = read_original_context(rope);
    double few = read_real(rope, "low_freq_factor", 1),
           many = read_real(rope, "high_freq_factor", 4);
    tensor->name = "rope_freqs.weight";
    for (uint64_t i = 0; i < rope->n_rotated; i += 2) {
        double n_turns =
            context / (2 * M_PI * pow(rope->base, (double)i / (double)rope->n_rotated));
        double kept = n_turns >= many ? 1 : n_turns <= few ? 0 : (n_turns - few) / (many - few);
        put_factor(tensor, 1 / (kept + (1 - kept) / factor));
    }
}

static void add_factors(const struct rope *rope, const char *name, struct gguf_made_tensor *tensor)
{
    struct gguf_str rest = gguf_json_elements(member(rope, name)), item;
    uint64_t n_factors = 0;
    for (; gguf_json_next(&rest, &item); n_factors++)
        put_factor(tensor, gguf_need_real(rope->conversion, name, item));
    if (2 * n_factors != rope->n_rotated)
        gguf_refuse(
            rope->conversion, -EBADMSG,
            "config.json has %u numbers in %s; give it one for each of the %u rotated pairs",
            (unsigned)n_factors, name, (unsigned)rope->n_rotated / 2);
}

static void add_long_rope(const struct rope *rope)
{
    struct gguf_conversion *conversion = rope->conversion;
    double context = read_original_context(rope);
    double factor =
        read_real(rope, "factor", (double)conversion->sizes[GGUF_SIZE_CONTEXT] / context);
    double usual = factor > 1 && context > 1 ? sqrt(1 + log(factor) / log(context)) : 1;
    gguf_add_real(conversion, ".rope.scaling.attn_factor",
                  read_real(rope, "attention_factor", usual));
    conversion->made[0].name = "rope_factors_long.weight";
    conversion->made[1].name = "rope_factors_short.weight";
    add_factors(rope, "long_factor", &conversion->made[0]);
    add_factors(rope, "short_factor", &conversion->made[1]);
}

static const struct scaling {
    const char *type;
    void (*add)(const struct rope *rope);
    unsigned needed_traits, barred_traits;
} scalings[] = {
    {"default", NULL, 0, 0},
    {"dynamic", NULL, 0, 0}, /* it changes nothing within the context */
    {"mrope", NULL, GGUF_HAS_SECTIONS, 0},
    {"linear", add_linear, 0, GGUF_LONG_ROPE},
    {"yarn", add_yarn, 0, GGUF_LONG_ROPE},
    {"llama3", add_llama3, GGUF_LIKE_LLAMA, 0},
    {"longrope", add_long_rope, GGUF_LONG_ROPE, 0},
    {"su", add_long_rope, GGUF_LONG_ROPE, 0},
};

static struct gguf_str type_in(struct gguf_str object)
{
    return gguf_json_or(gguf_json_member(object, "rope_type"), gguf_json_member(object, "type"));
}

static void add_scaling_of_type(const struct rope *rope)
{
    unsigned traits = rope->conversion->class->traits;
    struct gguf_str type = gguf_json_or(type_in(rope->scaling), type_in(rope->parameters));
    for (const struct scaling *row = scalings; row < scalings + GGUF_COUNT(scalings); row++) {
        if (!gguf_json_says(type, row->type) || row->needed_traits & ~traits ||
            row->barred_traits & traits)
            continue;
        if (row->add)
            row->add(rope);
        return;
    }
    if (!gguf_json_is_none(type))
        gguf_refuse_setting(rope->conversion, "rope_type", type);
}

static void add_windowed_base(const struct rope *rope, struct gguf_str parameters)
{
    struct gguf_conversion *conversion = rope->conversion;
    const char *name = "rope_local_base_freq";
    struct gguf_str windowed = gguf_json_member(parameters, "sliding_attention");
    struct gguf_str type = type_in(windowed);
    struct gguf_str base =
        gguf_json_or(gguf_json_member(windowed, "rope_theta"), gguf_setting(conversion, name));
    if (!gguf_json_is_none(type) && !gguf_json_says(type, "default"))
        gguf_refuse_setting(conversion, "the rope_type of sliding_attention", type);
    /* Programs give all of OLMo's layers one base, whatever the key says. */
    if (conversion->class->traits & GGUF_LISTS_WINDOWS) {
        base = gguf_json_or(base, member_or_setting(rope, "rope_theta"));
        if (gguf_need_real(conversion, name, base) != rope->base)
            gguf_refuse_setting(conversion, "the rope_theta of sliding_attention", base);
    }
    if (!gguf_json_is_none(base))
        gguf_add_real(conversion, ".rope.freq_base_swa", gguf_need_real(conversion, name, base));
}

static uint64_t count_rotated(const struct rope *rope)
{
    struct gguf_conversion *conversion = rope->conversion;
    const char *name = "partial_rotary_factor";
    struct gguf_str stated = member_or_setting(rope, name);
    double share = gguf_json_is_none(stated) ? 1 : gguf_need_real(conversion, name, stated);
    unsigned traits = conversion->class->traits;
    if (share > 1 || (share < 1 && !(traits & GGUF_ROTATES_PART)))
        gguf_refuse_setting(conversion, name, stated);
    uint64_t count = (uint64_t)(fmin(share, 1) * (double)conversion->sizes[GGUF_SIZE_HEAD]);
    struct gguf_str direct = gguf_setting(conversion, "rotary_dim");
    if (traits & GGUF_COUNTS_ROTATED && gguf_json_is_none(stated) && !gguf_json_is_none(direct))
        count = gguf_need_count(conversion, "rotary_dim", direct, count);
    if (count == 0 || count % 2 != 0)
        gguf_refuse(conversion, -EBADMSG,
                    "config.json gives a head %u values to rotate, which makes no pairs; "
                    "download it again",
                    (unsigned)count);
    return count;
}

/* Time, height and width share out the rotated pairs. The key has a fourth, unused section. */
static void add_sections(const struct rope *rope)
{
    const char *name = "mrope_section";
    struct gguf_str stated = member_or_setting(rope, name), rest = gguf_json_elements(stated), item;
    struct gguf_buf *payload =
        gguf_add_key(rope->conversion, ".rope.dimension_sections", GGUF_VALUE_ARRAY);
    gguf_put_array_start(payload, GGUF_VALUE_I32, N_SECTIONS);
    uint64_t n_left = rope->n_rotated / 2;
    for (size_t i = 0; i < N_SECTIONS; i++) {
        uint64_t n_pairs = 0;
        if (i + 1 < N_SECTIONS && gguf_json_next(&rest, &item))
            gguf_json_count(item, INT32_MAX, &n_pairs);
        gguf_put_bits(payload, GGUF_VALUE_I32, n_pairs);
        n_left -= n_pairs;
    }
    if (n_left != 0)
        gguf_refuse_setting(rope->conversion, name, stated);
}

static struct gguf_str of_full_layers(struct gguf_str object)
{
    return gguf_json_or(gguf_json_member(object, "full_attention"), object);
}

void gguf_convert_rope(struct gguf_conversion *conversion)
{
    unsigned traits = conversion->class->traits;
    struct gguf_str parameters = gguf_setting(conversion, "rope_parameters");
    struct rope rope = {
        .conversion = conversion,
        .scaling = of_full_layers(gguf_setting(conversion, "rope_scaling")),
        .parameters = of_full_layers(parameters),
    };
    rope.base = gguf_need_real(conversion, "rope_theta", member_or_setting(&rope, "rope_theta"));
    rope.n_rotated = count_rotated(&rope);
    if (rope.base != USUAL_BASE || !(traits & GGUF_OMITS_USUAL_BASE))
        gguf_add_real(conversion, ".rope.freq_base", rope.base);
    add_windowed_base(&rope, parameters);
    if (traits & (GGUF_LIKE_LLAMA | GGUF_ROTATES_PART))
        gguf_add_count(conversion, ".rope.dimension_count", rope.n_rotated);
    if (traits & GGUF_LONG_ROPE)
        gguf_add_count(conversion, ".rope.scaling.original_context_length",
                       read_original_context(&rope));
    if (traits & GGUF_HAS_SECTIONS)
        add_sections(&rope);
    else
        refuse_if_stated(&rope, "mrope_section");
    add_scaling_of_type(&rope);
}
