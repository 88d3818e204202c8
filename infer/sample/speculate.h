/* Deciding how far to guess ahead, and the cheapest way to guess: prompt lookup, which says that
 * the text goes on as it did when its last tokens were seen before.
 *
 * A guess is checked in the same step as the token before it. A right one saves a whole step and a
 * wrong one wastes a fraction of a step, so guesses are paid from an account: what they have saved,
 * plus a small allowance for each step. That bounds the loss on any text. */
#ifndef INFER_SAMPLE_SPECULATE_H
#define INFER_SAMPLE_SPECULATE_H

#include <stddef.h>
#include <stdint.h>

/* The account of one way to guess. Start from {0}, and set the cost. All is counted in steps. */
struct infer_speculation {
    double guess_cost; /* to make one and check it */
    double credit;
    double n_tried, n_right; /* fading counts, of guesses that followed no wrong one */
};

/* Write at most max_guesses tokens after tokens[n_tokens], and return how many. */
size_t infer_speculation_look_up(const struct infer_speculation *speculation, int32_t *tokens,
                                 size_t n_tokens, size_t max_guesses);
/* How many guesses a model should make. */
size_t infer_speculation_plan(const struct infer_speculation *speculation, size_t max_guesses);
/* Book a step, whether or not it had guesses. */
void infer_speculation_settle(struct infer_speculation *speculation, size_t n_guessed,
                              size_t n_right);

#endif
