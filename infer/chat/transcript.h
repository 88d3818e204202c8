/* A conversation as the variables of a chat template: {"messages": [...], ...}.
 * A transcript is never changed once made, so threads share it by reference. */
#ifndef INFER_CHAT_TRANSCRIPT_H
#define INFER_CHAT_TRANSCRIPT_H

#include <jansson.h>

#include "gguf/base/error.h"

#define INFER_EXAMPLE_JSON "{\"messages\": [{\"role\": \"user\", \"content\": \"Hello\"}]}"

/* Any object or list, within the limits on a conversation. Messages call it "the WHAT". */
int infer_load_json(const char *what, struct gguf_str json, json_t **out, struct gguf_error *err);
/* Takes such an object or a bare list of messages, whatever the messages hold. */
int infer_transcript_parse(struct gguf_str json, json_t **out, struct gguf_error *err);
/* The same for a conversation that is to go on: each message needs a role, the usual roles are
 * known in any letter case, and blank text has no messages. */
int infer_transcript_parse_turns(struct gguf_str json, json_t **out, struct gguf_error *err);
/* The transcript of one message from the user, as a writer sent it: it loses a byte-order mark and
 * one final line end. No bytes at all are refused. */
int infer_transcript_of_message(struct gguf_str sent, json_t **out, struct gguf_error *err);
/* Refuse a draft of a conversation which no further text would mend, in time linear in the final
 * length. */
int infer_transcript_check(struct gguf_str draft, size_t n_checked, struct gguf_error *err);

/* The most memory that the values of this text take once parsed, beside the bytes of strings. */
uint64_t infer_json_tree_bytes(struct gguf_str json);
/* Roughly the memory of all that it holds. For one plain message, just the length of its text. */
size_t infer_transcript_text_bytes(const json_t *transcript);

bool infer_message_has_role(const json_t *message, const char *role);
/* The usual role that this is, in any letter case and between blanks; or NULL. */
const char *infer_usual_role(struct gguf_str name);

/* These give a new transcript, or NULL if out of memory. A NULL transcript has no messages, and
 * text is valid UTF-8. */

/* The variables of the earlier one, and the messages of both. */
json_t *infer_transcript_join(const json_t *earlier, const json_t *later);
/* gpt-oss answers in channels, and its template refuses to see them in a message: they become
 * "thinking" and "content". Any other answer is the content as it is. */
json_t *infer_transcript_append_answer(const json_t *transcript, struct gguf_str answer);
/* Put a system message first, unless `content` is empty or there is one. */
json_t *infer_transcript_with_system(const json_t *transcript, struct gguf_str content);

/* Append it as indented JSON. */
int infer_transcript_put(const json_t *transcript, struct gguf_buf *out, struct gguf_error *err);

/* Append any JSON value, indented, and a newline. NULL means that memory ran out. */
int infer_put_json(const json_t *value, size_t flags, struct gguf_buf *out, struct gguf_error *err);

#endif
