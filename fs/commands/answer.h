/* Showing a conversation's answers as they grow, for run and chat. */
#ifndef FS_COMMANDS_ANSWER_H
#define FS_COMMANDS_ANSWER_H

#include "fs/commands/subject.h"

enum fs_ending {
    FS_FINISHED,
    FS_AT_MAX_TOKENS,
    FS_AT_FULL_CONTEXT,
};

/* A conversation that reports no failure by itself. */
int fs_new_conversation(struct fs_subject *subject, struct infer_conversation **out,
                        struct gguf_error *err);

/* Send the message, and write its answer to standard output. Returns an fs_ending or a negative
 * errno. The answer ends early once *is_interrupted, which may be NULL, is set and the tree is
 * woken. */
int fs_show_answer(struct fs_subject *subject, struct infer_conversation *conversation,
                   enum infer_message_kind kind, struct gguf_str message,
                   const atomic_bool *is_interrupted, struct gguf_error *err);

/* Write and flush a model's text. A terminal gets control characters other than newline and tab
 * escaped, so that it obeys none. */
int fs_show_text(struct gguf_str text, struct gguf_error *err);

#endif
