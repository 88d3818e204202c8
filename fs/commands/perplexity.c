/* ggufs perplexity: how well the model predicts a text. */
#include <stdio.h>
#include <unistd.h>

#include "fs/commands/subject.h"

static void show_progress(const struct infer_perplexity *so_far)
{
    fprintf(stderr, "\rchunk %zu of %zu: %.4f%s", so_far->n_done, so_far->n_chunks, so_far->value,
            so_far->n_done < so_far->n_chunks ? "  " : "\n");
}

static int measure(struct fs_subject *subject, struct gguf_error *err)
{
    const struct fs_call *call = subject->call;
    struct infer_perplexity result = {.after_chunk = isatty(STDERR_FILENO) ? show_progress : NULL};
    int rc = fs_count_option(call, "chunks", 1, &result.max_chunks, err);
    if (rc == 0)
        rc = fs_read_input(call->arguments[0], INFER_MAX_CORPUS_BYTES, &subject->input, err);
    if (rc == 0)
        rc = infer_perplexity(subject->snapshot, subject->options, gguf_buf_str(&subject->input),
                              &result, err);
    if (rc == 0)
        gguf_buf_printf(&subject->output, "perplexity %.4f +/- %.5f over %zu x %zu tokens\n",
                        result.value, result.uncertainty, result.n_chunks, result.chunk_tokens);
    return rc;
}

static int run(const struct fs_call *call, struct gguf_error *err)
{
    return fs_with_subject(call, measure, err);
}

static const struct fs_command_option options[] = {
    {"chunks", "N", "score only the first N chunks, each of `context` tokens (default 512)"},
    {0},
};

const struct fs_command fs_perplexity_command = {
    .name = "perplexity",
    .arguments = "MODEL FILE",
    .summary = "score the model on the text in FILE, as llama-perplexity does",
    .min_arguments = 1,
    .max_arguments = 1,
    .options = options,
    .run = run,
};
