/* Taking an answer apart. */
#include "infer/chat/reply.h"

#include <stdlib.h>

struct infer_reply {
    infer_reply_fn *found;
    void *context;
};

struct infer_reply *infer_reply_new(const struct infer_turn *turn, const struct infer_tool_use *use,
                                    infer_reply_fn *found, void *context)
{
    (void)turn;
    (void)use;
    struct infer_reply *reply = malloc(sizeof *reply);
    if (reply)
        *reply = (struct infer_reply){found, context};
    return reply;
}

void infer_reply_free(struct infer_reply *reply)
{
    free(reply);
}

int infer_reply_feed(struct infer_reply *reply, struct gguf_str text, bool is_last,
                     struct gguf_error *err)
{
    (void)is_last;
    (void)err;
    if (text.n_bytes > 0)
        reply->found(reply->context, INFER_CONTENT, text);
    return 0;
}
