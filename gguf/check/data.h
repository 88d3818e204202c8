/* Diagnosis of the weights: NaN and infinity, runs of zeros, absurd values and the wrong byte
 * order. docs/problems.md has the rules. */
#ifndef GGUF_CHECK_DATA_H
#define GGUF_CHECK_DATA_H

#include "gguf/check/findings.h"
#include "gguf/check/sweep.h"

/* Read all tensors that are not cut, and add what is wrong with them. */
int gguf_check_data(const struct gguf_snapshot *snapshot, struct gguf_findings *findings,
                    struct gguf_watcher watcher, struct gguf_error *err);

/* Read only as far as the first damage, and write its finding without the severity. Failing that,
 * write a warning of huge values, or else nothing. */
int gguf_find_damage(const struct gguf_snapshot *snapshot, struct gguf_error *finding,
                     struct gguf_watcher watcher, struct gguf_error *err);

/* Fail with -EDOM if a local file of the model turns to zeros in the middle of a row, as a download
 * does that was preallocated. It only takes samples, and of a healthy file hardly any. */
int gguf_refuse_unfinished(const struct gguf_snapshot *snapshot, struct gguf_error *err);

#endif
