/* Machines for lists of words, lengths, Gemma's quotes, and combinations of two sets. */
#include "infer/schema/texts.h"

#include <stdlib.h>

static bool accepts_in(schema_texts texts, uint32_t state)
{
    return state < texts->n_states && texts->states[state].n_needed == 0;
}

static uint64_t pair(uint32_t high, uint32_t low)
{
    return (uint64_t)high << 32 | low;
}

/* Which texts a product has: a bit for each way to be in its two sets. */
enum {
    IN_FIRST_ONLY = 1 << 1,
    IN_SECOND_ONLY = 1 << 2,
    IN_BOTH = 1 << 3
};

struct product {
    schema_texts a, b;
    size_t wanted;
};

static uint64_t step_product(void *context, uint64_t state, int32_t code, int32_t *last)
{
    const struct product *product = context;
    uint32_t a = schema_follow_range(product->a, state >> 32, code, last);
    if (a == SCHEMA_NO_STATE && !(product->wanted & IN_SECOND_ONLY))
        return SCHEMA_NOWHERE;
    uint32_t b = schema_follow_range(product->b, (uint32_t)state, code, last);
    return b == SCHEMA_NO_STATE && !(product->wanted & IN_FIRST_ONLY) ? SCHEMA_NOWHERE : pair(a, b);
}

static bool product_accepts(void *context, uint64_t state)
{
    const struct product *product = context;
    int way = accepts_in(product->a, state >> 32) + 2 * accepts_in(product->b, (uint32_t)state);
    return product->wanted >> way & 1;
}

static schema_texts combine(struct schema_build *build, struct product product)
{
    struct schema_entry *known = schema_enter(&build->products, &product, sizeof product);
    struct schema_machine machine = {&product, 0, step_product, product_accepts};
    if (!known->value)
        known->value = (void *)schema_explore(build, &machine);
    return known->value;
}

schema_texts schema_both(struct schema_build *build, schema_texts a, schema_texts b)
{
    if (a == &schema_any_text || b == &schema_any_text || a == b)
        return a == &schema_any_text ? b : a;
    return combine(build, (struct product){a, b, IN_BOTH});
}

schema_texts schema_either(struct schema_build *build, schema_texts a, schema_texts b)
{
    if (a->n_states == 0 || b->n_states == 0)
        return a->n_states ? a : b;
    return combine(build, (struct product){a, b, IN_FIRST_ONLY | IN_SECOND_ONLY | IN_BOTH});
}

schema_texts schema_without(struct schema_build *build, schema_texts a, schema_texts b)
{
    return b->n_states ? combine(build, (struct product){a, b, IN_FIRST_ONLY}) : a;
}

struct lengths {
    uint32_t min, max;
};

static uint64_t step_length(void *context, uint64_t length, int32_t code, int32_t *last)
{
    const struct lengths *lengths = context;
    (void)code, (void)last;
    if (lengths->max == SCHEMA_UNBOUNDED)
        return GGUF_MIN(length + 1, lengths->min);
    return length < lengths->max ? length + 1 : SCHEMA_NOWHERE;
}

static bool length_accepts(void *context, uint64_t length)
{
    return length >= ((const struct lengths *)context)->min;
}

schema_texts schema_lengths(struct schema_build *build, uint32_t min, uint32_t max)
{
    if (min == 0 && max == SCHEMA_UNBOUNDED)
        return &schema_any_text;
    struct lengths lengths = {min, max};
    return schema_explore(build,
                          &(struct schema_machine){&lengths, 0, step_length, length_accepts});
}

/* A state is a prefix: the first word that has it, and its length in bytes. */
struct words {
    const struct gguf_str *sorted;
    size_t n;
};

static uint64_t step_word(void *context, uint64_t state, int32_t code, int32_t *last)
{
    const struct words *words = context;
    size_t n_prefix = (uint32_t)state;
    const char *prefix = words->sorted[state >> 32].bytes;
    uint64_t found = SCHEMA_NOWHERE;
    int32_t least = SCHEMA_LAST_CODE + 1; /* of the codes from `code` on that follow the prefix */
    for (size_t low = state >> 32, high = words->n; low < high;) {
        size_t middle = (low + high) / 2;
        struct gguf_str word = words->sorted[middle];
        if (word.n_bytes < n_prefix || memcmp(word.bytes, prefix, n_prefix) != 0) {
            high = middle;
            continue;
        }
        int32_t next = -1;
        struct gguf_str rest = {word.bytes + n_prefix, word.n_bytes - n_prefix};
        size_t n_bytes = rest.n_bytes ? gguf_first_character(rest, &next) : 0;
        if (next < code) {
            low = middle + 1;
            continue;
        }
        high = middle;
        least = next;
        found = pair(middle, n_prefix + n_bytes);
    }
    return schema_is_within(code, least, least, last) ? found : SCHEMA_NOWHERE;
}

static bool word_accepts(void *context, uint64_t state)
{
    return ((const struct words *)context)->sorted[state >> 32].n_bytes == (uint32_t)state;
}

static int compare_words(const void *a, const void *b)
{
    return gguf_str_compare(*(const struct gguf_str *)a, *(const struct gguf_str *)b);
}

schema_texts schema_words(struct schema_build *build, struct gguf_str *words, size_t n_words)
{
    if (n_words == 0)
        return &schema_no_text;
    /* Each state compares its prefix, so a long word costs more than its length. */
    for (size_t i = 0; i < n_words; i++)
        schema_charge(build, 8 + words[i].n_bytes * (words[i].n_bytes / 256));
    qsort(words, n_words, sizeof *words, compare_words);
    struct words list = {words, n_words};
    return schema_explore(build, &(struct schema_machine){&list, 0, step_word, word_accepts});
}

/* A state is how much of the two quotes has come, and the state of the text before that. */
enum {
    QUOTE = sizeof SCHEMA_GEMMA_QUOTE - 1
};

static uint64_t step_quoted(void *context, uint64_t state, int32_t code, int32_t *last)
{
    static const char quotes[] = SCHEMA_GEMMA_QUOTE SCHEMA_GEMMA_QUOTE;
    uint32_t n_quoted = state >> 32;
    uint32_t inner = (uint32_t)state;
    if (n_quoted == 2 * QUOTE)
        return SCHEMA_NOWHERE;
    if (schema_is_within(code, quotes[n_quoted], quotes[n_quoted], last))
        return pair(n_quoted + 1, inner);
    if (n_quoted < QUOTE)
        return SCHEMA_NOWHERE;
    /* What seemed to start the closing quote was text. */
    for (uint32_t i = QUOTE; i < n_quoted; i++)
        inner = schema_follow_range(context, inner, quotes[i], &(int32_t){0});
    bool starts_again = schema_is_within(code, quotes[0], quotes[0], last);
    if (!starts_again)
        inner = schema_follow_range(context, inner, code, last);
    return inner == SCHEMA_NO_STATE ? SCHEMA_NOWHERE : pair(QUOTE + starts_again, inner);
}

static bool quoted_accepts(void *context, uint64_t state)
{
    return state >> 32 == 2 * QUOTE && accepts_in(context, (uint32_t)state);
}

schema_texts schema_gemma_quoted(struct schema_build *build, schema_texts texts)
{
    return schema_explore(build,
                          &(struct schema_machine){(void *)texts, 0, step_quoted, quoted_accepts});
}
