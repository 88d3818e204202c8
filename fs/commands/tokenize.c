/* ggufs tokenize: text in, token ids out. */
#include "fs/commands/subject.h"

static int tokenize(struct fs_subject *subject, struct gguf_error *err)
{
    int rc = fs_read_input(NULL, INFER_MAX_CORPUS_BYTES, &subject->input, err);
    if (rc < 0)
        return rc;
    return infer_put_token_ids(subject->snapshot, gguf_buf_str(&subject->input), &subject->output,
                               err);
}

static int run(const struct fs_call *call, struct gguf_error *err)
{
    return fs_with_subject(call, tokenize, err);
}

const struct fs_command fs_tokenize_command = {
    .name = "tokenize",
    .arguments = "MODEL",
    .summary = "print the token ids of standard input",
    .run = run,
};
