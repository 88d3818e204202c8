/* One answer's position in its grammar, in terms of tokens. */
#include "infer/sample/constraint.h"

#include <math.h>
#include <stdlib.h>

#include "infer/schema/tokens.h"

enum {
    QUICK_BUDGET = 16384, /* nodes of a trie */
    MAX_CURSORS = 64,
    N_REMEMBERED = 16
};

struct infer_constraint {
    const struct infer_lexicon *lexicon;
    const struct infer_tokens *markers;
    struct schema_matcher matcher;
    bool is_finished;
    /* A string often returns to a state, or comes to one like it, so the plain tokens that fit
     * there are remembered. */
    struct schema_cursor remembered[N_REMEMBERED];
    size_t n_remembered; /* ever; the oldest is replaced */
    size_t n_words;
    uint64_t bits[]; /* [1 + N_REMEMBERED][n_words] */
};

static bool find_finished(struct schema_matcher *matcher)
{
    bool is_finished = schema_is_whole(matcher);
    for (int byte = 0; is_finished && byte <= UINT8_MAX; byte++)
        is_finished = !schema_may_follow(matcher, (struct gguf_str){&(char){(char)byte}, 1});
    return is_finished;
}

int infer_constraint_new(const struct infer_grammar *grammar, struct infer_lexicon *lexicon,
                         const struct infer_tokens *markers, struct infer_constraint **out,
                         struct gguf_error *err)
{
    size_t n_vocab = lexicon->facts.n_vocab;
    int rc = lexicon->index ? 0 : schema_tokens_new(lexicon->vocab, n_vocab, &lexicon->index, err);
    if (rc < 0)
        return rc;
    size_t n_words = (n_vocab + 63) / 64;
    struct infer_constraint *constraint =
        malloc(sizeof *constraint + (1 + N_REMEMBERED) * n_words * sizeof *constraint->bits);
    if (!constraint)
        return gguf_fail_memory(err);
    *constraint = (struct infer_constraint){lexicon, markers, .n_words = n_words};
    rc = schema_matcher_start(&constraint->matcher, grammar, err);
    if (rc < 0) {
        infer_constraint_free(constraint);
        return rc;
    }
    constraint->is_finished = find_finished(&constraint->matcher);
    *out = constraint;
    return 0;
}

void infer_constraint_free(struct infer_constraint *constraint)
{
    if (constraint)
        schema_matcher_end(&constraint->matcher);
    free(constraint);
}

/* Empty for a token that can never be chosen. */
static struct gguf_str text_of(const struct infer_constraint *constraint, int32_t id)
{
    struct gguf_str text = schema_token_text(constraint->lexicon->index, id);
    for (size_t i = 0; text.n_bytes == 0 && i < constraint->markers->n_ids; i++)
        if (constraint->markers->ids[i] == id)
            return infer_vocab_spelling(constraint->lexicon->vocab, id);
    return text;
}

bool infer_constraint_allows(struct infer_constraint *constraint, int32_t id)
{
    struct schema_matcher *matcher = &constraint->matcher;
    if (infer_vocab_is_end(constraint->lexicon->vocab, id))
        return !matcher->is_overrun && schema_is_whole(matcher);
    struct gguf_str text = text_of(constraint, id);
    return text.n_bytes > 0 && (schema_may_follow(matcher, text) || matcher->is_overrun);
}

/* The plain tokens that fit at a cursor, or NULL if the budget is too small. */
static const uint64_t *recall(struct infer_constraint *constraint, struct schema_cursor cursor,
                              int64_t *budget)
{
    const struct schema_tokens *index = constraint->lexicon->index;
    size_t n_words = constraint->n_words;
    for (size_t i = 0; i < GGUF_MIN(constraint->n_remembered, N_REMEMBERED); i++)
        if (schema_cursors_agree(index, constraint->remembered[i], cursor))
            return constraint->bits + (1 + i) * n_words;
    size_t slot = constraint->n_remembered % N_REMEMBERED;
    uint64_t *bits = memset(constraint->bits + (1 + slot) * n_words, 0, n_words * sizeof *bits);
    constraint->remembered[slot] = (struct schema_cursor){.state = SCHEMA_NO_STATE};
    if (cursor.texts ? !schema_mark_in_string(index, cursor, bits, budget)
                     : !schema_mark_following(index, true, &constraint->matcher, bits, budget))
        return NULL;
    constraint->remembered[slot] = cursor;
    constraint->n_remembered++;
    return bits;
}

static bool mark_plain(struct infer_constraint *constraint, int64_t *budget)
{
    struct schema_cursor cursors[MAX_CURSORS];
    size_t n_cursors = schema_cursors(&constraint->matcher, cursors, MAX_CURSORS);
    if (n_cursors == 0)
        return schema_mark_following(constraint->lexicon->index, true, &constraint->matcher,
                                     constraint->bits, budget);
    for (size_t i = 0; i < n_cursors; i++) {
        const uint64_t *bits = recall(constraint, cursors[i], budget);
        if (!bits)
            return false;
        for (size_t j = 0; j < constraint->n_words; j++)
            constraint->bits[j] |= bits[j];
    }
    return true;
}

static void mark_each(struct infer_constraint *constraint, const struct infer_tokens *tokens)
{
    for (const int32_t *id = tokens->ids; tokens->n_ids && id < tokens->ids + tokens->n_ids; id++)
        if ((size_t)*id < constraint->lexicon->facts.n_vocab &&
            infer_constraint_allows(constraint, *id))
            constraint->bits[*id / 64] |= UINT64_C(1) << *id % 64;
}

/* Four at a time and with no branches, since a pattern leaves the bits all but random. */
static void rule_out_unmarked(const uint64_t *bits, float *logits, size_t n_vocab)
{
    typedef int32_t lanes __attribute__((vector_size(16), aligned(4), may_alias));
    typedef float reals __attribute__((vector_size(16)));
    const lanes never = (lanes)(reals){-INFINITY, -INFINITY, -INFINITY, -INFINITY};
    for (size_t i = 0; i < n_vocab / 64; i++) {
        lanes *four = (lanes *)(logits + 64 * i);
        uint64_t word = bits[i];
        for (size_t j = 0; j < 16 && bits[i] == 0; j++)
            four[j] = never;
        for (size_t j = 0; j < 16 && bits[i] != 0 && bits[i] != UINT64_MAX; j++, word >>= 4) {
            lanes is_out = ((lanes){1, 2, 4, 8} & (int32_t)(word & 15)) == 0;
            four[j] = (four[j] & ~is_out) | (never & is_out);
        }
    }
    for (size_t id = n_vocab / 64 * 64; id < n_vocab; id++)
        if (!(bits[id / 64] >> id % 64 & 1))
            logits[id] = -INFINITY;
}

bool infer_constraint_mask(struct infer_constraint *constraint, float *logits, bool if_quick)
{
    const struct infer_lexicon *lexicon = constraint->lexicon;
    int64_t budget = if_quick ? QUICK_BUDGET : INT64_MAX;
    memset(constraint->bits, 0, constraint->n_words * sizeof *constraint->bits);
    if (!mark_plain(constraint, &budget))
        return false;
    budget = INT64_MAX;
    schema_mark_following(lexicon->index, false, &constraint->matcher, constraint->bits, &budget);
    mark_each(constraint, constraint->markers);
    mark_each(constraint, &lexicon->end_tokens);
    for (int32_t id = 0; constraint->matcher.is_overrun && (size_t)id < lexicon->facts.n_vocab;
         id++)
        mark_each(constraint, &(struct infer_tokens){&id, 1, 1});
    rule_out_unmarked(constraint->bits, logits, lexicon->facts.n_vocab);
    return true;
}

int infer_constraint_accept(struct infer_constraint *constraint, int32_t id, struct gguf_error *err)
{
    int rc = schema_matcher_advance(&constraint->matcher, text_of(constraint, id), err);
    constraint->is_finished = rc == 0 && find_finished(&constraint->matcher);
    return rc;
}

bool infer_constraint_is_finished(const struct infer_constraint *constraint)
{
    return constraint->is_finished;
}
