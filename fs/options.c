/* The table of the options that every command takes, and the parser of -o. */
#include "fs/options.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "gguf/remote/options.h"
#include "gguf/store/store.h"
#include "gguf/text/json_text.h"
#include "infer/infer.h"

/* Each of these sets a field of its type, and returns whether the text was valid. */
static bool parse_flag(const char *text, void *field)
{
    *(bool *)field = strcasecmp(text, "true") == 0 || strcmp(text, "1") == 0;
    return *(bool *)field || strcasecmp(text, "false") == 0 || strcmp(text, "0") == 0;
}

static bool parse_opposite(const char *text, void *field)
{
    bool is_valid = parse_flag(text, field);
    *(bool *)field = !*(bool *)field;
    return is_valid;
}

static bool parse_path(const char *text, void *field)
{
    *(const char **)field = text;
    return text[0] != '\0';
}

/* What follows the last colon is a scale if it is a number, and otherwise part of the name. The
 * text lies in the options' own storage. */
static bool parse_lora(const char *text, void *field)
{
    struct fs_loras *loras = field;
    char *colon = strrchr(text, ':'), *end;
    float scale = colon ? strtof(colon + 1, &end) : 1;
    if (colon && end > colon + 1 && end[strspn(end, " \t")] == '\0')
        *colon = '\0';
    else
        scale = 1;
    if (text[0] == '\0' || !isfinite(scale) || loras->count == FS_MAX_ADAPTERS)
        return false;
    loras->items[loras->count++] = (struct fs_lora){text, scale};
    return true;
}

/* K, M, G and T are powers of 1000, as in llama-gguf-split; KiB and so on are powers of 1024. */
static bool parse_size(const char *text, void *field)
{
    static const char prefixes[] = "KMGT";
    if (!isdigit((unsigned char)text[0]) || strpbrk(text, "xX"))
        return false;
    char *unit;
    double size = strtod(text, &unit);
    const char *prefix = *unit ? strchr(prefixes, toupper((unsigned char)*unit)) : NULL;
    if (prefix) {
        bool is_binary = tolower((unsigned char)*++unit) == 'i';
        unit += is_binary;
        for (const char *power = prefixes; power <= prefix; power++)
            size *= is_binary ? 1024 : 1000;
    }
    if ((*unit && strcasecmp(unit, "B") != 0) || size > (double)GGUF_MAX_EXTENT)
        return false;
    *(uint64_t *)field = (uint64_t)(size + 0.5);
    return true;
}

static bool parse_spare(const char *text, void *field)
{
    return parse_size(text, field) && *(uint64_t *)field <= GGUF_MAX_SPARE;
}

static bool parse_count(const char *text, void *field)
{
    char *end;
    unsigned long count = strtoul(text, &end, 10);
    *(unsigned *)field = count;
    return isdigit((unsigned char)text[0]) && !end[strspn(end, " \t")] && count <= 86400;
}

static bool parse_seconds(const char *text, void *field)
{
    return parse_count(text, field) && *(unsigned *)field > 0;
}

static bool parse_order(const char *text, void *field)
{
    static const char *const names[] = {[FS_ORDER_HOST] = "host",
                                        [FS_ORDER_FILE] = "file",
                                        [FS_ORDER_LITTLE] = "little",
                                        [FS_ORDER_BIG] = "big"};
    for (size_t i = 0; i < GGUF_COUNT(names); i++) {
        if (strcasecmp(text, names[i]) == 0) {
            *(enum fs_byte_order *)field = (enum fs_byte_order)i;
            return true;
        }
    }
    return false;
}

#define FIELD(name) offsetof(struct fs_options, name)

static const struct option {
    const char *name;
    const char *value;   /* for --help; NULL for a flag */
    const char *expects; /* for the refusal */
    bool (*parse)(const char *text, void *field);
    size_t field;
    const char *help;
} table[] = {
    {"ro", NULL, "no value", parse_flag, FIELD(read_only), "allow no edits; inference still works"},
    {"rw", NULL, "no value", parse_opposite, FIELD(read_only),
     "allow edits if the model can be written (the default)"},
    {"overlay", "FILE", "the path of a file", parse_path, FIELD(overlay),
     "keep edits in FILE until ctl apply; never cp model.gguf onto MODEL"},
    {"in_place", NULL, "no value", parse_flag, FIELD(in_place),
     "allow edits to a file that is named after its digest"},
    {"no_history", NULL, "no value", parse_flag, FIELD(no_history),
     "edit without keeping what undo and revert need"},
    {"spare", "BYTES", "a size of at most 256MiB", parse_spare, FIELD(spare_bytes),
     "least room to reserve when the header moves (1024)"},
    {"byteorder", "ORDER", "host, file, little or big", parse_order, FIELD(byte_order),
     "of tensors/ and model.gguf: host, file, little or big"},
    {"shard_size", "SIZE", "a size such as 500M or 4G", parse_size, FIELD(shard_bytes),
     "fill export/shards/ with shards of 500M, 4G and so on"},
    {"imatrix", "FILE", "the path of a file", parse_path, FIELD(imatrix),
     "weight export/quantized/ by an importance matrix"},
    {"lora", "FILE[:SCALE]", "a file and a finite scale, at most 16 times", parse_lora,
     FIELD(loras), "add a LoRA adapter to every view and answer; may be repeated"},
    {"draft_model", "MODEL", "the path or address of a model", parse_path, FIELD(draft_model),
     "let this small model guess ahead, for quicker answers"},
    {"salvage", NULL, "no value", parse_flag, FIELD(salvage),
     "open a damaged model so that it can be repaired"},
    {"direct_io", NULL, "no value", parse_flag, FIELD(direct_io),
     "read tensors past the page cache; no shared mmap"},
    {"cache", "DIR|none", "the path of a folder, or none", parse_path, FIELD(fetching.cache),
     "where to keep what is fetched (~/.cache/ggufs)"},
    {"cache_size", "SIZE", "a size such as 500M or 4G", parse_size, FIELD(fetching.cache_bytes),
     "the most that is kept there (32G)"},
    {"retries", "N", "a whole number up to 86400", parse_count, FIELD(fetching.n_retries),
     "how often a failed request is repeated (6)"},
    {"timeout", "SECONDS", "a whole number from 1 to 86400", parse_seconds,
     FIELD(fetching.timeout_seconds), "how long a server may be silent (10)"},
};

/* `value` is NULL if the name stood alone. */
static int apply(struct fs_options *options, const char *name, const char *value,
                 struct gguf_error *err)
{
    struct fs_setting setting = {name, value ? value : "true"};
    for (const struct option *option = table; option < table + GGUF_COUNT(table); option++) {
        if (strcmp(option->name, name) != 0)
            continue;
        if (option->value && !value)
            return gguf_fail(err, -EINVAL, "the option %s needs a value: %s=%s", name, name,
                             option->value);
        if (!option->parse(setting.value, (char *)options + option->field))
            return gguf_fail(err, -EINVAL, "the option %s takes %s, not %s", name, option->expects,
                             gguf_quote(gguf_str_of(setting.value)).text);
        return 0;
    }
    int index = infer_option_find(name);
    if (index < 0) {
        options->other[options->n_other++] = setting;
        return 0;
    }
    options->infer[options->n_infer++] = setting;
    return infer_option_check(index, gguf_str_of(setting.value), err);
}

/* The commas within an object that is given to one of these separate no options. */
static const char *find_json_end(const char *option)
{
    struct gguf_str rest = gguf_str_of(option);
    if (!gguf_str_starts(rest, "schema=") && !gguf_str_starts(rest, "logit_bias="))
        return option;
    rest = gguf_str_of(strchr(option, '=') + 1);
    for (int depth = 0; rest.n_bytes > 0;) {
        struct gguf_str token = gguf_json_token(&rest);
        depth += gguf_json_opens(token) - gguf_json_closes(token);
        if (depth <= 0)
            return token.bytes;
    }
    return rest.bytes;
}

/* Cut the first option off *rest, in place. */
static char *next_option(char **rest)
{
    char *start = *rest, *from = start, *to = start;
    const char *json_end = find_json_end(start + strspn(start, " \t"));
    while (*from && (*from != ',' || from < json_end)) {
        from += from[0] == '\\' && from[1] == ',';
        *to++ = *from++;
    }
    *rest = *from ? from + 1 : from;
    *to = '\0';
    return start + strspn(start, " \t");
}

int fs_options_parse(const char *list, struct fs_options *out, struct gguf_error *err)
{
    size_t max_settings = strlen(list) / 2 + 1;
    *out = (struct fs_options){
        .fetching = {.cache_bytes = GGUF_DEFAULT_CACHE_BYTES, .n_retries = GGUF_DEFAULT_RETRIES},
        .spare_bytes = GGUF_DEFAULT_SPARE,
        .infer = calloc(max_settings, sizeof *out->infer),
        .other = calloc(max_settings, sizeof *out->other),
        .storage = strdup(list),
    };
    if (!out->infer || !out->other || !out->storage)
        return gguf_fail_memory(err);
    int rc = 0;
    for (char *rest = out->storage; rc == 0 && *rest;) {
        char *value = next_option(&rest);
        if (*value) {
            const char *name = strsep(&value, "=");
            rc = apply(out, name, value, err);
        }
    }
    return rc;
}

void fs_options_free(struct fs_options *options)
{
    free(options->infer);
    free(options->other);
    free(options->storage);
}

enum gguf_order fs_options_order(const struct fs_options *options, enum gguf_order file_order)
{
    const enum gguf_order orders[] = {[FS_ORDER_HOST] = GGUF_HOST_ORDER,
                                      [FS_ORDER_FILE] = file_order,
                                      [FS_ORDER_LITTLE] = GGUF_LITTLE,
                                      [FS_ORDER_BIG] = GGUF_BIG};
    return orders[options->byte_order];
}

const char *fs_options_find(const struct fs_options *options, const char *name)
{
    for (size_t i = options->n_other; i-- > 0;)
        if (strcmp(options->other[i].name, name) == 0)
            return options->other[i].value;
    return NULL;
}

void fs_options_print_one(const char *name, const char *value, const char *help)
{
    int width = printf("  %s%s%s", name, value ? "=" : "", value ? value : "");
    printf("%*s%s\n", GGUF_MAX(22 - width, 2), "", help);
}

void fs_options_print_all(void)
{
    puts("\nOptions, for -o:");
    for (size_t i = 0; i < GGUF_COUNT(table); i++)
        fs_options_print_one(table[i].name, table[i].value, table[i].help);
    puts("\nOptions for inference, which are also the files in infer/options/:");
    for (size_t i = 0; i < infer_n_options(); i++) {
        const struct infer_option_info *info = infer_option_info(i);
        fs_options_print_one(info->name, info->value, info->help);
    }
}
