/* Diagnosis: what would make llama.cpp refuse a model or run it wrongly. docs/problems.md lists
 * the findings. */
#ifndef GGUF_CHECK_CHECK_H
#define GGUF_CHECK_CHECK_H

#include "gguf/check/findings.h"
#include "gguf/snapshot.h"

/* Add what the headers show, whatever the architecture. Reads no tensor data, and fails only for
 * lack of memory. */
int gguf_check(const struct gguf_snapshot *snapshot, struct gguf_findings *findings,
               struct gguf_error *err);

#endif
