/* Cutting attention into tasks.
 *
 * A softmax can be taken in parts: each part keeps its highest score, its sum of exp(score -
 * highest) and its values weighted likewise, and two parts merge by rescaling the one whose highest
 * is lower. So the cache is read once, and no row of scores is ever stored whole.
 *
 * A bundle is the queries that share one pass over one KV head: all its query heads, for a few
 * tokens. Each split of 256 positions gets a softmax of its own, and they are merged in order. So a
 * long cache can be spread over threads by split when bundles are few, as when decoding, and the
 * bits are the same as when one task goes through them all. */
#include "infer/compute/attention.h"

#include <float.h>

#include "infer/compute/blocks.h"
#include "infer/compute/state.h"

#define SPLIT 256
#define BUNDLE_ROWS 48
#define BUNDLES_PER_THREAD 4 /* with fewer, spread the splits */
#define MAX_SPREAD_FLOATS (2 << 20)

struct bundle {
    const struct infer_kv *kv;
    size_t head;
    size_t token; /* the first, as a row of the batch */
    size_t position;
    size_t n_tokens;
    size_t first_split;
    size_t n_splits;
    size_t first_task; /* when spread */
    size_t segment_end;
};

struct job {
    struct infer_compute *compute;
    const struct infer_attention *attention;
    const struct infer_kv_segment *segments;
    size_t n_segments;
    const struct infer_kv *kv; /* any of them, for the shape */
    size_t group;              /* query heads to a KV head */
    struct bundle *bundles;
    size_t n_bundles;
    size_t max_rows;
    bool bundles_store; /* each has all the tokens of its head, so that takes no loop of its own */
    float *spread;      /* one softmax a task, or NULL */
};

/* The running softmax of a bundle's rows; see struct infer_queries. */
struct softmax {
    float *sums;
    float *exp_sums;
    float *max_scores;
};

static size_t softmax_floats(const struct job *job)
{
    return gguf_round_up(job->max_rows * (job->kv->d_padded + INFER_MAX_LANES + 1), 32);
}

static struct softmax softmax_at(const struct job *job, float *floats, size_t index)
{
    float *sums = floats + index * softmax_floats(job);
    float *exp_sums = sums + job->max_rows * job->kv->d_padded;
    return (struct softmax){sums, exp_sums, exp_sums + job->max_rows * INFER_MAX_LANES};
}

/* One past the last position that the bundle's token t sees. */
static size_t end_of_view(const struct job *job, const struct bundle *bundle, size_t t)
{
    size_t position = bundle->position + t, window = bundle->kv->shape.window;
    if (!job->attention->looks_ahead)
        return position + 1;
    return window > 0 ? GGUF_MIN(position + window, bundle->segment_end) : bundle->segment_end;
}

static void store_tokens(const struct job *job, const struct bundle *bundle)
{
    const struct infer_attention *attention = job->attention;
    const float *key = attention->keys + bundle->head * job->kv->shape.d_key;
    const float *value = attention->values + bundle->head * job->kv->shape.d_value;
    for (size_t t = 0, token = bundle->token; t < bundle->n_tokens; t++, token++)
        infer_kv_store(bundle->kv, job->compute->kernels, bundle->head, bundle->position + t,
                       key + token * attention->key_stride,
                       value + token * attention->value_stride);
}

static void store_task(void *context, size_t index, size_t thread)
{
    (void)thread;
    const struct job *job = context;
    for (size_t i = 0, token = 0; i < job->n_segments; token += job->segments[i++].n_tokens) {
        const struct infer_kv_segment *segment = &job->segments[i];
        store_tokens(job, &(struct bundle){segment->kv, index, token, segment->position,
                                           .n_tokens = segment->n_tokens});
    }
}

/* Rows go by token, then by query head. False on failure. */
static bool gather_queries(const struct job *job, const struct bundle *bundle, size_t thread,
                           struct infer_queries *out)
{
    const struct infer_attention *attention = job->attention;
    size_t n_rows = bundle->n_tokens * job->group, d_key = job->kv->shape.d_key;
    size_t token_floats = job->group * d_key;
    float *values =
        infer_scratch(job->compute, thread, INFER_SCRATCH_FLOATS, n_rows * d_key * sizeof *values);
    size_t *bounds =
        infer_scratch(job->compute, thread, INFER_SCRATCH_STORED, 2 * n_rows * sizeof *bounds);
    if (!values || !bounds || infer_compute_is_halted(job->compute))
        return false;
    for (size_t t = 0, row = 0; t < bundle->n_tokens; t++) {
        const float *queries = attention->queries + (bundle->token + t) * attention->query_stride;
        memcpy(values + t * token_floats, queries + bundle->head * token_floats,
               token_floats * sizeof *values);
        for (size_t i = 0; i < job->group; i++, row++) {
            bounds[row] = infer_kv_window_start(bundle->kv, bundle->position + t);
            bounds[n_rows + row] = end_of_view(job, bundle, t);
        }
    }
    job->compute->kernels->scale(values, attention->scale, n_rows * d_key);
    *out = (struct infer_queries){
        .n_rows = n_rows,
        .d_key = d_key,
        .d_value = job->kv->d_padded,
        .cap = attention->cap,
        .values = values,
        .first = bounds,
        .end = bounds + n_rows,
    };
    return true;
}

static void attend_split(const struct job *job, const struct bundle *bundle,
                         struct infer_queries queries, size_t index, struct softmax out)
{
    queries.sums = memset(out.sums, 0, queries.n_rows * queries.d_value * sizeof(float));
    queries.exp_sums = memset(out.exp_sums, 0, queries.n_rows * INFER_MAX_LANES * sizeof(float));
    queries.max_scores = out.max_scores;
    for (size_t row = 0; row < queries.n_rows; row++)
        out.max_scores[row] = -FLT_MAX;
    size_t start = (bundle->first_split + index) * SPLIT;
    size_t last_end = queries.end[queries.n_rows - 1], end = GGUF_MIN(start + SPLIT, last_end);
    start = GGUF_MAX(start, queries.first[0] - queries.first[0] % INFER_KV_BLOCK);
    for (size_t at = start; at < end; at += INFER_KV_BLOCK) {
        size_t next = GGUF_MIN(at + INFER_KV_BLOCK, last_end - 1);
        job->compute->kernels->attend(&queries, infer_kv_block(bundle->kv, bundle->head, at), at,
                                      infer_kv_block(bundle->kv, bundle->head, next));
    }
}

static void merge(const struct job *job, size_t n_rows, struct softmax total, struct softmax part)
{
    const struct infer_kernels *kernels = job->compute->kernels;
    size_t d_value = job->kv->d_padded;
    for (size_t row = 0; row < n_rows; row++) {
        float *sums = total.sums + row * d_value,
              *exp_sums = total.exp_sums + row * INFER_MAX_LANES;
        float rise = part.max_scores[row] - total.max_scores[row];
        float factor = kernels->exp(rise > 0 ? -rise : rise);
        if (rise > 0) {
            kernels->scale(sums, factor, d_value);
            kernels->scale(exp_sums, factor, INFER_MAX_LANES);
            total.max_scores[row] = part.max_scores[row];
            factor = 1;
        }
        kernels->add_scaled(sums, part.sums + row * d_value, factor, d_value);
        kernels->add_scaled(exp_sums, part.exp_sums + row * INFER_MAX_LANES, factor,
                            INFER_MAX_LANES);
    }
}

static void write_output(const struct job *job, const struct bundle *bundle, struct softmax total)
{
    const struct infer_attention *attention = job->attention;
    const struct infer_kernels *kernels = job->compute->kernels;
    size_t d_value = job->kv->shape.d_value;
    for (size_t t = 0, row = 0; t < bundle->n_tokens; t++) {
        float *out = attention->out + (bundle->token + t) * attention->out_stride;
        for (size_t i = 0, head = bundle->head * job->group; i < job->group; i++, head++, row++) {
            const float *exp_sums = total.exp_sums + row * INFER_MAX_LANES;
            float exp_sum = 0, *sums = total.sums + row * job->kv->d_padded;
            for (size_t lane = 0; lane < INFER_MAX_LANES; lane += 4)
                exp_sum += (exp_sums[lane] + exp_sums[lane + 1]) +
                           (exp_sums[lane + 2] + exp_sums[lane + 3]);
            if (attention->sinks)
                exp_sum +=
                    kernels->exp(GGUF_MIN(attention->sinks[head] - total.max_scores[row], 60));
            kernels->scale(sums, 1 / exp_sum, d_value);
            memcpy(out + head * d_value, sums, d_value * sizeof *out);
        }
    }
}

static void split_task(void *context, size_t index, size_t thread)
{
    const struct job *job = context;
    const struct bundle *bundle = job->bundles;
    while (index >= bundle->first_task + bundle->n_splits)
        bundle++;
    struct infer_queries queries;
    if (gather_queries(job, bundle, thread, &queries))
        attend_split(job, bundle, queries, index - bundle->first_task,
                     softmax_at(job, job->spread, index));
}

static void merge_task(void *context, size_t index, size_t thread)
{
    (void)thread;
    const struct job *job = context;
    const struct bundle *bundle = &job->bundles[index];
    struct softmax total = softmax_at(job, job->spread, bundle->first_task);
    for (size_t i = 1; i < bundle->n_splits; i++)
        merge(job, bundle->n_tokens * job->group, total,
              softmax_at(job, job->spread, bundle->first_task + i));
    write_output(job, bundle, total);
}

static void bundle_task(void *context, size_t index, size_t thread)
{
    const struct job *job = context;
    const struct bundle *bundle = &job->bundles[index];
    float *floats = infer_scratch(job->compute, thread, INFER_SCRATCH_SUMS,
                                  2 * softmax_floats(job) * sizeof *floats);
    struct infer_queries queries;
    if (!floats || !gather_queries(job, bundle, thread, &queries))
        return;
    if (job->bundles_store)
        store_tokens(job, bundle);
    struct softmax total = softmax_at(job, floats, 0), part = softmax_at(job, floats, 1);
    attend_split(job, bundle, queries, 0, total);
    for (size_t i = 1; i < bundle->n_splits; i++) {
        attend_split(job, bundle, queries, i, part);
        merge(job, queries.n_rows, total, part);
    }
    write_output(job, bundle, total);
}

/* Add the bundles of a segment that starts at row `token`, and count their splits. */
static void add_bundles(struct job *job, const struct infer_kv_segment *segment, size_t token,
                        size_t *n_splits)
{
    size_t step = infer_count_parts(BUNDLE_ROWS, job->group);
    job->bundles_store &= segment->n_silent == 0 && segment->n_tokens <= step;
    for (size_t head = 0; head < job->kv->shape.n_heads; head++) {
        for (size_t t = segment->n_silent; t < segment->n_tokens; t += step) {
            struct bundle bundle = {
                .kv = segment->kv,
                .head = head,
                .token = token + t,
                .position = segment->position + t,
                .n_tokens = GGUF_MIN(step, segment->n_tokens - t),
                .first_split = infer_kv_window_start(segment->kv, segment->position + t) / SPLIT,
                .first_task = *n_splits,
                .segment_end = segment->position + segment->n_tokens,
            };
            size_t end = end_of_view(job, &bundle, bundle.n_tokens - 1);
            bundle.n_splits = infer_count_parts(end, SPLIT) - bundle.first_split;
            *n_splits += bundle.n_splits;
            job->max_rows = GGUF_MAX(job->max_rows, bundle.n_tokens * job->group);
            job->bundles[job->n_bundles++] = bundle;
        }
    }
}

static void run_bundles(struct job *job, size_t n_splits)
{
    struct infer_compute *compute = job->compute;
    size_t n_floats = n_splits * softmax_floats(job);
    bool spreads = n_splits > job->n_bundles && n_floats <= MAX_SPREAD_FLOATS &&
                   job->n_bundles < BUNDLES_PER_THREAD * compute->n_threads;
    job->bundles_store &= !spreads;
    if (job->attention->keys && !job->bundles_store)
        infer_parallel(compute, job->kv->shape.n_heads, store_task, job);
    if (!spreads) {
        infer_parallel(compute, job->n_bundles, bundle_task, job);
        return;
    }
    job->spread = infer_scratch(compute, 0, INFER_SCRATCH_TOKENS, n_floats * sizeof(float));
    if (job->spread)
        infer_parallel(compute, n_splits, split_task, job);
    if (!infer_compute_is_halted(compute))
        infer_parallel(compute, job->n_bundles, merge_task, job);
}

void infer_attend(struct infer_compute *compute, const struct infer_attention *attention,
                  const struct infer_kv_segment *segments, size_t n_segments)
{
    if (n_segments == 0 || infer_compute_is_halted(compute))
        return;
    size_t n_heads = segments[0].kv->shape.n_heads, n_tokens = 0, n_splits = 0;
    struct job job = {compute,
                      attention,
                      segments,
                      n_segments,
                      segments[0].kv,
                      .group = attention->n_heads / n_heads,
                      .bundles_store = attention->keys != NULL};
    for (const struct infer_kv_segment *s = segments; s < segments + n_segments; s++) {
        if (attention->keys && !infer_kv_reserve(s->kv, s->position, s->position + s->n_tokens))
            infer_compute_fail_memory(compute);
        n_tokens += s->n_tokens;
    }
    job.bundles =
        infer_scratch(compute, 0, INFER_SCRATCH_PLAN, n_tokens * n_heads * sizeof *job.bundles);
    if (!job.bundles || infer_compute_is_halted(compute))
        return;
    for (size_t i = 0, token = 0; i < n_segments; token += segments[i++].n_tokens)
        add_bundles(&job, &segments[i], token, &n_splits);
    run_bundles(&job, n_splits);
}
