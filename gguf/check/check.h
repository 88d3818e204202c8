/* Diagnosis: what would make llama.cpp refuse a model or run it wrongly. docs/problems.md lists
 * the findings. */
#ifndef GGUF_CHECK_CHECK_H
#define GGUF_CHECK_CHECK_H

#include "gguf/check/findings.h"
#include "gguf/snapshot.h"

/* Adapters, vision projectors and diffusion models are GGUF files too, and healthy with none of a
 * language model's keys and tensors. */
bool gguf_is_language_model(const struct gguf_snapshot *snapshot);

/* Add what the headers show, whatever the architecture. Reads no tensor data, and fails only for
 * lack of memory. */
int gguf_check(const struct gguf_snapshot *snapshot, struct gguf_findings *findings,
               struct gguf_error *err);

#endif
