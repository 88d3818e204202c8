/* Diagnosing a chat template by trial: short conversations are rendered and tokenized. */
#ifndef INFER_CHAT_TRIAL_H
#define INFER_CHAT_TRIAL_H

#include "gguf/check/findings.h"
#include "gguf/snapshot.h"

/* Report what is wrong with the templates, and between the usual one and the vocabulary. */
void infer_try_templates(const struct gguf_snapshot *snapshot, struct gguf_findings *findings);

#endif
