/* Taking an answer apart as it grows. The parts are the same however the text is cut up. */
#ifndef INFER_CHAT_REPLY_H
#define INFER_CHAT_REPLY_H

#include "infer/chat/turn.h"

enum infer_reply_part {
    INFER_CONTENT,
    INFER_REASONING,
    INFER_CALL_NAME,      /* comes whole, and begins a call */
    INFER_CALL_ARGUMENTS, /* more of the latest call's JSON object */
};

/* The text is whole characters, at least one, and is never taken back. */
typedef void infer_reply_fn(void *context, enum infer_reply_part part, struct gguf_str text);

struct infer_reply;

/* Copies `turn` and `use`, and holds a reference to the tools. NULL if out of memory. */
struct infer_reply *infer_reply_new(const struct infer_turn *turn, const struct infer_tool_use *use,
                                    infer_reply_fn *found, void *context);
void infer_reply_free(struct infer_reply *reply);

/* `text` is whole characters, and may be empty. After the last, nothing is held back. */
int infer_reply_feed(struct infer_reply *reply, struct gguf_str text, bool is_last,
                     struct gguf_error *err);

#endif
