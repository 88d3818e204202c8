/* Finding guesses in the text so far, and keeping their account. */
#include "infer/sample/speculate.h"

#include "gguf/base/bytes.h"

/* In thousandths of a step. */
enum {
    STEP = 1000,
    GUESS_COST = 300, /* more than one further token in a batch costs on any of our kernels */
    ALLOWANCE = 20,
    MAX_CREDIT = 8 * STEP, /* so that old savings cannot pay for a long run of misses */
};

enum {
    MIN_MATCH = 3,
    MAX_MATCH = 24
};

/* The longest earlier match of the last tokens, the latest among equals, and where it ends. */
static size_t find_match(const int32_t *tokens, size_t n_tokens, size_t *end)
{
    size_t longest = 0;
    for (size_t at = n_tokens - 1; at > longest && longest < MAX_MATCH; at--) {
        size_t length = 0;
        while (length < GGUF_MIN(at, MAX_MATCH) &&
               tokens[at - 1 - length] == tokens[n_tokens - 1 - length])
            length++;
        if (length > longest) {
            longest = length;
            *end = at;
        }
    }
    return longest;
}

size_t infer_speculation_guess(const struct infer_speculation *speculation, int32_t *tokens,
                               size_t n_tokens, size_t max_guesses)
{
    /* The account may be overdrawn by one guess, or no answer could start with one. */
    if (speculation->credit < 0 || max_guesses == 0)
        return 0;
    size_t end = 0;
    size_t length = find_match(tokens, n_tokens, &end);
    if (length < MIN_MATCH)
        return 0;
    /* The longer the text has matched, the further it is likely to go on matching. */
    size_t n_affordable = (size_t)speculation->credit / GUESS_COST + 1;
    size_t n_guesses = GGUF_MIN(GGUF_MIN(max_guesses, n_affordable), length - MIN_MATCH + 1);
    /* In order, since a short loop reads the guesses that it has just written. */
    for (size_t i = 0; i < n_guesses; i++)
        tokens[n_tokens + i] = tokens[end + i];
    return n_guesses;
}

void infer_speculation_settle(struct infer_speculation *speculation, size_t n_guessed,
                              size_t n_right)
{
    int change = ALLOWANCE + (int)n_right * STEP - (int)n_guessed * GUESS_COST;
    speculation->credit = GGUF_MIN(speculation->credit + change, MAX_CREDIT);
}
