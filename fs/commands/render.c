/* ggufs render: messages in, the chat template's text out. */
#include "fs/commands/subject.h"

static int render(struct fs_subject *subject, struct gguf_error *err)
{
    int rc = fs_read_input(NULL, INFER_MAX_MESSAGE_BYTES, &subject->input, err);
    if (rc < 0)
        return rc;
    return infer_put_rendering(subject->snapshot, subject->options, gguf_buf_str(&subject->input),
                               &subject->output, err);
}

static int run(const struct fs_call *call, struct gguf_error *err)
{
    return fs_with_subject(call, render, err);
}

const struct fs_command fs_render_command = {
    .name = "render",
    .arguments = "MODEL",
    .summary = "put the JSON on standard input, {\"messages\": [...]}, through the chat template",
    .run = run,
};
