/* The samplers. Nearly all logits are of no interest, so they are passed over in blocks, at the
 * cost of one SIMD maximum each, and only the few that can be chosen are ever sorted. */
#include "infer/sample/sampler.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "infer/compute/vector.h"

enum {
    BLOCK = 128,
    FEWEST_TRIES = 8, /* of single tokens against a constraint */
    USUAL_TRIES = 64,
    MOST_TRIES = 512,
    TWISTER_WORDS = 624,
    TWISTER_SHIFT = 397
};

/* This far below the best, a million tokens together are lost in the rounding of a float sum. */
#define NEGLIGIBLE_LOGIT 32.0f

struct candidate {
    float logit;
    int32_t id;
};

struct infer_sampler {
    const struct infer_settings *settings;
    struct infer_constraint *constraint; /* or NULL */
    size_t n_vocab;
    uint32_t twister[TWISTER_WORDS]; /* MT19937 */
    size_t next_word;
    size_t n_blocks;
    float *block_maxima;           /* [n_blocks] */
    struct candidate candidates[]; /* [n_vocab]; only the pages in use take memory */
};

int infer_sampler_new(const struct infer_settings *settings, uint32_t seed, size_t n_vocab,
                      struct infer_sampler **out, struct gguf_error *err)
{
    size_t n_candidates = GGUF_MAX(n_vocab, INFER_MAX_REPEAT_TOKENS);
    size_t n_blocks = (n_vocab + BLOCK - 1) / BLOCK;
    struct infer_sampler *sampler = malloc(
        sizeof *sampler + n_candidates * sizeof(struct candidate) + n_blocks * sizeof(float));
    if (!sampler)
        return gguf_fail_memory(err);
    *sampler = (struct infer_sampler){
        .settings = settings,
        .n_vocab = n_vocab,
        .twister = {seed},
        .n_blocks = n_blocks,
        .block_maxima = &sampler->candidates[n_candidates].logit,
    };
    for (uint32_t i = 1; i < TWISTER_WORDS; i++)
        sampler->twister[i] = seed = 1812433253u * (seed ^ (seed >> 30)) + i;
    *out = sampler;
    return 0;
}

void infer_sampler_free(struct infer_sampler *sampler)
{
    free(sampler);
}

void infer_sampler_constrain(struct infer_sampler *sampler, struct infer_constraint *constraint)
{
    sampler->constraint = constraint;
}

static uint32_t random_word(struct infer_sampler *sampler)
{
    uint32_t *state = sampler->twister;
    size_t at = sampler->next_word;
    sampler->next_word = (at + 1) % TWISTER_WORDS;
    uint32_t joined = (state[at] & 0x80000000u) | (state[sampler->next_word] & 0x7fffffffu);
    uint32_t word = state[(at + TWISTER_SHIFT) % TWISTER_WORDS] ^ (joined >> 1);
    state[at] = word = joined & 1 ? word ^ 0x9908b0dfu : word;
    word ^= word >> 11;
    word ^= (word << 7) & 0x9d2c5680u;
    word ^= (word << 15) & 0xefc60000u;
    return word ^ (word >> 18);
}

static double random_fraction(struct infer_sampler *sampler)
{
    double low = random_word(sampler);
    return (low + 0x1p32 * random_word(sampler)) * 0x1p-64;
}

static void penalize(struct infer_sampler *sampler, float *logits, const int32_t *history,
                     size_t n_history)
{
    float penalty = sampler->settings->repeat_penalty;
    int64_t window = sampler->settings->repeat_last_n;
    size_t n_recent = GGUF_MIN(n_history, window < 0 ? INFER_MAX_REPEAT_TOKENS : (size_t)window);
    /* Read all before writing any, so that a token that repeats is penalised once. */
    for (size_t i = 0; i < n_recent; i++) {
        int32_t id = history[n_history - 1 - i];
        float logit = logits[id];
        sampler->candidates[i] =
            (struct candidate){logit > 0 ? logit / penalty : logit * penalty, id};
    }
    for (size_t i = 0; i < n_recent; i++)
        logits[sampler->candidates[i].id] = sampler->candidates[i].logit;
}

static size_t block_end(const struct infer_sampler *sampler, size_t block)
{
    return GGUF_MIN((block + 1) * BLOCK, sampler->n_vocab);
}

/* Fills block_maxima too. */
static float find_best(struct infer_sampler *sampler, const struct infer_compute *compute,
                       const float *logits)
{
    for (size_t block = 0; block < sampler->n_blocks; block++)
        sampler->block_maxima[block] = infer_maximum(compute, logits + block * BLOCK,
                                                     block_end(sampler, block) - block * BLOCK);
    return infer_maximum(compute, sampler->block_maxima, sampler->n_blocks);
}

/* Make candidates of the logits that reach `floor` and have a chance, in the order of their ids. */
static size_t gather(struct infer_sampler *sampler, const float *logits, float floor)
{
    size_t n = 0;
    floor = fmaxf(floor, -FLT_MAX);
    for (size_t block = 0; block < sampler->n_blocks; block++) {
        if (sampler->block_maxima[block] < floor)
            continue;
        for (size_t id = block * BLOCK, end = block_end(sampler, block); id < end; id++)
            if (logits[id] >= floor)
                sampler->candidates[n++] = (struct candidate){logits[id], (int32_t)id};
    }
    return n;
}

/* Likeliest first, and the lower id first among equals. */
static int compare_candidates(const void *left, const void *right)
{
    const struct candidate *a = left;
    const struct candidate *b = right;
    if (a->logit != b->logit)
        return a->logit > b->logit ? -1 : 1;
    return a->id < b->id ? -1 : 1;
}

static void sort(struct candidate *candidates, size_t n)
{
    qsort(candidates, n, sizeof *candidates, compare_candidates);
}

/* The k-th highest logit of n candidates, counting from 1, which are reordered: quickselect. */
static float kth_logit(struct candidate *candidates, size_t n, size_t k)
{
    ptrdiff_t wanted = (ptrdiff_t)k - 1;
    for (ptrdiff_t first = 0, last = (ptrdiff_t)n - 1; first < last;) {
        float pivot = candidates[wanted].logit;
        ptrdiff_t up = first;
        ptrdiff_t down = last;
        while (up <= down) {
            while (candidates[up].logit > pivot)
                up++;
            while (candidates[down].logit < pivot)
                down--;
            if (up <= down) {
                struct candidate moved = candidates[up];
                candidates[up++] = candidates[down];
                candidates[down--] = moved;
            }
        }
        if (down < wanted)
            first = up;
        if (wanted < up)
            last = down;
    }
    return candidates[wanted].logit;
}

/* Make the k best logits the candidates, sorted. */
static size_t gather_top(struct infer_sampler *sampler, const float *logits, size_t k)
{
    struct candidate *candidates = sampler->candidates;
    float floor = -INFINITY;
    if (k <= sampler->n_blocks) {
        /* At least k logits reach the k-th highest of the blocks' maxima, and few more do. */
        for (size_t block = 0; block < sampler->n_blocks; block++)
            candidates[block].logit = sampler->block_maxima[block];
        floor = kth_logit(candidates, sampler->n_blocks, k);
    }
    size_t n = gather(sampler, logits, floor);
    if (n > 2 * k)
        n = gather(sampler, logits, kth_logit(candidates, n, k));
    sort(candidates, n);
    return GGUF_MIN(n, k);
}

static double total_weight(const struct candidate *candidates, size_t n, float best)
{
    double total = 0;
    for (size_t i = 0; i < n; i++)
        total += expf(candidates[i].logit - best);
    return total;
}

/* How many candidates it takes for their weights to add up to `target`; at most n. */
static size_t count_to_reach(const struct candidate *candidates, size_t n, float best,
                             double target)
{
    double sum = 0;
    for (size_t i = 0; i < n; i++) {
        sum += expf(candidates[i].logit - best);
        if (sum >= target && sum > 0)
            return i + 1;
    }
    return n;
}

/* Leave the candidates that pass top_k, top_p and min_p. Each keeps a prefix of the same order. */
static size_t filter(struct infer_sampler *sampler, const float *logits, float best)
{
    const struct infer_settings *settings = sampler->settings;
    struct candidate *candidates = sampler->candidates;
    float floor = best + logf(settings->min_p);
    bool has_top_k = settings->top_k > 0;
    if (!has_top_k && settings->top_p >= 1)
        return gather(sampler, logits, floor);

    size_t n = has_top_k ? gather_top(sampler, logits, (size_t)settings->top_k)
                         : gather(sampler, logits, best - NEGLIGIBLE_LOGIT);
    double total = total_weight(candidates, n, best);
    if (!has_top_k) {
        /* Tokens lighter than this cannot add up to what top_p leaves out: no need to sort them. */
        double lightest = total * (1 - settings->top_p) / (double)sampler->n_vocab;
        n = gather(sampler, logits, fmaxf(floor, best + (float)fmin(log(lightest), 0)));
        sort(candidates, n);
    }
    if (settings->top_p < 1)
        n = count_to_reach(candidates, n, best, total * settings->top_p);
    while (n > 1 && candidates[n - 1].logit < floor)
        n--;
    return n;
}

enum verdict {
    UNSETTLED,
    SETTLED, /* the tokens that were not tried cannot be chosen, and do not sway the choice */
    SETTLED_BY_MIN_P /* the same, once top_p is left out: it would keep all that min_p keeps */
};

/* Rule out those of the n best tokens that do not fit, from the top down. */
static enum verdict try_best(struct infer_sampler *sampler, float *logits, size_t n_wanted,
                             size_t n_tries)
{
    const struct infer_settings *settings = sampler->settings;
    size_t n_fitting = 0;
    float best = -INFINITY;
    double weight = 0;      /* of those that fit; the total is no less */
    double before_last = 0; /* of those that min_p keeps, but for the last */
    size_t n = gather_top(sampler, logits, n_tries);
    for (size_t i = 0; i < n; i++) {
        struct candidate next = sampler->candidates[i];
        bool is_kept = !(next.logit < best + logf(settings->min_p));
        if (!is_kept && settings->top_p >= 1)
            return SETTLED;
        if (!is_kept && before_last * (1 + FLT_EPSILON) < weight * settings->top_p)
            return SETTLED_BY_MIN_P;
        if (!infer_constraint_allows(sampler->constraint, next.id)) {
            logits[next.id] = -INFINITY;
            continue;
        }
        if (++n_fitting == n_wanted)
            return SETTLED;
        best = fmaxf(best, next.logit);
        before_last = is_kept ? weight : before_last;
        weight += expf(next.logit - best);
    }
    return n < n_tries ? SETTLED : UNSETTLED;
}

/* Rule out enough tokens for the choice to be the same as with all of them ruled out. Where many
 * fit, the best few tell. Where few do, all can be found quickly. */
static enum verdict constrain(struct infer_sampler *sampler, const struct infer_compute *compute,
                              float *logits)
{
    const struct infer_settings *settings = sampler->settings;
    size_t n_wanted = settings->temperature <= 0 ? 1 : (size_t)GGUF_MAX(settings->top_k, 0);
    if (settings->min_p > 0 || (n_wanted > 0 && n_wanted < MOST_TRIES)) {
        enum verdict verdict =
            try_best(sampler, logits, n_wanted, n_wanted == 1 ? FEWEST_TRIES : USUAL_TRIES);
        if (verdict != UNSETTLED)
            return verdict;
        if (infer_constraint_mask(sampler->constraint, logits, true))
            return SETTLED;
        find_best(sampler, compute, logits);
        if ((verdict = try_best(sampler, logits, n_wanted, MOST_TRIES)) != UNSETTLED)
            return verdict;
    }
    infer_constraint_mask(sampler->constraint, logits, false);
    return SETTLED;
}

/* Each logit becomes its weight, since with no filter the whole vocabulary is passed twice. */
static int32_t draw(struct infer_sampler *sampler, size_t n, float best)
{
    struct candidate *candidates = sampler->candidates;
    float temperature = sampler->settings->temperature;
    double total = 0;
    for (size_t i = 0; i < n; i++)
        candidates[i].logit = expf((candidates[i].logit - best) / temperature);
    for (size_t i = 0; i < n; i++)
        total += candidates[i].logit;
    double target = random_fraction(sampler) * total;
    size_t chosen = 0;
    for (double sum = candidates[0].logit; chosen + 1 < n && (sum < target || sum == 0);)
        sum += candidates[++chosen].logit;
    return candidates[chosen].id;
}

int32_t infer_sample(struct infer_sampler *sampler, const struct infer_compute *compute,
                     float *logits, const int32_t *history, size_t n_history)
{
    float temperature = sampler->settings->temperature;
    struct candidate *candidates = sampler->candidates;
    if (sampler->settings->repeat_penalty != 1)
        penalize(sampler, logits, history, n_history);
    float best = find_best(sampler, compute, logits);
    if (!isfinite(best))
        return -1;
    enum verdict verdict = SETTLED;
    if (sampler->constraint) {
        verdict = constrain(sampler, compute, logits);
        best = find_best(sampler, compute, logits);
        if (!isfinite(best))
            return INFER_NO_TOKEN_FITS;
    }
    size_t n;
    if (temperature > 0 && verdict == SETTLED_BY_MIN_P) {
        n = gather(sampler, logits, best + logf(sampler->settings->min_p));
        sort(candidates, n);
    } else {
        n = temperature > 0 ? filter(sampler, logits, best) : gather(sampler, logits, best);
    }
    if (n == 0)
        return -1;
    if (n == 1 || temperature <= 0)
        return candidates[0].id;
    return draw(sampler, n, best);
}
