/* ggufs run: one answer on standard output, as it is generated. */
#include <stdio.h>

#include "fs/commands/subject.h"

static int follow(struct fs_tree *tree, struct infer_job *job, struct gguf_error *err)
{
    char bytes[4096];
    for (uint64_t offset = 0;;) {
        infer_job_wait(job, offset);
        if (tree->remote && !atomic_exchange(&tree->hides_fetching, true))
            fs_clear_progress();
        ssize_t n_bytes = infer_job_read(job, offset, bytes, sizeof bytes, err);
        if (n_bytes <= 0)
            return (int)n_bytes;
        if (fwrite(bytes, (size_t)n_bytes, 1, stdout) != 1 || fflush(stdout) != 0)
            return gguf_fail_errno(err, "cannot write the answer");
        offset += (uint64_t)n_bytes;
    }
}

static int read_message(const struct fs_call *call, struct gguf_buf *message,
                        struct gguf_error *err)
{
    if (call->n_arguments == 0)
        return fs_read_input(NULL, INFER_MAX_MESSAGE_BYTES, message, err);
    /* A message loses one line end, and an argument is meant exactly. */
    if (call->arguments[0][0])
        gguf_buf_printf(message, "%s\r\n", call->arguments[0]);
    return gguf_buf_check(message, err);
}

static int answer(struct fs_subject *subject, struct gguf_error *err)
{
    struct infer_request request = {.options = subject->options, .snapshot = subject->snapshot};
    struct infer_job *job = NULL;
    int rc = read_message(subject->call, &subject->input, err);
    if (rc == 0)
        rc = infer_transcript_of_message(gguf_buf_str(&subject->input), &request.transcript, err);
    if (rc == 0)
        rc = infer_submit(subject->engine, &request, &job, err);
    if (rc == 0)
        rc = follow(subject->tree, job, err);
    if (rc == 0 && infer_job_filled_context(job))
        fputs("ggufs: the answer ends because the context is full\n", stderr);
    /* As when the output was closed early. */
    if (job)
        infer_job_cancel(job);
    infer_job_unref(job);
    return rc;
}

static int run(const struct fs_call *call, struct gguf_error *err)
{
    return fs_with_subject(call, answer, err);
}

const struct fs_command fs_run_command = {
    .name = "run",
    .arguments = "MODEL [PROMPT]",
    .summary = "print the model's answer to PROMPT, or to standard input",
    .max_arguments = 1,
    .run = run,
};
