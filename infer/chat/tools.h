/* The tools that a chat request offers, and whether the model's template can use them. */
#ifndef INFER_CHAT_TOOLS_H
#define INFER_CHAT_TOOLS_H

#include "gguf/snapshot.h"
#include "infer/chat/turn.h"

#define INFER_MAX_TOOLS 1024

/* A member of a request, where null counts as absent. */
static inline json_t *infer_member(const json_t *object, const char *name)
{
    json_t *member = json_object_get(object, name);
    return json_is_null(member) ? NULL : member;
}
/* A shallow copy without such members, or NULL if out of memory. */
json_t *infer_copy_members(const json_t *object);

/* Check tools, tool_choice and parallel_tool_calls. *offered is the list with what templates take
 * for granted filled in, or NULL if there is none. The caller decrefs it and use->tools, also after
 * a failure. */
int infer_tools_read(const json_t *request, json_t **offered, struct infer_tool_use *use,
                     struct gguf_error *err);

/* Render a short tool loop with the template of that key, which may be NULL. Fail with -ENOTSUP if
 * that loses the call or its result, or if the model `may_call` and either the tools are not shown
 * or we cannot read the call back. */
int infer_tools_try(const struct gguf_snapshot *snapshot, const char *key, bool may_call,
                    struct gguf_error *err);

#endif
