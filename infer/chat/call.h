/* One call of a tool, from the text that a model wrote to a name and JSON. */
#ifndef INFER_CHAT_CALL_H
#define INFER_CHAT_CALL_H

#include <jansson.h>

#include "infer/chat/dialect.h"

/* Of the name, which may be that long. */
#define INFER_MAX_TOOL_NAME_BYTES 128
/* How many bytes at the start could be a tool's name. */
size_t infer_tool_name_bytes(struct gguf_str text);

/* If this is a sound call of one of the `tools`, append its arguments as a JSON object and return
 * the tool's name, which is theirs. Otherwise the name is empty, and `arguments` may hold anything.
 * The head is without the call's opening; `is_marked` says whether there was one. */
struct gguf_str infer_call_read(const struct infer_dialect *dialect, const json_t *tools,
                                bool is_marked, struct gguf_str head, struct gguf_str body,
                                struct gguf_buf *arguments);

#endif
