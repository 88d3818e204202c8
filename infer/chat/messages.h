/* From the members of OpenAI's chat request to what the model's template expects. */
#ifndef INFER_CHAT_MESSAGES_H
#define INFER_CHAT_MESSAGES_H

#include "gguf/snapshot.h"
#include "infer/chat/turn.h"

/* Check messages, tools, tool_choice, parallel_tool_calls, reasoning_effort and
 * chat_template_kwargs, and make a transcript of them. Null counts as absent. `request` is not
 * changed. The caller decrefs the transcript and use->tools. */
int infer_messages_read(const json_t *request, const struct gguf_snapshot *snapshot,
                        json_t **transcript, struct infer_tool_use *use, struct gguf_error *err);

#endif
