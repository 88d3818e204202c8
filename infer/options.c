/* THE option table. Values are kept, read and shown as the values of keys are. */
#include "infer/options.h"

#include <float.h>
#include <stdlib.h>

#include "gguf/text/json_text.h"
#include "gguf/text/lines.h"
#include "gguf/text/text.h"
#include "infer/compute/compute.h"
#include "infer/sample/bias.h"
#include "infer/schema/grammar.h"

enum form {
    REAL,
    WHOLE,
    SWITCH,
    TEXT,
    LINES,
    KERNELS
};

struct option {
    struct infer_option_info info;
    enum form form;
    size_t offset; /* in struct infer_settings */
    double min, max, preset;
    const char *model_key; /* which replaces the preset, if the model has it */
    /* What 0 stands for, where that depends on the model or the machine. */
    double (*automatic)(const struct gguf_snapshot *snapshot);
    /* For text that holds JSON. */
    int (*check)(struct gguf_str text, struct gguf_error *err);
};

static double trained_context(const struct gguf_snapshot *snapshot)
{
    enum {
        CONTEXT_IF_UNSTATED = 4096
    };
    struct gguf_str architecture = {"", 0};
    gguf_value_string(gguf_snapshot_value(snapshot, "general.architecture"), &architecture);
    struct gguf_buf name = {0};
    gguf_buf_put(&name, architecture);
    gguf_buf_puts(&name, ".context_length");
    const struct gguf_key *key = gguf_snapshot_key(snapshot, gguf_buf_str(&name));
    gguf_buf_free(&name);
    uint64_t n_tokens = 0;
    gguf_value_uint(key ? &key->value : NULL, &n_tokens);
    return n_tokens ? (double)GGUF_MIN(n_tokens, INFER_MAX_CONTEXT_OPTION) : CONTEXT_IF_UNSTATED;
}

static double usable_cpus(const struct gguf_snapshot *snapshot)
{
    (void)snapshot;
    return (double)infer_default_threads();
}

#define OPTION(field, form_, value, help)                                                          \
    .info = {#field, value, help}, .form = (form_), .offset = offsetof(struct infer_settings, field)

static const struct option table[] = {
    {OPTION(temperature, REAL, "X", "randomness; 0 always takes the likeliest token"), .max = 100,
     .preset = 0.8, .model_key = "general.sampling.temp"},
    {OPTION(top_k, WHOLE, "N", "choose among the N likeliest tokens; 0 is all"), .min = -1,
     .max = INT32_MAX, .preset = 40, .model_key = "general.sampling.top_k"},
    {OPTION(top_p, REAL, "P", "then among the fewest whose probabilities add up to P"), .max = 1,
     .preset = 0.95, .model_key = "general.sampling.top_p"},
    {OPTION(min_p, REAL, "P", "then among those at least P times as likely as the best"), .max = 1,
     .preset = 0.05, .model_key = "general.sampling.min_p"},
    {OPTION(repeat_penalty, REAL, "X", "penalty on recent tokens; 1 is none"), .min = 0.125,
     .max = 100, .preset = 1, .model_key = "general.sampling.penalty_repeat"},
    {OPTION(repeat_last_n, WHOLE, "N", "how many tokens count as recent; -1 is the most"),
     .min = -1, .max = INFER_MAX_REPEAT_TOKENS, .preset = 64,
     .model_key = "general.sampling.penalty_last_n"},
    {OPTION(presence_penalty, REAL, "X", "taken off the logits of tokens that the answer has"),
     .min = -2, .max = 2},
    {OPTION(frequency_penalty, REAL, "X", "taken off them for each time that it has them"),
     .min = -2, .max = 2},
    {OPTION(logit_bias, TEXT, "JSON", "token ids and what to add to their logits; -100 bans"),
     .check = infer_bias_check},
    {OPTION(seed, WHOLE, "N", "seed of every job; -1 draws a new one each time"), .min = -1,
     .max = UINT32_MAX, .preset = -1},
    {OPTION(max_tokens, WHOLE, "N", "longest answer; -1 is until the context is full"), .min = -1,
     .max = INT32_MAX, .preset = -1},
    {OPTION(stop, LINES, "TEXT", "strings that end the answer, one a line")},
    {OPTION(system, TEXT, "TEXT", "the system message")},
    {OPTION(schema, TEXT, "JSON", "a JSON schema that answers must fit, or json for any JSON"),
     .check = infer_schema_check},
    {OPTION(raw, SWITCH, "BOOL", "skip the chat template and parse control tokens")},
    {OPTION(ignore_eos, SWITCH, "BOOL", "never choose a token that ends the answer")},
    {OPTION(truncate, SWITCH, "BOOL", "cut an input that is too long to embed, and do not fail")},
    {OPTION(context, WHOLE, "N", "most tokens in prompt and answer; 0 is the model's own"),
     .max = INFER_MAX_CONTEXT_OPTION, .automatic = trained_context},
    {OPTION(threads, WHOLE, "N", "threads to compute on; 0 is one for each CPU"),
     .max = INFER_MAX_THREADS, .automatic = usable_cpus},
    {OPTION(draft, WHOLE, "N", "most tokens to guess ahead; 0 is off"), .max = INFER_MAX_DRAFT,
     .preset = 4},
    {OPTION(isa, KERNELS, "NAME", "kernel set; auto is the best that the CPU has")},
};

struct infer_options {
    struct gguf_buf payloads[GGUF_COUNT(table)]; /* empty while the option follows its default */
};

/* Zero, nothing and no strings, which also tell the parser what type to make. */
static const struct gguf_value blanks[] = {
    [REAL] = {GGUF_VALUE_F32, {"\0\0\0\0", 4}},
    [WHOLE] = {GGUF_VALUE_I64, {"\0\0\0\0\0\0\0\0", 8}},
    [SWITCH] = {GGUF_VALUE_BOOL, {"\0", 1}},
    [TEXT] = {GGUF_VALUE_STRING, {"\0\0\0\0\0\0\0\0", 8}},
    [LINES] = {GGUF_VALUE_ARRAY, {"\10\0\0\0\0\0\0\0\0\0\0\0", 12}},
    [KERNELS] = {GGUF_VALUE_STRING, {"\0\0\0\0\0\0\0\0", 8}},
};

size_t infer_n_options(void)
{
    return GGUF_COUNT(table);
}

const struct infer_option_info *infer_option_info(size_t index)
{
    return &table[index].info;
}

int infer_option_find(const char *name)
{
    for (size_t i = 0; i < GGUF_COUNT(table); i++)
        if (strcmp(table[i].info.name, name) == 0)
            return (int)i;
    return -1;
}

/* The static name of the kernel set, or NULL if this CPU has none of that name. */
static const char *find_kernels(const struct gguf_value *value)
{
    struct gguf_str wanted = {"", 0};
    gguf_value_string(value, &wanted);
    return infer_isa_find(gguf_str_trim(wanted));
}

static int check_kernels(const struct gguf_value *value, struct gguf_error *err)
{
    if (find_kernels(value))
        return 0;
    struct gguf_str wanted;
    gguf_value_string(value, &wanted);
    struct gguf_buf choices = {0};
    for (size_t i = 0; infer_isa_name(i); i++)
        gguf_buf_printf(&choices, "%s, ", infer_isa_name(i));
    gguf_error_set(err, "isa %s is not a kernel set that this CPU runs; choose %sor auto",
                   gguf_quote(wanted).text, gguf_buf_str(&choices).bytes);
    gguf_buf_free(&choices);
    return -EBADMSG;
}

static int check_stops(const struct gguf_value *value, struct gguf_error *err)
{
    struct gguf_array stops;
    gguf_value_array(value, &stops);
    if (stops.n_elements > INFER_MAX_STOPS)
        return gguf_fail(err, -EFBIG, "stop has %llu lines; give at most %d",
                         (unsigned long long)stops.n_elements, INFER_MAX_STOPS);
    struct gguf_value line;
    struct gguf_str stop;
    while (gguf_array_next(&stops, &line) && gguf_value_string(&line, &stop))
        if (stop.n_bytes > INFER_MAX_STOP_BYTES)
            return gguf_fail(err, -EFBIG, "stop has a line of %zu bytes; give at most %d",
                             stop.n_bytes, INFER_MAX_STOP_BYTES);
    return 0;
}

static bool is_in_range(const struct option *option, double number)
{
    return number >= option->min && number <= option->max;
}

static int fail_number(const struct option *option, struct gguf_str text, struct gguf_error *err)
{
    return gguf_fail(err, -ERANGE, "%s cannot be %s; give a %snumber from %.10g to %.10g",
                     option->info.name, gguf_quote(gguf_str_trim(text)).text,
                     option->form == WHOLE ? "whole " : "", option->min, option->max);
}

/* A stray blank that nobody sees would keep a stop string from matching; \x20 means one. */
static void put_without_final_blanks(struct gguf_buf *out, struct gguf_str text)
{
    for (struct gguf_str line; gguf_line_next(&text, &line);) {
        while (gguf_str_ends(line, " ") || gguf_str_ends(line, "\t"))
            line.n_bytes--;
        gguf_buf_put(out, line);
        gguf_buf_putc(out, '\n');
    }
}

static int read_value(const struct option *option, struct gguf_str text,
                      struct gguf_owned_value *parsed, struct gguf_error *err)
{
    struct gguf_buf lines = {0};
    if (option->form == LINES) {
        put_without_final_blanks(&lines, text);
        text = gguf_buf_str(&lines);
    }
    int rc = gguf_buf_check(&lines, err);
    if (rc == 0)
        rc = gguf_text_parse(gguf_str_of(option->info.name), &blanks[option->form], text, parsed,
                             err);
    gguf_buf_free(&lines);
    /* The parser speaks of keys. */
    if (rc < 0 && gguf_str_starts(gguf_str_of(err->message), "key "))
        gguf_error_set(err, "option %s", err->message + strlen("key "));
    return rc;
}

static int fail_too_long(const struct option *option, struct gguf_error *err)
{
    return gguf_fail(err, -EFBIG, "%s is longer than %zu MiB; shorten it", option->info.name,
                     INFER_MAX_OPTION_BYTES >> 20);
}

static int parse(const struct option *option, struct gguf_str text, struct gguf_buf *payload,
                 struct gguf_error *err)
{
    const char *name = option->info.name;
    if (text.n_bytes > INFER_MAX_OPTION_BYTES)
        return fail_too_long(option, err);
    if (option->form != LINES && gguf_str_trim(text).n_bytes == 0)
        return 0;
    struct gguf_owned_value parsed = {0};
    double number;
    int rc = read_value(option, text, &parsed, err);
    if ((option->form == REAL || option->form == WHOLE) && rc != -ENOMEM &&
        (rc < 0 || !gguf_value_float(&parsed.value, &number) || !is_in_range(option, number)))
        rc = fail_number(option, text, err);
    else if (rc == 0 && option->form == KERNELS)
        rc = check_kernels(&parsed.value, err);
    else if (rc == 0 && option->form == TEXT && !gguf_is_utf8(text))
        rc = gguf_fail(err, -EBADMSG, "%s is not UTF-8; convert it with iconv -t UTF-8", name);
    else if (rc == 0 && option->form == LINES)
        rc = check_stops(&parsed.value, err);
    else if (rc == 0 && option->check)
        rc = option->check(text, err);
    if (rc == 0) {
        gguf_buf_put(payload, parsed.value.payload);
        rc = gguf_buf_check(payload, err);
    }
    gguf_buf_free(&parsed.storage);
    return rc;
}

int infer_option_check(size_t index, struct gguf_str text, struct gguf_error *err)
{
    struct gguf_buf payload = {0};
    int rc = parse(&table[index], text, &payload, err);
    gguf_buf_free(&payload);
    return rc;
}

int infer_option_check_draft(size_t index, struct gguf_str draft, size_t n_checked,
                             struct gguf_error *err)
{
    /* Only long text arrives in several writes, and those may end within a character. */
    bool may_be_long = table[index].form == TEXT || table[index].form == LINES;
    bool seems_whole = !may_be_long || (n_checked == 0 && gguf_str_ends(draft, "\n"));
    if (table[index].check)
        seems_whole = gguf_json_seems_whole(draft);
    if (seems_whole || draft.n_bytes > INFER_MAX_OPTION_BYTES)
        return infer_option_check(index, draft, err);
    return 0;
}

/* Takes over the payload, unless `rc` is a failure. */
static int replace(struct infer_options *options, size_t index, struct gguf_buf *payload, int rc)
{
    if (rc == 0)
        GGUF_SWAP(options->payloads[index], *payload);
    gguf_buf_free(payload);
    return rc;
}

int infer_options_set(struct infer_options *options, size_t index, struct gguf_str text,
                      struct gguf_error *err)
{
    struct gguf_buf payload = {0};
    return replace(options, index, &payload, parse(&table[index], text, &payload, err));
}

static void put_string(struct gguf_buf *payload, struct gguf_str text)
{
    gguf_buf_put_uint(payload, text.n_bytes, sizeof(uint64_t), GGUF_LITTLE);
    gguf_buf_put(payload, text);
}

/* From one string or a list of them. */
static int put_stops(struct gguf_buf *payload, const json_t *value, struct gguf_error *err)
{
    size_t n_stops = json_is_array(value) ? json_array_size(value) : 1;
    gguf_buf_put_uint(payload, GGUF_VALUE_STRING, sizeof(uint32_t), GGUF_LITTLE);
    gguf_buf_put_uint(payload, n_stops, sizeof(uint64_t), GGUF_LITTLE);
    for (size_t i = 0; i < n_stops; i++) {
        const json_t *stop = json_is_array(value) ? json_array_get(value, i) : value;
        if (!json_is_string(stop))
            return gguf_fail(err, -EBADMSG, "stop is not text; give a string or a list of them");
        put_string(payload, gguf_json_str(stop));
    }
    int rc = gguf_buf_check(payload, err);
    return rc < 0 ? rc
                  : check_stops(&(struct gguf_value){GGUF_VALUE_ARRAY, gguf_buf_str(payload)}, err);
}

int infer_options_set_json(struct infer_options *options, size_t index, const json_t *value,
                           struct gguf_error *err)
{
    const struct option *option = &table[index];
    struct gguf_buf dumped = {0}, payload = {0};
    if (!json_is_string(value))
        gguf_json_dump(&dumped, value,
                       option->form == REAL ? JSON_REAL_PRECISION(FLT_DECIMAL_DIG) : JSON_COMPACT);
    struct gguf_str text = json_is_string(value) ? gguf_json_str(value) : gguf_buf_str(&dumped);
    int rc = 0;
    if (text.n_bytes > INFER_MAX_OPTION_BYTES)
        rc = fail_too_long(option, err);
    else if (option->form == LINES)
        rc = put_stops(&payload, value, err);
    else if (option->form != TEXT)
        rc = parse(option, text, &payload, err);
    else if (option->check || json_is_string(value))
        put_string(&payload, text);
    else
        rc = gguf_fail(err, -EBADMSG, "%s is not text; give a string", option->info.name);
    if (rc == 0 && (dumped.failed || payload.failed))
        rc = gguf_fail_memory(err);
    gguf_buf_free(&dumped);
    return replace(options, index, &payload, rc);
}

int infer_options_new(struct infer_options **out, struct gguf_error *err)
{
    *out = calloc(1, sizeof **out);
    return *out ? 0 : gguf_fail_memory(err);
}

void infer_options_free(struct infer_options *options)
{
    for (size_t i = 0; options && i < GGUF_COUNT(table); i++)
        gguf_buf_free(&options->payloads[i]);
    free(options);
}

int infer_options_copy(const struct infer_options *options, struct infer_options **out,
                       struct gguf_error *err)
{
    struct infer_options *copy;
    int rc = infer_options_new(&copy, err);
    for (size_t i = 0; rc == 0 && i < GGUF_COUNT(table); i++) {
        if (options->payloads[i].n_bytes > 0)
            gguf_buf_put(&copy->payloads[i], gguf_buf_str(&options->payloads[i]));
        rc = gguf_buf_check(&copy->payloads[i], err);
    }
    if (rc < 0)
        infer_options_free(copy);
    else
        *out = copy;
    return rc;
}

size_t infer_options_bytes(const struct infer_options *options)
{
    size_t n_bytes = 0;
    for (size_t i = 0; i < GGUF_COUNT(table); i++)
        n_bytes += options->payloads[i].n_bytes;
    return n_bytes;
}

bool infer_options_has(const struct infer_options *options, const char *name)
{
    int index = infer_option_find(name);
    return index >= 0 && options->payloads[index].n_bytes > 0;
}

static struct gguf_value given_value(const struct infer_options *options, size_t index)
{
    struct gguf_value value = blanks[table[index].form];
    if (options->payloads[index].n_bytes > 0)
        value.payload = gguf_buf_str(&options->payloads[index]);
    return value;
}

static double resolve_number(const struct infer_options *options, size_t index,
                             const struct gguf_snapshot *snapshot)
{
    const struct option *option = &table[index];
    struct gguf_value given = given_value(options, index);
    double number = option->preset;
    double stated;
    if (options->payloads[index].n_bytes > 0)
        gguf_value_float(&given, &number);
    else if (option->model_key &&
             gguf_value_float(gguf_snapshot_value(snapshot, option->model_key), &stated) &&
             is_in_range(option, stated))
        number = stated;
    return number == 0 && option->automatic ? option->automatic(snapshot) : number;
}

void infer_options_resolve(const struct infer_options *options,
                           const struct gguf_snapshot *snapshot, struct infer_settings *out)
{
    for (size_t i = 0; i < GGUF_COUNT(table); i++) {
        void *field = (char *)out + table[i].offset;
        struct gguf_value given = given_value(options, i);
        switch (table[i].form) {
        case REAL:
            *(float *)field = (float)resolve_number(options, i, snapshot);
            break;
        case WHOLE:
            *(int64_t *)field = (int64_t)resolve_number(options, i, snapshot);
            break;
        case SWITCH:
            gguf_value_bool(&given, field);
            break;
        case TEXT:
            gguf_value_string(&given, field);
            break;
        case LINES:
            gguf_value_array(&given, field);
            break;
        case KERNELS:
            *(const char **)field = find_kernels(&given);
            break;
        }
    }
}

void infer_options_put(const struct infer_options *options, size_t index,
                       const struct gguf_snapshot *snapshot, struct gguf_buf *out)
{
    struct gguf_value value = given_value(options, index);
    if (table[index].form == WHOLE) {
        gguf_buf_printf(out, "%lld\n", (long long)resolve_number(options, index, snapshot));
    } else if (table[index].form == KERNELS) {
        gguf_buf_printf(out, "%s\n", find_kernels(&value));
    } else if (table[index].form == REAL) {
        float number = (float)resolve_number(options, index, snapshot);
        uint32_t bits;
        char payload[sizeof bits];
        memcpy(&bits, &number, sizeof bits);
        gguf_store_uint(payload, bits, sizeof bits, GGUF_LITTLE);
        value.payload = (struct gguf_str){payload, sizeof payload};
        gguf_text_render(&value, out);
    } else {
        gguf_text_render(&value, out);
    }
}
