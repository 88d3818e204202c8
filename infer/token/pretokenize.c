/* The table of pre-tokenizers, and running its patterns.
 *
 * The patterns give the words that the publishers' do, also where llama.cpp approximates them.
 * They repeat single character classes only: PCRE2 keeps no stack for those, so a word may be of
 * any length. None matches the empty string. */
#include "infer/token/pretokenize.h"

#include <utf8proc.h>

/* PCRE2's own \s also takes U+180E. */
#define SPACE "\\p{White_Space}"
#define RUN_BEFORE_SPACE SPACE "+(?![^" SPACE "])"
#define BLANKS SPACE "*[\\r\\n]+|" RUN_BEFORE_SPACE "|" SPACE "+"
#define CONTRACTION "(?i:'(?:[stmd]|[rv]e|ll))"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define OTHERS " ?[^" SPACE "\\p{L}\\p{N}]+"
/* Marks, and letters without case, are both. */
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"

#define GPT2 "'(?:[stmd]|[rv]e|ll)| ?\\p{L}+| ?\\p{N}+|" OTHERS "|" RUN_BEFORE_SPACE
#define GPT4(digits) CONTRACTION "|" LEAD "\\p{L}+|" digits "|" OTHERS "[\\r\\n]*|" BLANKS
#define CASED(suffix, digits)                                                                      \
    LEAD UPPER "*" LOWER "+" suffix "|" LEAD UPPER "+" LOWER "*" suffix "|" digits "|" OTHERS      \
               "[\\r\\n/]*|" BLANKS
#define QWEN35                                                                                     \
    CONTRACTION "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^" SPACE "\\p{L}\\p{M}\\p{N}]+[\\r\\n]*"       \
                "|" BLANKS
#define SEED CONTRACTION "|" LEAD "\\p{L}+|\\p{N}|" OTHERS "|" BLANKS

#define DEEPSEEK_CJK "[\\x{800}-\\x{9fa5}\\x{ac00}-\\x{d7ff}]+"
#define DEEPSEEK_V3                                                                                \
    "[!-/:-@\\[-`{-~][A-Za-z]+|[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"                        \
    "| ?[\\p{P}\\p{S}]+[\\r\\n]*|" BLANKS

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

const struct infer_pretokenizer infer_pretokenizers[] = {
    {NAMES("default"), {"[\\p{P}$+<=>^~|]+", GPT2, "\\p{N}+", "[0-9]{3}"}, 0},
    {NAMES("llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "lfm2", "midm-2.0"),
     {GPT4("\\p{N}{1,3}")},
     PRE_WHOLE_WORDS | PRE_ADDS_BOS},
    {NAMES("dbrx", "smaug-bpe"), {GPT4("\\p{N}{1,3}")}, 0},
    {NAMES("chatglm-bpe"), {GPT4("\\p{N}{1,3}")}, PRE_NO_BOS_ID},
    {NAMES("glm4", "glm5"), {GPT4("\\p{N}{1,3}")}, PRE_NO_BOS_ID | PRE_WHOLE_WORDS},
    {NAMES("qwen2", "deepseek-r1-qwen", "stablelm2", "megrez", "hunyuan", "kormo", "solar-open",
           "grok-2", "f2llmv2", "domyn-edge"),
     {GPT4("\\p{N}")},
     0},
    {NAMES("qwen35"), {QWEN35}, 0},
    {NAMES("gpt-2", "phi-2", "mpt", "olmo", "jais", "granite-docling", "exaone4", "gigachat",
           "a.x-4.0", "mellum", "trillion"),
     {GPT2},
     0},
    {NAMES("smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b",
           "mellum2"),
     {"\\p{N}", GPT2},
     0},
    {NAMES("tekken", "pixtral"), {CASED("", "\\p{N}")}, PRE_WHOLE_WORDS | PRE_ADDS_BOS},
    {NAMES("gpt-4o", "llama4", "minimax-m2", "kanana2", "talkie"),
     {CASED(CONTRACTION "?", "\\p{N}{1,3}")},
     0},
    {NAMES("falcon"), {"[\\p{P}$+<=>^~|`]+", GPT2, "[0-9]{3}"}, 0},
    {NAMES("deepseek-coder"),
     {"[\\r\\n]", SPACE "?\\p{L}+", SPACE "?\\p{P}+", DEEPSEEK_CJK, "\\p{N}"},
     0},
    {NAMES("deepseek-v3", "hunyuan-dense", "joyai-llm", "hy_v4"),
     {"\\p{N}{1,3}", "[\\x{4e00}-\\x{9fa5}\\x{3040}-\\x{30ff}]+", DEEPSEEK_V3},
     0},
    {NAMES("seed-coder"), {SEED}, 0},
    {NAMES("gemma4"), {"\\n+"}, PRE_UTF8 | PRE_WHOLE_NEWLINES | PRE_NEEDS_BOS},
    {0},
};

const struct infer_pretokenizer *infer_pretokenizer_find(struct gguf_str name)
{
    for (const struct infer_pretokenizer *pre = infer_pretokenizers; pre->names; pre++)
        for (const char *const *known = pre->names; *known; known++)
            if (gguf_str_is(name, *known))
                return pre;
    return NULL;
}

static int fail_pattern(int code, struct gguf_error *err)
{
    PCRE2_UCHAR reason[128];
    pcre2_get_error_message(code, reason, sizeof reason);
    return gguf_fail(err, -EIO, "PCRE2 cannot run the pre-tokenizer: %s", (const char *)reason);
}

int infer_splitter_init(struct infer_splitter *splitter, const struct infer_pretokenizer *pre,
                        struct gguf_error *err)
{
    splitter->limits = pcre2_match_context_create(NULL);
    if (!splitter->limits)
        return gguf_fail_memory(err);
    /* The default would refuse a word of ten million characters. */
    pcre2_set_match_limit(splitter->limits, UINT32_MAX);
    for (size_t i = 0; i < INFER_MAX_PATTERNS && pre->patterns[i]; i++) {
        int error;
        PCRE2_SIZE offset;
        pcre2_code *code = pcre2_compile((PCRE2_SPTR)pre->patterns[i], PCRE2_ZERO_TERMINATED,
                                         PCRE2_UTF, &error, &offset, NULL);
        if (!code)
            return fail_pattern(error, err);
        /* Where this fails, pcre2_match interprets the pattern. */
        pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
        splitter->codes[splitter->n_codes++] = code;
    }
    return 0;
}

void infer_splitter_free(struct infer_splitter *splitter)
{
    for (size_t i = 0; i < splitter->n_codes; i++)
        pcre2_code_free(splitter->codes[i]);
    pcre2_match_context_free(splitter->limits);
}

struct split {
    const struct infer_splitter *splitter;
    pcre2_match_data *match;
    infer_word_fn *take;
    void *context;
};

static int split_part(const struct split *split, size_t level, struct gguf_str part,
                      struct gguf_error *err)
{
    if (part.n_bytes == 0)
        return 0;
    if (level == split->splitter->n_codes)
        return split->take(split->context, part, err);
    int rc = 0;
    for (size_t at = 0; rc == 0 && at < part.n_bytes;) {
        int found = pcre2_match(split->splitter->codes[level], (PCRE2_SPTR)part.bytes, part.n_bytes,
                                at, PCRE2_NO_UTF_CHECK, split->match, split->splitter->limits);
        if (found < 0 && found != PCRE2_ERROR_NOMATCH)
            return fail_pattern(found, err);
        const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(split->match);
        size_t start = found < 0 ? part.n_bytes : bounds[0];
        size_t end = found < 0 ? part.n_bytes : bounds[1];
        rc = split_part(split, level + 1, (struct gguf_str){part.bytes + at, start - at}, err);
        if (rc == 0)
            rc = split_part(split, level + 1, (struct gguf_str){part.bytes + start, end - start},
                            err);
        at = end;
    }
    return rc;
}

static void put_valid(struct gguf_buf *out, struct gguf_str text)
{
    size_t copied = 0;
    for (size_t at = 0; at < text.n_bytes;) {
        int32_t character;
        ssize_t n_bytes = utf8proc_iterate((const uint8_t *)text.bytes + at,
                                           (ssize_t)(text.n_bytes - at), &character);
        if (n_bytes < 0) {
            gguf_buf_append(out, text.bytes + copied, at - copied);
            gguf_buf_puts(out, "\xef\xbf\xbd");
            copied = at + 1;
        }
        at += n_bytes < 0 ? 1 : (size_t)n_bytes;
    }
    gguf_buf_append(out, text.bytes + copied, text.n_bytes - copied);
}

int infer_split(const struct infer_splitter *splitter, struct gguf_str text, infer_word_fn *take,
                void *context, struct gguf_error *err)
{
    struct split split = {splitter, pcre2_match_data_create(1, NULL), take, context};
    struct gguf_buf valid = {0};
    put_valid(&valid, text);
    int rc = valid.failed || !split.match ? gguf_fail_memory(err)
                                          : split_part(&split, 0, gguf_buf_str(&valid), err);
    gguf_buf_free(&valid);
    pcre2_match_data_free(split.match);
    return rc;
}
