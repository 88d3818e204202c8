/* From config.json to the class, the sizes and the model's keys. A setting that would make the GGUF
 * compute something else than transformers does is refused. */
#include <ctype.h>
#include <stdio.h>

#include "gguf/import/conversion.h"
#include "gguf/keys.h"

#define MAX_LAYERS 1024
#define MAX_WIDTH (1 << 20)
#define MAX_HEADS 4096
#define MAX_EXPERTS 4096
#define MAX_TOKEN_TYPES 1024
#define MAX_VOCAB (1 << 22)

/* Other names of settings, most of them GPT-2's. */
static const char *const aliases[][2] = {
    {"num_hidden_layers", "n_layer"},  {"max_position_embeddings", "n_positions"},
    {"hidden_size", "n_embd"},         {"intermediate_size", "n_inner"},
    {"num_attention_heads", "n_head"}, {"num_local_experts", "num_experts"},
};

struct gguf_str gguf_setting(const struct gguf_conversion *conversion, const char *name)
{
    const struct gguf_str places[] = {conversion->text_config, conversion->files[GGUF_FILE_CONFIG],
                                      gguf_str_of(conversion->class->defaults)};
    struct gguf_str value = GGUF_JSON_ABSENT;
    for (size_t i = 0; value.n_bytes == 0 && i < GGUF_COUNT(places); i++) {
        value = gguf_json_member(places[i], name);
        for (size_t row = 0; value.n_bytes == 0 && row < GGUF_COUNT(aliases); row++)
            if (strcmp(name, aliases[row][0]) == 0)
                value = gguf_json_member(places[i], aliases[row][1]);
    }
    return value;
}

void gguf_refuse_setting(struct gguf_conversion *conversion, const char *name,
                         struct gguf_str value)
{
    gguf_refuse(conversion, -ENOTSUP,
                "config.json has %s for %s, which the architecture %s cannot express; run the "
                "model with transformers",
                gguf_json_quote(value).text, name, conversion->class->architecture);
}

static void refuse_number(struct gguf_conversion *conversion, const char *name,
                          struct gguf_str value, const char *wanted)
{
    if (value.n_bytes == 0)
        gguf_refuse(conversion, -EBADMSG, "config.json lacks %s; add it, or download it again",
                    name);
    gguf_refuse(conversion, -EBADMSG, "config.json has %s%s for %s; make it %s",
                gguf_json_is_string(value) ? "the text " : "", gguf_json_quote(value).text, name,
                wanted);
}

uint32_t gguf_need_count(struct gguf_conversion *conversion, const char *name,
                         struct gguf_str value, uint32_t most)
{
    uint64_t count = 0;
    if (gguf_json_count(value, most, &count) && count > 0)
        return count;
    char wanted[64];
    snprintf(wanted, sizeof wanted, "a whole number from 1 to the limit of %u", most);
    refuse_number(conversion, name, value, wanted);
    return 1;
}

double gguf_need_real(struct gguf_conversion *conversion, const char *name, struct gguf_str value)
{
    double number = 0;
    if (gguf_json_real(value, &number) && (float)number > 0)
        return number;
    refuse_number(conversion, name, value, "a number above 0");
    return 1;
}

/* With a fallback of 0 it is required. */
static uint32_t read_count(struct gguf_conversion *conversion, const char *name, uint32_t most,
                           uint64_t fallback)
{
    struct gguf_str value = gguf_setting(conversion, name);
    return gguf_json_is_none(value) && fallback > 0
               ? fallback
               : gguf_need_count(conversion, name, value, most);
}

static void check_demands(struct gguf_conversion *conversion)
{
    struct gguf_str demands = gguf_str_of(conversion->class->demands), quoted, choices, choice;
    while (gguf_json_next_member(&demands, &quoted, &choices)) {
        char name[64];
        snprintf(name, sizeof name, "%.*s", (int)quoted.n_bytes - 2, quoted.bytes + 1);
        struct gguf_str value = gguf_setting(conversion, name);
        bool is_met = value.n_bytes == 0;
        while (!is_met && gguf_json_next(&choices, &choice))
            is_met = gguf_str_equal(value, choice);
        if (!is_met)
            gguf_refuse_setting(conversion, name, value);
    }
    struct gguf_str is_causal = gguf_setting(conversion, "is_causal");
    if (gguf_str_is(is_causal, "false"))
        gguf_refuse_setting(conversion, "is_causal", is_causal);
}

void gguf_choose_class(struct gguf_conversion *conversion)
{
    struct gguf_str config = conversion->files[GGUF_FILE_CONFIG], name;
    struct gguf_str names = gguf_json_elements(gguf_json_member(config, "architectures"));
    if (!gguf_json_next(&names, &name)) {
        gguf_refuse(conversion, -EBADMSG,
                    "config.json names no class; add one, as in \"architectures\": "
                    "[\"LlamaForCausalLM\"]");
        return;
    }
    const struct gguf_class *class = gguf_classes;
    while (class->name && !gguf_json_says(name, class->name))
        class += 1;
    if (!class->name) {
        gguf_refuse(conversion, -ENOTSUP, "ggufs cannot convert the class %s; " GGUF_USE_CONVERTER,
                    gguf_json_quote(name).text);
        return;
    }
    conversion->class = class;
    conversion->text_config = gguf_json_member(config, "text_config");
    struct gguf_str packing = gguf_setting(conversion, "quantization_config");
    if (!gguf_json_is_none(packing))
        gguf_refuse(
            conversion, -ENOTSUP,
            "config.json has a quantization_config (%s), so the weights are packed; use the model "
            "that they were made from, or a GGUF build of it",
            gguf_json_quote(gguf_json_or(gguf_json_member(packing, "quant_method"), packing)).text);
    check_demands(conversion);
}

/* As the converter has it: words for the parts between hyphens, and capitals for plain ones. */
static void add_name(struct gguf_conversion *conversion)
{
    struct gguf_buf title = {0};
    for (const char *word = conversion->folder->name; *(word += strspn(word, "- "));) {
        size_t n_bytes = strcspn(word, "- ");
        bool is_kept = isdigit((unsigned char)word[word[0] == 'v']);
        for (size_t i = 0; i < n_bytes; i++)
            is_kept |= isupper((unsigned char)word[i]) != 0;
        if (title.n_bytes > 0)
            gguf_buf_putc(&title, ' ');
        for (size_t i = 0; i < n_bytes; i++) {
            unsigned char before = i > 0 ? word[i - 1] : ' ';
            bool stays = is_kept || isalpha(before) || before >= 0x80;
            gguf_buf_putc(&title, stays ? word[i] : (char)toupper((unsigned char)word[i]));
        }
        word += n_bytes;
    }
    gguf_need_memory(conversion, !title.failed);
    gguf_add_text(conversion, "general.name", gguf_buf_str(&title));
    gguf_buf_free(&title);
}

/* They are only advice, so one that is out of range is passed over. */
static void add_sampling(struct gguf_conversion *conversion)
{
    static const struct gguf_key_rule rules[] = {
        {"top_k", "general.sampling.top_k", true},
        {"top_p", "general.sampling.top_p", false},
        {"min_p", "general.sampling.min_p", false},
        {"temperature", "general.sampling.temp", false},
        {"repetition_penalty", "general.sampling.penalty_repeat", false},
    };
    for (const struct gguf_key_rule *rule = rules; rule < rules + GGUF_COUNT(rules); rule++) {
        struct gguf_str value =
            gguf_json_member(conversion->files[GGUF_FILE_GENERATION], rule->setting);
        uint64_t count;
        double number;
        if (gguf_json_is_string(value))
            gguf_refuse(conversion, -EBADMSG,
                        "generation_config.json has the text %s for %s; make it a number",
                        gguf_json_quote(value).text, rule->setting);
        else if (rule->is_count && gguf_json_count(value, INT32_MAX, &count))
            gguf_put_bits(gguf_add_key(conversion, rule->key, GGUF_VALUE_I32), GGUF_VALUE_I32,
                          count);
        else if (!rule->is_count && gguf_json_real(value, &number))
            gguf_add_real(conversion, rule->key, number);
    }
}

static void read_sizes(struct gguf_conversion *conversion)
{
    uint64_t *sizes = conversion->sizes;
    bool is_gpt2 = conversion->class->traits & GGUF_LEARNS_POSITIONS;
    uint64_t width = sizes[GGUF_SIZE_WIDTH] = read_count(conversion, "hidden_size", MAX_WIDTH, 0);
    uint64_t n_heads = read_count(conversion, "num_attention_heads", MAX_HEADS, 0);
    sizes[GGUF_SIZE_NONE] = 1;
    sizes[GGUF_SIZE_LAYERS] = read_count(conversion, "num_hidden_layers", MAX_LAYERS, 0);
    sizes[GGUF_SIZE_CONTEXT] = read_count(conversion, "max_position_embeddings", UINT32_MAX, 0);
    sizes[GGUF_SIZE_VOCAB] = read_count(conversion, "vocab_size", MAX_VOCAB, 0);
    sizes[GGUF_SIZE_FFN] =
        read_count(conversion, "intermediate_size", MAX_WIDTH, is_gpt2 ? 4 * width : 0);
    sizes[GGUF_SIZE_TWO_FFNS] = 2 * sizes[GGUF_SIZE_FFN];
    sizes[GGUF_SIZE_HEADS] = n_heads;
    sizes[GGUF_SIZE_KV_HEADS] = read_count(conversion, "num_key_value_heads", MAX_HEADS, n_heads);
    sizes[GGUF_SIZE_HEAD] = read_count(conversion, "head_dim", MAX_WIDTH, width / n_heads);
    sizes[GGUF_SIZE_Q] = n_heads * sizes[GGUF_SIZE_HEAD];
    sizes[GGUF_SIZE_KV] = sizes[GGUF_SIZE_KV_HEADS] * sizes[GGUF_SIZE_HEAD];
    sizes[GGUF_SIZE_QKV] = sizes[GGUF_SIZE_Q] + 2 * sizes[GGUF_SIZE_KV];
    if (conversion->class->traits & GGUF_HAS_EXPERTS) {
        sizes[GGUF_SIZE_EXPERTS] = read_count(conversion, "num_local_experts", MAX_EXPERTS, 0);
        sizes[GGUF_SIZE_EXPERT_FFN] =
            read_count(conversion, "moe_intermediate_size", MAX_WIDTH, sizes[GGUF_SIZE_FFN]);
    }
    if (conversion->class->traits & GGUF_SHARES_EXPERT)
        sizes[GGUF_SIZE_SHARED_FFN] =
            read_count(conversion, "shared_expert_intermediate_size", MAX_WIDTH, 0);
}

static void read_encoder_sizes(struct gguf_conversion *conversion)
{
    uint64_t *sizes = conversion->sizes, padding = 1;
    sizes[GGUF_SIZE_TOKEN_TYPES] = read_count(conversion, "type_vocab_size", MAX_TOKEN_TYPES, 0);
    if (!(conversion->class->traits & GGUF_COUNTS_FROM_PADDING))
        return;
    struct gguf_str stated = gguf_setting(conversion, "pad_token_id");
    if ((stated.n_bytes > 0 && !gguf_json_count(stated, UINT32_MAX, &padding)) ||
        padding + 1 >= sizes[GGUF_SIZE_CONTEXT]) {
        refuse_number(conversion, "pad_token_id", stated, "an id that leaves a position for text");
        return;
    }
    conversion->n_dropped_positions = padding + 1;
    sizes[GGUF_SIZE_CONTEXT] -= padding + 1;
}

static void add_sizes(struct gguf_conversion *conversion)
{
    const uint64_t *sizes = conversion->sizes;
    unsigned traits = conversion->class->traits;
    gguf_add_count(conversion, ".block_count", sizes[GGUF_SIZE_LAYERS]);
    gguf_add_count(conversion, ".context_length", sizes[GGUF_SIZE_CONTEXT]);
    gguf_add_count(conversion, ".embedding_length", sizes[GGUF_SIZE_WIDTH]);
    gguf_add_count(conversion, ".feed_forward_length", sizes[GGUF_SIZE_FFN]);
    gguf_add_count(conversion, ".attention.head_count", sizes[GGUF_SIZE_HEADS]);
    if (!(traits & GGUF_LEARNS_POSITIONS))
        gguf_add_count(conversion, ".attention.head_count_kv", sizes[GGUF_SIZE_KV_HEADS]);
    if (traits & GGUF_STATES_HEAD_SIZE ||
        !gguf_json_is_none(gguf_setting(conversion, "head_dim"))) {
        gguf_add_count(conversion, ".attention.key_length", sizes[GGUF_SIZE_HEAD]);
        gguf_add_count(conversion, ".attention.value_length", sizes[GGUF_SIZE_HEAD]);
    }
    if (traits & GGUF_LIKE_LLAMA)
        gguf_add_count(conversion, ".vocab_size", sizes[GGUF_SIZE_VOCAB]);
    if (traits & GGUF_HAS_EXPERTS) {
        gguf_add_count(conversion, ".expert_count", sizes[GGUF_SIZE_EXPERTS]);
        gguf_add_count(conversion, ".expert_used_count",
                       read_count(conversion, "num_experts_per_tok", sizes[GGUF_SIZE_EXPERTS], 0));
    }
    if (traits & GGUF_SHARES_EXPERT)
        gguf_add_count(conversion, ".expert_shared_feed_forward_length",
                       sizes[GGUF_SIZE_SHARED_FFN]);
}

/* Text does not need it, but a program that also loads the parts for images does. */
static void add_deepstack(struct gguf_conversion *conversion)
{
    struct gguf_str layers =
        gguf_json_member(gguf_setting(conversion, "vision_config"), "deepstack_visual_indexes");
    uint32_t count = 0;
    for (struct gguf_str rest = gguf_json_elements(layers), layer; gguf_json_next(&rest, &layer);)
        count++;
    gguf_add_count(conversion, ".n_deepstack_layers", count);
}

static void add_listed_keys(struct gguf_conversion *conversion)
{
    struct gguf_str defaults = gguf_str_of(conversion->class->defaults);
    for (const struct gguf_key_rule *rule = conversion->class->keys; rule->setting; rule++) {
        struct gguf_str value = gguf_setting(conversion, rule->setting);
        /* Programs take a missing key for the default, so null is not the same as leaving it out.
         */
        if (gguf_json_is_none(value) && gguf_json_member(defaults, rule->setting).n_bytes > 0)
            gguf_refuse_setting(conversion, rule->setting, value);
        else if (!gguf_json_is_none(value) && rule->is_count)
            gguf_add_count(conversion, rule->key,
                           gguf_need_count(conversion, rule->setting, value, UINT32_MAX));
        else if (!gguf_json_is_none(value))
            gguf_add_real(conversion, rule->key, gguf_need_real(conversion, rule->setting, value));
    }
}

/* Whether every period-th layer is of the rare kind and the others are not. A list for each layer
 * says so, or else a setting with the period. */
static bool has_period(struct gguf_conversion *conversion, const char *list_name, const char *rare,
                       const char *period_name, unsigned usual_period, unsigned period)
{
    struct gguf_str list = gguf_setting(conversion, list_name), item;
    if (gguf_json_is_none(list))
        return read_count(conversion, period_name, UINT32_MAX, usual_period) == period;
    list = gguf_json_elements(list);
    for (size_t layer = 1; layer <= conversion->sizes[GGUF_SIZE_LAYERS]; layer++)
        if (!gguf_json_next(&list, &item) || gguf_str_is(item, rare) != (layer % period == 0))
            return false;
    return true;
}

static void refuse_layers(struct gguf_conversion *conversion, const char *list_name,
                          const char *period_name)
{
    const char *name =
        gguf_json_is_none(gguf_setting(conversion, list_name)) ? period_name : list_name;
    gguf_refuse_setting(conversion, name, gguf_setting(conversion, name));
}

static void add_gemma_attention(struct gguf_conversion *conversion)
{
    const struct gguf_class *class = conversion->class;
    const uint64_t *sizes = conversion->sizes;
    const char *list = "layer_types", *full = "\"full_attention\"";
    const char *pattern = "sliding_window_pattern", *scalar = "query_pre_attn_scalar";
    if (has_period(conversion, list, full, pattern, class->window_period, class->window_period))
        gguf_add_count(conversion, ".attention.sliding_window",
                       read_count(conversion, "sliding_window", UINT32_MAX, 0));
    else if (has_period(conversion, list, full, pattern, class->window_period, 1))
        gguf_add_count(conversion, ".attention.sliding_window", 0);
    else
        refuse_layers(conversion, list, pattern);
    uint64_t assumed = sizes[GGUF_SIZE_LAYERS] == class->width_scaled_n_layers
                           ? sizes[GGUF_SIZE_WIDTH] / sizes[GGUF_SIZE_HEADS]
                           : sizes[GGUF_SIZE_HEAD];
    if (read_count(conversion, scalar, UINT32_MAX, 0) != assumed)
        gguf_refuse_setting(conversion, scalar, gguf_setting(conversion, scalar));
}

/* The key is false for the layers of the rare kind. */
static void add_pattern(struct gguf_conversion *conversion, const char *key, const char *list_name,
                        const char *rare, const char *period_name, unsigned period)
{
    if (!has_period(conversion, list_name, rare, period_name, period, period))
        refuse_layers(conversion, list_name, period_name);
    struct gguf_buf *payload = gguf_add_key(conversion, key, GGUF_VALUE_ARRAY);
    gguf_put_array_start(payload, GGUF_VALUE_BOOL, conversion->sizes[GGUF_SIZE_LAYERS]);
    for (size_t layer = 1; layer <= conversion->sizes[GGUF_SIZE_LAYERS]; layer++)
        gguf_put_bits(payload, GGUF_VALUE_BOOL, layer % period != 0);
}

void gguf_convert_config(struct gguf_conversion *conversion)
{
    const struct gguf_class *class = conversion->class;
    gguf_add_text(conversion, GGUF_KEY_ARCHITECTURE, gguf_str_of(class->architecture));
    gguf_add_text(conversion, "general.type", gguf_str_of("model"));
    add_name(conversion);
    add_sampling(conversion);
    read_sizes(conversion);
    if (class->traits & GGUF_ENCODES)
        read_encoder_sizes(conversion);
    add_sizes(conversion);
    add_listed_keys(conversion);
    if (class->traits & GGUF_ENCODES)
        gguf_convert_pooling(conversion);
    if (class->traits & GGUF_HAS_DEEPSTACK)
        add_deepstack(conversion);
    if (class->traits & GGUF_LISTS_WINDOWS) {
        gguf_add_count(conversion, ".attention.sliding_window",
                       read_count(conversion, "sliding_window", UINT32_MAX, 0));
        add_pattern(conversion, ".attention.sliding_window_pattern", "layer_types",
                    "\"full_attention\"", "sliding_window_pattern", class->window_period);
    } else if (class->window_period > 0) {
        add_gemma_attention(conversion);
    }
    if (class->no_rope_period > 0)
        add_pattern(conversion, ".attention.rope_pattern", "no_rope_layers", "0",
                    "no_rope_layer_interval", class->no_rope_period);
    if (class->traits & GGUF_LONG_ROPE) {
        bool has_window = !gguf_json_is_none(gguf_setting(conversion, "sliding_window"));
        gguf_add_count(conversion, ".attention.sliding_window",
                       has_window ? read_count(conversion, "sliding_window", UINT32_MAX, 0) : 0);
    }
    if (!(class->traits & GGUF_LEARNS_POSITIONS))
        gguf_convert_rope(conversion);
}
