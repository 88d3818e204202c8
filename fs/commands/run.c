/* ggufs run: one answer on standard output, as it is generated. */
#include <ctype.h>
#include <stdio.h>
#include <unistd.h>

#include "fs/commands/answer.h"
#include "gguf/text/lines.h"

static bool reads_input(const struct fs_call *call)
{
    return call->n_arguments != 1;
}

/* The input starts a line of its own, unless the prompt ends in white space. */
static int put_before_input(const char *prompt, struct gguf_buf *message, struct gguf_error *err)
{
    struct gguf_str input = gguf_buf_str(message);
    int rc = gguf_lines_start(&input, err);
    if (rc < 0)
        return gguf_fail(err, rc, "standard input: %s", err->message);
    struct gguf_buf joined = {0};
    gguf_buf_puts(&joined, prompt);
    if (input.n_bytes == 0)
        gguf_buf_puts(&joined, "\r\n");
    else if (!isspace((unsigned char)prompt[strlen(prompt) - 1]))
        gguf_buf_putc(&joined, '\n');
    gguf_buf_put(&joined, input);
    GGUF_SWAP(*message, joined);
    gguf_buf_free(&joined);
    return gguf_buf_check(message, err);
}

static int read_message(const struct fs_call *call, struct gguf_buf *message,
                        struct gguf_error *err)
{
    if (!reads_input(call)) {
        /* A message loses one line end, and an argument is meant exactly. */
        if (call->arguments[0][0])
            gguf_buf_printf(message, "%s\r\n", call->arguments[0]);
        return gguf_buf_check(message, err);
    }
    if (isatty(STDIN_FILENO))
        fputs("ggufs: waiting for your message; end it with Ctrl-D on a line of its own\n", stderr);
    int rc = fs_read_input(NULL, INFER_MAX_MESSAGE_BYTES, message, err);
    if (rc == 0 && call->n_arguments == 2 && call->arguments[0][0])
        rc = put_before_input(call->arguments[0], message, err);
    return rc;
}

static int answer(struct fs_subject *subject, struct gguf_error *err)
{
    struct infer_conversation *conversation = NULL;
    int rc = read_message(subject->call, &subject->input, err);
    if (rc == 0)
        rc = fs_new_conversation(subject, &conversation, err);
    if (rc == 0)
        rc = fs_show_answer(subject, conversation, INFER_PROMPT, gguf_buf_str(&subject->input),
                            NULL, err);
    if (rc == FS_AT_FULL_CONTEXT)
        fputs("ggufs: the answer ends because the context is full\n", stderr);
    if (rc == FS_AT_MAX_TOKENS && isatty(STDERR_FILENO))
        fputs("ggufs: the answer was cut off by max_tokens; -o max_tokens=-1 lifts the limit\n",
              stderr);
    infer_conversation_unref(conversation);
    return GGUF_MIN(rc, 0);
}

static int run(const struct fs_call *call, struct gguf_error *err)
{
    if (call->n_arguments == 2 && strcmp(call->arguments[1], "-") != 0)
        return gguf_fail(err, FS_EXIT_USAGE,
                         "expected ggufs run MODEL [PROMPT [-]]; put a PROMPT of several words in "
                         "quotes");
    if (call->n_arguments == 1 && strcmp(call->arguments[0], "-") == 0)
        fputs("ggufs: taking - as the prompt; leave it out to send standard input\n", stderr);
    return fs_with_subject(call, answer, err);
}

const struct fs_command fs_run_command = {
    .name = "run",
    .arguments = "MODEL [PROMPT [-]]",
    .summary = "print the model's answer to PROMPT, to standard input, or with - to both",
    .max_arguments = 2,
    .run = run,
};
