/* Finding guesses in the text so far, and keeping their account. */
#include "infer/sample/speculate.h"

#include <math.h>

#include "gguf/base/bytes.h"

#define ALLOWANCE 0.02
#define MAX_CREDIT 8 /* so that old savings cannot pay for a long run of misses */
#define OVERDRAFT 1  /* so that a good model is not stopped by its first miss */
#define FADING 0.9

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

size_t infer_speculation_look_up(const struct infer_speculation *speculation, int32_t *tokens,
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
    size_t n_affordable = (size_t)(speculation->credit / speculation->guess_cost) + 1;
    size_t n_guesses = GGUF_MIN(GGUF_MIN(max_guesses, n_affordable), length - MIN_MATCH + 1);
    /* In order, since a short loop reads the guesses that it has just written. */
    for (size_t i = 0; i < n_guesses; i++)
        tokens[n_tokens + i] = tokens[end + i];
    return n_guesses;
}

/* A further guess pays if the chance that it and all before it are right exceeds its cost. The
 * first is made in any case, to learn that chance. */
size_t infer_speculation_plan(const struct infer_speculation *speculation, size_t max_guesses)
{
    if (speculation->credit < -OVERDRAFT || max_guesses == 0)
        return 0;
    double accuracy = (speculation->n_right + 1) / (speculation->n_tried + 2);
    size_t n_guesses = 1;
    while (n_guesses < max_guesses &&
           pow(accuracy, (double)n_guesses + 1) > speculation->guess_cost)
        n_guesses++;
    return n_guesses;
}

void infer_speculation_settle(struct infer_speculation *speculation, size_t n_guessed,
                              size_t n_right)
{
    double change = ALLOWANCE + (double)n_right - (double)n_guessed * speculation->guess_cost;
    speculation->credit = GGUF_MIN(speculation->credit + change, MAX_CREDIT);
    if (n_guessed == 0)
        return;
    speculation->n_right = FADING * speculation->n_right + (double)n_right;
    speculation->n_tried = FADING * speculation->n_tried + (double)GGUF_MIN(n_right + 1, n_guessed);
}
