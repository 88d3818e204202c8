/* ggufs tokenize: text in, token ids out, or the other way. */
#include <unistd.h>

#include "fs/commands/answer.h"

enum {
    PIECES,
    DECODE
};

static int tokenize(struct fs_subject *subject, struct gguf_error *err)
{
    const char *const *flags = subject->call->flags;
    enum infer_token_form from = flags[DECODE] ? INFER_AS_IDS : INFER_AS_TEXT;
    enum infer_token_form to = flags[PIECES]   ? INFER_AS_PIECES
                               : flags[DECODE] ? INFER_AS_TEXT
                                               : INFER_AS_IDS;
    struct gguf_buf out = {0};
    int rc = fs_read_input(NULL, INFER_MAX_CORPUS_BYTES, &subject->input, err);
    if (rc == 0)
        rc =
            infer_put_tokens(subject->snapshot, gguf_buf_str(&subject->input), from, to, &out, err);
    if (rc == 0 && isatty(STDOUT_FILENO) && !gguf_str_ends(gguf_buf_str(&out), "\n"))
        gguf_buf_putc(&out, '\n');
    if (rc == 0)
        rc = fs_show_text(gguf_buf_str(&out), err);
    gguf_buf_free(&out);
    return rc;
}

static int run(const struct fs_call *call, struct gguf_error *err)
{
    return fs_with_subject(call, tokenize, err);
}

const struct fs_command fs_tokenize_command = {
    .name = "tokenize",
    .arguments = "MODEL",
    .summary = "print the token ids of standard input",
    .flags =
        {
            [PIECES] = {"pieces", NULL, "print a line for each token: its id, a tab and its text"},
            [DECODE] = {"decode", NULL, "read ids, and print their text"},
        },
    .run = run,
};
