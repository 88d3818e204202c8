/* Following a job to its end, and keeping its text harmless to a terminal. */
#include "fs/commands/answer.h"

#include <poll.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "gguf/text/lines.h"

static void put_for_terminal(struct gguf_buf *out, struct gguf_str text)
{
    static const char kept[] = {'\n', '\t', '\\'};
    for (size_t at = 0, start = 0; at <= text.n_bytes; at++) {
        if (at < text.n_bytes && !memchr(kept, text.bytes[at], sizeof kept))
            continue;
        gguf_buf_put_escaped_value(out, (struct gguf_str){text.bytes + start, at - start});
        gguf_buf_append(out, text.bytes + at, at < text.n_bytes);
        start = at + 1;
    }
}

int fs_show_text(struct gguf_str text, struct gguf_error *err)
{
    struct gguf_buf escaped = {0};
    if (isatty(STDOUT_FILENO)) {
        put_for_terminal(&escaped, text);
        text = gguf_buf_str(&escaped);
    }
    int rc = gguf_buf_check(&escaped, err);
    if (rc == 0 && (fwrite(text.bytes, 1, text.n_bytes, stdout) < text.n_bytes || fflush(stdout)))
        rc = gguf_fail_errno(err, "cannot write the answer");
    gguf_buf_free(&escaped);
    return rc;
}

static void ignore_failure(void *context, const char *conversation, const char *message)
{
    (void)context, (void)conversation, (void)message;
}

int fs_new_conversation(struct fs_subject *subject, struct infer_conversation **out,
                        struct gguf_error *err)
{
    return infer_conversation_new(subject->engine, "", subject->options, ignore_failure, NULL, out,
                                  err);
}

static int follow(struct fs_tree *tree, struct infer_job *job, const atomic_bool *is_interrupted,
                  struct gguf_error *err)
{
    char bytes[4096];
    for (uint64_t offset = 0;;) {
        if (is_interrupted && *is_interrupted)
            infer_job_cancel(job);
        ssize_t n_read = infer_job_read(job, offset, bytes, sizeof bytes, err);
        if (n_read == -EAGAIN) {
            eventfd_t n_wakes;
            poll(&(struct pollfd){.fd = tree->wake_fd, .events = POLLIN}, 1, -1);
            eventfd_read(tree->wake_fd, &n_wakes);
            continue;
        }
        if (tree->remote && !atomic_exchange(&tree->hides_fetching, true))
            fs_clear_progress();
        if (n_read <= 0)
            return (int)n_read;
        /* A full buffer may end within a character. */
        size_t n_bytes = gguf_valid_utf8_bytes((struct gguf_str){bytes, n_read});
        int rc = fs_show_text((struct gguf_str){bytes, n_bytes}, err);
        if (rc < 0)
            return rc;
        offset += n_bytes;
    }
}

static int find_ending(struct infer_conversation *conversation, struct gguf_error *err)
{
    struct gguf_buf text = {0};
    int rc = infer_conversation_put_stats(conversation, &text, err);
    json_t *stats = rc == 0 ? json_loadb(text.bytes, text.n_bytes, 0, NULL) : NULL;
    const char *reason = json_string_value(json_object_get(stats, "stop_reason"));
    if (!reason)
        rc = gguf_fail_memory(err);
    else if (strcmp(reason, "max_tokens") == 0)
        rc = FS_AT_MAX_TOKENS;
    else if (strcmp(reason, "context") == 0)
        rc = FS_AT_FULL_CONTEXT;
    json_decref(stats);
    gguf_buf_free(&text);
    return rc;
}

int fs_show_answer(struct fs_subject *subject, struct infer_conversation *conversation,
                   enum infer_message_kind kind, struct gguf_str message,
                   const atomic_bool *is_interrupted, struct gguf_error *err)
{
    int rc = infer_conversation_send(conversation, kind, message, subject->snapshot, err);
    if (rc < 0)
        return rc;
    struct infer_job *job = infer_conversation_latest(conversation);
    rc = follow(subject->tree, job, is_interrupted, err);
    infer_job_unref(job);
    return rc < 0 ? rc : find_ending(conversation, err);
}
