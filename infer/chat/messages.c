/* Reading a chat request's messages. */
#include "infer/chat/messages.h"

int infer_messages_read(const json_t *request, const struct gguf_snapshot *snapshot,
                        json_t **transcript, struct infer_tool_use *use, struct gguf_error *err)
{
    (void)snapshot;
    *use = (struct infer_tool_use){0};
    json_t *messages = json_object_get(request, "messages");
    if (json_array_size(messages) == 0)
        return gguf_fail(err, -EBADMSG, "messages must be a list of at least one message");
    *transcript = json_pack("{so}", "messages", json_deep_copy(messages));
    return *transcript ? 0 : gguf_fail_memory(err);
}
