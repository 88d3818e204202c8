/* From messages to the tokens of a prompt, through the model's own chat template. */
#ifndef INFER_CHAT_PROMPT_H
#define INFER_CHAT_PROMPT_H

#include <jansson.h>

#include "gguf/check/findings.h"
#include "infer/chat/turn.h"
#include "infer/jinja/template.h"
#include "infer/options.h"
#include "infer/token/vocab.h"

#define INFER_KEY_TEMPLATE "tokenizer.chat_template"
#define INFER_PUT_TEMPLATE "put the model's own Jinja template in metadata/"

/* The key of the template for this transcript, which may be NULL, chosen as transformers does.
 * NULL if there is none. */
const char *infer_prompt_template_key(const struct gguf_snapshot *snapshot,
                                      const json_t *transcript);
/* Empty if the key is NULL. */
struct gguf_str infer_prompt_source(const struct gguf_snapshot *snapshot, const char *key);
/* Render with the template of that key. If `vocab` is given, it supplies a BOS and an EOS that have
 * no key, as llama.cpp does. Fails as parsing and rendering do. */
int infer_prompt_render(const struct gguf_snapshot *snapshot, const char *key,
                        const struct infer_vocab *vocab, const json_t *transcript,
                        bool wants_answer, struct infer_rendering *out, struct gguf_error *err);

/* Fill `tokens`, which is empty, with what precedes the next answer: at least one token. A last
 * message by the assistant is left open, to be continued. */
int infer_prompt_build(const struct gguf_snapshot *snapshot, const struct infer_vocab *vocab,
                       const struct infer_settings *settings, const json_t *transcript,
                       struct infer_tokens *tokens, struct infer_turn *turn,
                       struct gguf_error *err);

/* Report a template that is only a name, or that drops the user's message. Returns whether the
 * message is shown. */
bool infer_prompt_check(const struct gguf_snapshot *snapshot, struct gguf_findings *findings);

#endif
