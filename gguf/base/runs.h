/* Which ranges of a file lie elsewhere: runs in ascending order that do not overlap, and gaps
 * between them. */
#ifndef GGUF_BASE_RUNS_H
#define GGUF_BASE_RUNS_H

#include "gguf/base/error.h"

#define GGUF_GAP UINT64_MAX

/* The bytes from `offset` on are found from `position` on, unless that is GGUF_GAP. */
struct gguf_run {
    uint64_t offset, n_bytes, position;
};

/* Start from {0}. */
struct gguf_runs {
    struct gguf_run *items;
    size_t count, capacity;
    size_t n_before; /* the free items lie after this many, where the last change was */
};

/* Put a run or a gap in place of what the range had. Changes in ascending order take constant time.
 * A failure changes nothing. */
int gguf_runs_put(struct gguf_runs *runs, struct gguf_run run, struct gguf_error *err);
/* The part of a run or of a gap that starts at `offset`, and ends at `end` or before. */
struct gguf_run gguf_runs_at(const struct gguf_runs *runs, uint64_t offset, uint64_t end);
struct gguf_run gguf_runs_item(const struct gguf_runs *runs, size_t index);
/* Leaves it empty and usable. */
void gguf_runs_free(struct gguf_runs *runs);

#endif
