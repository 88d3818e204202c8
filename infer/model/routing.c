/* How a router chooses a token's experts, and weighs them.
 *
 * Each logit becomes a score, by a softmax or a sigmoid. The highest scores win, after a bias that
 * spreads the load and counts only for the choice. Where experts come in groups, those with the
 * best two members are chosen first. */
#include <assert.h>
#include <math.h>

#include "infer/model/step.h"

/* The least sum that weights are divided by, as in llama.cpp: the least normal F16. */
#define MIN_TOTAL 0x1p-14F

/* Keep the best n_used in ascending order of their indices; the earlier wins a tie. */
static void choose(const float *merits, size_t n_merits, size_t n_used, uint32_t *chosen)
{
    assert(n_used > 0 && n_used <= n_merits);
    size_t worst = 0;
    for (uint32_t index = 0; index < n_merits; index++) {
        size_t n_kept = GGUF_MIN(index + 1, n_used);
        if (index >= n_used) {
            if (!(merits[index] > merits[chosen[worst]]))
                continue;
            memmove(chosen + worst, chosen + worst + 1, (n_used - 1 - worst) * sizeof *chosen);
        }
        chosen[n_kept - 1] = index;
        worst = 0;
        for (size_t i = 1; i < n_kept; i++)
            if (merits[chosen[i]] <= merits[chosen[worst]])
                worst = i;
    }
}

static void score(const struct infer_step *step, float *logits)
{
    const struct infer_hparams *hp = step->hp;
    size_t n_experts = hp->experts.n_experts;
    if (hp->experts.scoring == INFER_SCORE_SIGMOID) {
        infer_activate(step->compute, INFER_SIGMOID, logits, NULL, logits, n_experts);
        return;
    }
    float best = infer_maximum(step->compute, logits, n_experts), total = 0;
    float scale = hp->arch->scales_router_logits ? 1 / sqrtf((float)hp->d_model) : 1;
    for (size_t i = 0; i < n_experts; i++)
        total += logits[i] = expf((logits[i] - best) * scale);
    infer_scale(step->compute, logits, 1 / total, n_experts);
}

static void rule_out_groups(const struct infer_expert_shape *shape, float *merits)
{
    size_t n_members = shape->n_experts / shape->n_groups;
    float group_merits[INFER_MAX_EXPERTS / 2];
    uint32_t best[INFER_MAX_EXPERTS / 2];
    for (size_t group = 0; group < shape->n_groups; group++) {
        const float *members = merits + group * n_members;
        uint32_t pair[2] = {0};
        choose(members, n_members, GGUF_COUNT(pair), pair);
        group_merits[group] = members[pair[0]] + members[pair[1]];
    }
    choose(group_merits, shape->n_groups, shape->n_groups_used, best);
    for (size_t group = 0, n_kept = 0; group < shape->n_groups; group++) {
        bool is_kept = n_kept < shape->n_groups_used && best[n_kept] == group;
        n_kept += is_kept;
        for (size_t i = 0; !is_kept && i < n_members; i++)
            merits[group * n_members + i] = -INFINITY;
    }
}

void infer_route_row(const struct infer_step *step, size_t row)
{
    const struct infer_expert_shape *shape = &step->hp->experts;
    const float *bias = infer_step_layer(step)->experts.choice_bias;
    float *scores = step->router_logits + row * shape->n_experts, merits[INFER_MAX_EXPERTS];
    float *weights = step->choice_weights + row * shape->n_used, total = 0;
    uint32_t *chosen = step->choices + row * shape->n_used;
    score(step, scores);
    memcpy(merits, scores, shape->n_experts * sizeof *merits);
    if (bias)
        infer_add_scaled(step->compute, merits, bias, 1, shape->n_experts);
    if (shape->n_groups > 1)
        rule_out_groups(shape, merits);
    choose(merits, shape->n_experts, shape->n_used, chosen);
    for (size_t i = 0; i < shape->n_used; i++)
        total += weights[i] = scores[chosen[i]];
    infer_scale(step->compute, weights,
                shape->scale / (shape->normalizes ? fmaxf(total, MIN_TOTAL) : 1), shape->n_used);
}
