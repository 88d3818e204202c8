/* From messages to the tokens of a prompt, through the model's own chat template. */
#ifndef INFER_CHAT_PROMPT_H
#define INFER_CHAT_PROMPT_H

#include <jansson.h>

#include "gguf/check/findings.h"
#include "infer/options.h"
#include "infer/token/vocab.h"

#define INFER_KEY_TEMPLATE "tokenizer.chat_template"

/* Fill `tokens`, which is empty, with what precedes the next answer: at least one token. */
int infer_prompt_build(const struct gguf_snapshot *snapshot, const struct infer_vocab *vocab,
                       const struct infer_settings *settings, const json_t *transcript,
                       struct infer_tokens *tokens, struct gguf_error *err);

/* Report a template that is only a name, or that drops the user's message. */
void infer_prompt_check(const struct gguf_snapshot *snapshot, struct gguf_findings *findings);

#endif
