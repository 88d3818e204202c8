/* Diagnosis: what would make llama.cpp refuse a model or run it wrongly. docs/problems.md lists
 * the findings. */
#ifndef GGUF_CHECK_CHECK_H
#define GGUF_CHECK_CHECK_H

#include "gguf/check/findings.h"
#include "gguf/snapshot.h"

/* All of these are GGUF files, and all but the first are healthy without a language model's keys
 * and tensors. */
enum gguf_role {
    GGUF_LANGUAGE_MODEL,
    GGUF_DRAFT_HEAD, /* only the layers of a model that predict further tokens */
    GGUF_ADAPTER,
    GGUF_PROJECTOR,
    GGUF_IMPORTANCE_MATRIX,
    GGUF_OTHER_ROLE, /* such as a diffusion model */
};

enum gguf_role gguf_role_of(const struct gguf_snapshot *snapshot);
/* Fail with -ENOTSUP, saying what it is and how to use it, if the file only serves a model. */
int gguf_check_stands_alone(const struct gguf_snapshot *snapshot, struct gguf_error *err);

/* Add what the headers show. Reads no tensor data, and fails only for lack of memory. */
int gguf_check(const struct gguf_snapshot *snapshot, struct gguf_findings *findings,
               struct gguf_error *err);

#endif
