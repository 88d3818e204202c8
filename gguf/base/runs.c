/* A sorted array that keeps its free room where it was last changed, as an editor's buffer does. */
#include "gguf/base/runs.h"

#include <stdlib.h>

static struct gguf_run *item_at(const struct gguf_runs *runs, size_t index)
{
    return &runs->items[index < runs->n_before ? index : index + runs->capacity - runs->count];
}

struct gguf_run gguf_runs_item(const struct gguf_runs *runs, size_t index)
{
    return *item_at(runs, index);
}

static uint64_t end_of(struct gguf_run run)
{
    return run.offset + run.n_bytes;
}

static struct gguf_run rest_of(struct gguf_run run, uint64_t offset)
{
    return (struct gguf_run){offset, end_of(run) - offset, run.position + offset - run.offset};
}

/* How many runs end at `offset` or before. */
static size_t count_before(const struct gguf_runs *runs, uint64_t offset)
{
    size_t low = 0, high = runs->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (end_of(*item_at(runs, middle)) <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct gguf_run gguf_runs_at(const struct gguf_runs *runs, uint64_t offset, uint64_t end)
{
    size_t index = count_before(runs, offset);
    struct gguf_run run =
        index < runs->count ? *item_at(runs, index) : (struct gguf_run){.offset = end};
    run = run.offset > offset ? (struct gguf_run){offset, run.offset - offset, GGUF_GAP}
                              : rest_of(run, offset);
    run.n_bytes = GGUF_MIN(run.n_bytes, end - offset);
    return run;
}

static void move_room(struct gguf_runs *runs, size_t n_before)
{
    size_t n_free = runs->capacity - runs->count;
    for (; runs->n_before < n_before; runs->n_before++)
        runs->items[runs->n_before] = runs->items[runs->n_before + n_free];
    for (; runs->n_before > n_before; runs->n_before--)
        runs->items[runs->n_before - 1 + n_free] = runs->items[runs->n_before - 1];
}

/* Into the room, or onto the run before it if it goes on from that. */
static void insert(struct gguf_runs *runs, struct gguf_run run)
{
    struct gguf_run *last = &runs->items[GGUF_MAX(runs->n_before, 1) - 1];
    if (runs->n_before > 0 && end_of(*last) == run.offset &&
        last->position + last->n_bytes == run.position) {
        last->n_bytes += run.n_bytes;
    } else {
        runs->items[runs->n_before++] = run;
        runs->count++;
    }
}

int gguf_runs_put(struct gguf_runs *runs, struct gguf_run run, struct gguf_error *err)
{
    if (run.n_bytes == 0)
        return 0;
    /* It may split one run in two. */
    if (runs->count + 2 > runs->capacity) {
        move_room(runs, runs->count);
        struct gguf_run *items = reallocarray(runs->items, 2 * runs->count + 2, sizeof *items);
        if (!items)
            return gguf_fail_memory(err);
        runs->items = items;
        runs->capacity = 2 * runs->count + 2;
    }
    move_room(runs, count_before(runs, run.offset));
    struct gguf_run first = run, last = run;
    for (; runs->n_before < runs->count && item_at(runs, runs->n_before)->offset <= end_of(run);
         runs->count--) {
        last = *item_at(runs, runs->n_before);
        first = last.offset < first.offset ? last : first;
    }
    if (first.offset < run.offset)
        insert(runs, (struct gguf_run){first.offset, run.offset - first.offset, first.position});
    if (run.position != GGUF_GAP)
        insert(runs, run);
    if (end_of(last) > end_of(run))
        insert(runs, rest_of(last, end_of(run)));
    return 0;
}

void gguf_runs_free(struct gguf_runs *runs)
{
    free(runs->items);
    *runs = (struct gguf_runs){0};
}
