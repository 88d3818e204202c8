/* Finds damage in tensors at the speed of reading them. The blocks' scales vouch for nearly every
 * portion, and only the others are decoded. Runs of zeros are found by sampling. */
#include "gguf/check/data.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "gguf/check/exam.h"
#include "gguf/check/healthy.h"

/* A value of so many times its tensor's limit is beyond doubt. */
#define CERTAIN_EXCESS 32

enum fault {
    SWAPPED,
    NOT_FINITE,
    HUGE_VALUES,
    ZEROS,
    N_FAULTS,
};

/* Values of one kind. */
struct strays {
    uint64_t count;
    uint64_t first; /* its index in the tensor */
};

struct hole {
    enum gguf_verdict verdict;
    uint64_t start, end;
};

/* What was seen in a portion, or in a tensor so far. */
struct sight {
    float limit, largest; /* of the huge values */
    uint64_t next_index;
    struct strays not_finite, huge;
    bool is_swapped;
    bool has_values;                     /* other than 0 */
    uint64_t leading_zeros, final_zeros; /* in bytes */
    struct hole hole;                    /* the worst between those */
};

/* One fault with one verdict, in any number of tensors. The details are of the first. */
struct account {
    struct gguf_tally tensors;
    size_t last;
    struct sight sight;
};

struct scan {
    const struct gguf_snapshot *snapshot;
    bool stops_at_damage;
    struct sight sight; /* of the tensor that is being merged */
    /* Tensors with holes that follow one another are one fault, as bad as the worst of them. */
    struct account stretch;
    enum gguf_verdict stretch_verdict;
    struct account accounts[GGUF_DAMAGED + 1][N_FAULTS];
};

/* ---- Looking at a portion ---- */

static void add_strays(struct strays *strays, struct strays more)
{
    if (strays->count == 0)
        strays->first = more.first;
    strays->count += more.count;
}

static void count_strays(void *context, const float *values, size_t n_values)
{
    struct sight *sight = context;
    for (size_t i = gguf_find_beyond(values, n_values, sight->limit); i < n_values; i++) {
        if (fabsf(values[i]) <= sight->limit)
            continue;
        add_strays(isfinite(values[i]) ? &sight->huge : &sight->not_finite,
                   (struct strays){1, sight->next_index + i});
        if (isfinite(values[i]))
            sight->largest = fmaxf(sight->largest, fabsf(values[i]));
    }
    sight->next_index += n_values;
}

/* Leaves the blocks in any order. */
static void look_at_values(struct gguf_portion portion, uint8_t *blocks, struct sight *sight)
{
    const struct gguf_tensor *tensor = portion.tensor;
    const struct gguf_type *type = tensor->type;
    size_t n_blocks = portion.n_bytes / type->block_bytes, n_values = n_blocks * type->block_elems;
    if (tensor->order != GGUF_HOST_ORDER)
        gguf_type_swap(type, blocks, n_blocks);
    float bound = gguf_type_bound(tensor->info.type_id, blocks, n_blocks);
    sight->has_values = bound != 0;
    if (bound != 0 && bound <= GGUF_LEAST_LIMIT)
        return;
    sight->limit = gguf_healthy_limit(tensor);
    sight->next_index = portion.offset / type->block_bytes * type->block_elems;
    if (!(bound <= sight->limit))
        gguf_visit_values(type, blocks, n_blocks, count_strays, sight);
    /* Swapping makes exponents random, so a good part of the values are huge, but not all. Floats
     * that were widened from BF16 have no bits there, and vanish. */
    uint64_t n_huge = sight->huge.count;
    bool is_scrambled = n_huge > n_values / 16 && n_huge < n_values / 8 * 7;
    if (!is_scrambled && !(bound == 0 && type->block_elems == 1))
        return;
    gguf_type_swap(type, blocks, n_blocks);
    bound = gguf_type_bound(tensor->info.type_id, blocks, n_blocks);
    sight->is_swapped = bound >= 1e-4f && bound <= GGUF_MIN(sight->limit, 0x1p20f);
}

/* The position of the first byte from `at` on that is not zero, or `end`. */
static size_t skip_zeros(const uint8_t *bytes, size_t at, size_t end)
{
    while (at + 8 <= end && gguf_load_uint(bytes + at, 8, GGUF_HOST_ORDER) == 0)
        at += 8;
    while (at < end && bytes[at] == 0)
        at++;
    return at;
}

/* Where the zeros start that end at `at`. */
static size_t skip_zeros_back(const uint8_t *bytes, size_t at)
{
    while (at > 0 && bytes[at - 1] == 0)
        at--;
    return at;
}

static void keep_worse(struct hole *hole, struct hole other)
{
    if (other.verdict > hole->verdict)
        *hole = other;
}

static void judge(const struct scan *scan, const struct gguf_tensor *tensor, uint64_t start,
                  uint64_t end, struct sight *sight)
{
    enum gguf_verdict verdict = gguf_judge_zeros(scan->snapshot, tensor, start, end);
    keep_worse(&sight->hole, (struct hole){verdict, start, end});
}

static void look_at_zeros(const struct scan *scan, struct gguf_portion portion,
                          const uint8_t *bytes, struct sight *sight)
{
    size_t at = skip_zeros(bytes, 0, portion.n_bytes);
    size_t end = at == portion.n_bytes ? 0 : skip_zeros_back(bytes, portion.n_bytes);
    sight->leading_zeros = at;
    sight->final_zeros = portion.n_bytes - end;
    sight->has_values = end > 0;
    for (; at + 8 <= end; at += GGUF_MIN_HOLE_BYTES - 8) {
        if (gguf_load_uint(bytes + at, 8, GGUF_HOST_ORDER) != 0)
            continue;
        size_t start = skip_zeros_back(bytes, at);
        at = skip_zeros(bytes, at, end);
        judge(scan, portion.tensor, portion.offset + start, portion.offset + at, sight);
    }
}

static int look(const void *context, struct gguf_portion portion, void *result,
                struct gguf_error *err)
{
    struct sight *sight = result;
    *sight = (struct sight){0};
    uint8_t *bytes = malloc(portion.n_bytes);
    if (!bytes)
        return gguf_fail_memory(err);
    int rc = gguf_tensor_read(portion.tensor, portion.offset, bytes, portion.n_bytes, err);
    if (rc >= 0)
        look_at_zeros(context, portion, bytes, sight);
    if (rc >= 0 && sight->has_values && portion.tensor->type)
        look_at_values(portion, bytes, sight);
    free(bytes);
    return rc;
}

/* ---- Merging, tensor by tensor ---- */

static void add_account(struct account *account, const struct account *more)
{
    size_t n_found = account->tensors.n_found + more->tensors.n_found;
    if (account->tensors.n_found == 0)
        *account = *more;
    account->tensors.n_found = n_found;
    account->last = more->last;
}

static void end_stretch(struct scan *scan)
{
    if (scan->stretch.tensors.n_found > 0)
        add_account(&scan->accounts[scan->stretch_verdict][ZEROS], &scan->stretch);
    scan->stretch = (struct account){0};
    scan->stretch_verdict = GGUF_SOUND;
}

/* Returns whether it is damaged. */
static bool end_tensor(struct scan *scan, const struct gguf_tensor *tensor)
{
    struct sight *sight = &scan->sight;
    /* A quantiser writes zeros as blocks whose scale is 0 and whose other bytes need not be. */
    if (!sight->has_values && !sight->is_swapped) {
        sight->hole = (struct hole){0};
        sight->leading_zeros = sight->final_zeros = tensor->n_bytes;
    }
    judge(scan, tensor, tensor->n_bytes - sight->final_zeros, tensor->n_bytes, sight);
    size_t position = (size_t)(tensor - scan->snapshot->tensors);
    struct account own = {{1, position}, position, *sight};

    if (sight->leading_zeros == 0)
        end_stretch(scan);
    if (sight->hole.verdict != GGUF_SOUND)
        add_account(&scan->stretch, &own);
    scan->stretch_verdict = GGUF_MAX(scan->stretch_verdict, sight->hole.verdict);
    if (sight->final_zeros == 0)
        end_stretch(scan);

    enum gguf_verdict verdict = GGUF_DAMAGED;
    enum fault fault = sight->is_swapped ? SWAPPED : NOT_FINITE;
    if (!sight->is_swapped && sight->not_finite.count == 0) {
        fault = HUGE_VALUES;
        if (sight->largest <= CERTAIN_EXCESS * sight->limit ||
            gguf_role_of(scan->snapshot) != GGUF_LANGUAGE_MODEL)
            verdict = sight->huge.count > 0 ? GGUF_DOUBTFUL : GGUF_SOUND;
    }
    add_account(&scan->accounts[verdict][fault], &own);
    return verdict == GGUF_DAMAGED || sight->hole.verdict == GGUF_DAMAGED;
}

static bool merge(void *context, struct gguf_portion portion, const void *result)
{
    struct scan *scan = context;
    struct sight *sight = &scan->sight;
    const struct sight *more = result;
    if (portion.offset == 0)
        *sight = (struct sight){.leading_zeros = more->leading_zeros};
    add_strays(&sight->not_finite, more->not_finite);
    add_strays(&sight->huge, more->huge);
    sight->limit = fmaxf(sight->limit, more->limit);
    sight->largest = fmaxf(sight->largest, more->largest);
    sight->is_swapped |= more->is_swapped;
    sight->has_values |= more->has_values;
    if (more->leading_zeros == portion.n_bytes) {
        sight->final_zeros += portion.n_bytes;
    } else {
        judge(scan, portion.tensor, portion.offset - sight->final_zeros,
              portion.offset + more->leading_zeros, sight);
        keep_worse(&sight->hole, more->hole);
        sight->final_zeros = more->final_zeros;
    }
    bool is_last = portion.offset + portion.n_bytes == portion.tensor->n_bytes;
    return !(is_last && end_tensor(scan, portion.tensor) && scan->stops_at_damage);
}

/* ---- Findings ---- */

#define REPLACE "download or convert the model again, or undo the edit that did it"

static const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

/* What the first tensor has. */
static void describe(enum fault fault, const struct gguf_tensor *tensor, const struct sight *sight,
                     struct gguf_error *text)
{
    const struct hole *hole = &sight->hole;
    if (fault == SWAPPED)
        gguf_error_set(text, "is not in the byte order of the header");
    else if (fault == NOT_FINITE)
        gguf_error_set(text, "has NaN or infinity in %" PRIu64 " value%s, from element %" PRIu64,
                       sight->not_finite.count, plural(sight->not_finite.count),
                       sight->not_finite.first);
    else if (fault == HUGE_VALUES)
        gguf_error_set(text, "has %" PRIu64 " absurd value%s of up to %.3g, from element %" PRIu64,
                       sight->huge.count, plural(sight->huge.count), sight->largest,
                       sight->huge.first);
    else if (hole->end - hole->start == tensor->n_bytes)
        gguf_error_set(text, "is all zeros");
    else
        gguf_error_set(text, "has %" PRIu64 " bytes of zeros in a row, from its byte %" PRIu64,
                       hole->end - hole->start, hole->start);
}

static const char *const endings[GGUF_DAMAGED + 1][N_FAULTS] = {
    [GGUF_DAMAGED] =
        {
            [SWAPPED] = ", so llama.cpp computes with garbage; convert the model again, or take "
                        "export/big-endian.gguf or little-endian.gguf of the original",
            [NOT_FINITE] = "; " REPLACE,
            [HUGE_VALUES] = ", as a damaged scale or exponent gives; " REPLACE,
            [ZEROS] = ", as an unfinished download or copy leaves it; " REPLACE,
        },
    [GGUF_DOUBTFUL] =
        {
            [HUGE_VALUES] =
                ", far more than trained weights have; if the model answers badly, " REPLACE,
            [ZEROS] = "; unless it was pruned, padded or switched off on purpose, " REPLACE,
        },
};

/* Returns false if there is nothing to say. */
static bool word_finding(const struct scan *scan, enum gguf_verdict verdict, enum fault fault,
                         struct gguf_error *finding)
{
    const struct account *account = &scan->accounts[verdict][fault];
    if (account->tensors.n_found == 0)
        return false;
    const struct gguf_tensor *first = &scan->snapshot->tensors[account->tensors.first];
    struct gguf_error more = {""};
    if (account->tensors.n_found > 1)
        gguf_error_set(&more, " (and %zu more, up to %s)", account->tensors.n_found - 1,
                       gguf_quote(scan->snapshot->tensors[account->last].info.name).text);
    struct gguf_error place = {""};
    if (scan->snapshot->n_shards > 1)
        gguf_error_set(&place, " in %s",
                       gguf_quote(gguf_str_of(gguf_source_name(first->source))).text);
    describe(fault, first, &account->sight, finding);
    gguf_error_set(finding, "tensor %s%s%s %s%s", gguf_quote(first->info.name).text, place.message,
                   more.message, finding->message, endings[verdict][fault]);
    return true;
}

static int run_scan(struct scan *scan, struct gguf_watcher watcher, struct gguf_error *err)
{
    struct gguf_sweep sweep = {sizeof(struct sight), look, merge, scan, watcher};
    int rc = gguf_sweep_run(&sweep, scan->snapshot->tensors, scan->snapshot->n_tensors, err);
    end_stretch(scan);
    return rc;
}

int gguf_check_data(const struct gguf_snapshot *snapshot, struct gguf_findings *findings,
                    struct gguf_watcher watcher, struct gguf_error *err)
{
    struct scan scan = {.snapshot = snapshot};
    struct gguf_error finding, failure;
    int rc = run_scan(&scan, watcher, &failure);
    for (enum fault fault = 0; fault < N_FAULTS; fault++) {
        if (word_finding(&scan, GGUF_DAMAGED, fault, &finding))
            gguf_findings_add(findings, GGUF_ERROR, "%s", finding.message);
        if (word_finding(&scan, GGUF_DOUBTFUL, fault, &finding))
            gguf_findings_add(findings, GGUF_WARNING, "%s", finding.message);
    }
    /* A bad disk, or NaN that an adapter or a conversion meets: a fault of the model, not ours. */
    if (rc == -EIO || rc == -ERANGE)
        gguf_findings_add(findings, GGUF_ERROR, "not all weights can be read: %s", failure.message);
    else if (rc < 0)
        return gguf_fail(err, rc, "%s", failure.message);
    return 0;
}

int gguf_find_damage(const struct gguf_snapshot *snapshot, struct gguf_error *finding,
                     struct gguf_watcher watcher, struct gguf_error *err)
{
    struct scan scan = {.snapshot = snapshot, .stops_at_damage = true};
    int rc = run_scan(&scan, watcher, err);
    finding->message[0] = '\0';
    for (enum fault fault = 0; fault < N_FAULTS; fault++)
        if (word_finding(&scan, GGUF_DAMAGED, fault, finding))
            return 0;
    return word_finding(&scan, GGUF_DOUBTFUL, HUGE_VALUES, finding) ? 0 : rc;
}
