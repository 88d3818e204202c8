/* What sentence-transformers does around an encoder: where it cuts an input, and how it makes one
 * vector of the tokens. A step that GGUF has no key for is refused. */
#include "gguf/import/conversion.h"
#include "gguf/keys.h"

#define USE_PUBLISHERS "run the model with sentence-transformers"

/* By the numbers of pooling_type, from 1. A mode is a flag in old files, and a name in new ones. */
static const struct {
    const char *flag, *name;
} modes[] = {
    {"pooling_mode_mean_tokens", "mean"},
    {"pooling_mode_cls_token", "cls"},
    {"pooling_mode_lasttoken", "lasttoken"},
};

/* Returns whether one of them pools. Vectors always get length 1, so Normalize changes nothing. */
static bool read_modules(struct gguf_conversion *conversion)
{
    bool pools = false;
    struct gguf_str rest = gguf_json_elements(conversion->files[GGUF_FILE_MODULES]);
    for (struct gguf_str module; gguf_json_next(&rest, &module);) {
        struct gguf_str type = gguf_json_member(module, "type");
        bool is_pooling = gguf_str_ends(type, ".Pooling\"") &&
                          gguf_json_says(gguf_json_member(module, "path"), GGUF_POOLING_FOLDER);
        pools |= is_pooling;
        if (!is_pooling && !gguf_str_ends(type, ".Transformer\"") &&
            !gguf_str_ends(type, ".Normalize\""))
            gguf_refuse(conversion, -ENOTSUP,
                        "modules.json has the module %s, which the architecture %s cannot "
                        "express; " USE_PUBLISHERS,
                        gguf_json_quote(gguf_json_or(gguf_json_member(module, "path"), type)).text,
                        conversion->class->architecture);
    }
    return pools;
}

static void add_pooling_type(struct gguf_conversion *conversion)
{
    struct gguf_str config = conversion->files[GGUF_FILE_POOLING], name, value;
    struct gguf_str named = gguf_json_member(config, "pooling_mode");
    size_t n_modes = !gguf_json_is_none(named), type = 0;
    for (struct gguf_str rest = gguf_json_members(config);
         gguf_json_next_member(&rest, &name, &value);)
        n_modes += gguf_str_starts(name, "\"pooling_mode_") && gguf_json_is_true(value);
    for (size_t i = 0; i < GGUF_COUNT(modes); i++)
        if (gguf_json_says(named, modes[i].name) ||
            gguf_json_is_true(gguf_json_member(config, modes[i].flag)))
            type = i + 1;
    if (config.n_bytes == 0)
        gguf_refuse(conversion, -ENOENT,
                    GGUF_POOLING_FILE " is missing, which modules.json calls for; download it");
    if (n_modes != 1 || type == 0)
        gguf_refuse(conversion, -ENOTSUP,
                    GGUF_POOLING_FILE " asks for another pooling than one of the mean, the first "
                                      "token and the last; " USE_PUBLISHERS);
    gguf_add_count(conversion, ".pooling_type", type);
}

/* Newer folders leave it to the tokenizer, which says 1e30 for no limit. */
static void add_max_input(struct gguf_conversion *conversion)
{
    struct gguf_str stated =
        gguf_json_member(conversion->files[GGUF_FILE_SENTENCE_CONFIG], "max_seq_length");
    uint64_t n_positions = conversion->sizes[GGUF_SIZE_CONTEXT], n_tokens = n_positions;
    if (gguf_json_is_none(stated))
        gguf_json_count(
            gguf_json_member(conversion->files[GGUF_FILE_TOKENIZER_CONFIG], "model_max_length"),
            UINT32_MAX, &n_tokens);
    else if (!gguf_json_count(stated, UINT32_MAX, &n_tokens) || n_tokens == 0)
        gguf_refuse(
            conversion, -EBADMSG,
            "sentence_bert_config.json has %s for max_seq_length; make it a whole number above 0",
            gguf_json_quote(stated).text);
    if (n_tokens > 0 && n_tokens < n_positions)
        gguf_add_count(conversion, "." GGUF_FIELD_MAX_INPUT, n_tokens);
}

void gguf_convert_pooling(struct gguf_conversion *conversion)
{
    gguf_add_flag(conversion, ".attention.causal", false);
    if (!read_modules(conversion))
        return;
    add_pooling_type(conversion);
    add_max_input(conversion);
}
