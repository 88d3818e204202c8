/* ggufs perplexity: how well the model predicts a text. */
#include "fs/commands/perplexity.h"

#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "fs/commands/subject.h"
#include "fs/tree/infer.h"
#include "gguf/base/waiting.h"

/* Where no line can be overwritten, as in a log, a short run says nothing and a long one little. */
#define FIRST_LOGGED_NS (2 * GGUF_NANOSECONDS)
#define LOGGED_EVERY_NS (10 * GGUF_NANOSECONDS)

struct progress {
    bool is_terminal;
    int64_t next_logged_ns, loaded_ns;
};

static void describe(struct gguf_buf *line, const struct infer_perplexity *so_far, int64_t spent_ns)
{
    gguf_buf_printf(line, "chunk %zu of %zu", GGUF_MIN(so_far->n_done + 1, so_far->n_chunks),
                    so_far->n_chunks);
    double share = (double)so_far->n_read / (double)(so_far->n_chunks * so_far->chunk_tokens);
    gguf_buf_printf(line, ", %.0f%%", floor(100 * share));
    if (so_far->n_done == 0)
        return;
    double seconds = ceil(1e-9 * (double)spent_ns * (1 - share) / share);
    gguf_buf_printf(line, ", %.0f %s left: ", seconds < 100 ? seconds : round(seconds / 60),
                    seconds < 100 ? "s" : "min");
    if (so_far->models[1])
        gguf_buf_printf(line, "KL divergence %.6f", so_far->divergence.value);
    else
        gguf_buf_printf(line, "perplexity %.4f", so_far->perplexities[0].value);
}

static void show_progress(void *context, const struct infer_perplexity *so_far)
{
    struct progress *progress = context;
    int64_t now = gguf_now_ns();
    struct gguf_buf line = {0};
    if (so_far->is_loaded && so_far->n_read == 0)
        progress->loaded_ns = now;
    if (so_far->is_loaded)
        describe(&line, so_far, now - progress->loaded_ns);
    else
        gguf_buf_puts(&line, "loading the weights");
    if (progress->is_terminal) {
        fprintf(stderr, "\r%s\033[K", gguf_buf_str(&line).bytes);
    } else if (now >= progress->next_logged_ns) {
        fprintf(stderr, "ggufs: %s\n", gguf_buf_str(&line).bytes);
        progress->next_logged_ns = now + LOGGED_EVERY_NS;
    }
    gguf_buf_free(&line);
}

int fs_score_file(const struct fs_call *call, const char *path, struct infer_perplexity *result,
                  struct gguf_error *err)
{
    struct progress progress = {isatty(STDERR_FILENO), gguf_now_ns() + FIRST_LOGGED_NS, 0};
    struct infer_options *options = NULL;
    struct gguf_buf text = {0};
    int rc = fs_count_option(call, "chunks", 1, &result->max_chunks, err);
    if (rc == 0)
        rc = fs_infer_options(call->options, &options, err);
    if (rc == 0)
        rc = fs_read_input(path, INFER_MAX_CORPUS_BYTES, &text, err);
    if (rc == 0 && progress.is_terminal)
        fputs("\rtokenizing the text\033[K", stderr);
    if (rc == 0)
        rc = infer_perplexity(options, gguf_buf_str(&text), show_progress, &progress, result, err);
    fs_clear_progress();
    gguf_buf_free(&text);
    infer_options_free(options);
    return rc;
}

static int measure(struct fs_subject *subject, struct gguf_error *err)
{
    struct infer_perplexity result = {.models = {subject->snapshot}};
    int rc = fs_score_file(subject->call, subject->call->arguments[0], &result, err);
    if (rc == 0)
        gguf_buf_printf(&subject->output, "perplexity %.4f +/- %.5f over %zu x %zu tokens\n",
                        result.perplexities[0].value, result.perplexities[0].uncertainty,
                        result.n_chunks, result.chunk_tokens);
    return rc;
}

static int run(const struct fs_call *call, struct gguf_error *err)
{
    return fs_with_subject(call, measure, err);
}

const struct fs_command_option fs_scoring_options[] = {
    {"chunks", "N", "score only the first N chunks, each of `context` tokens (default 512)"},
    {0},
};

const struct fs_command fs_perplexity_command = {
    .name = "perplexity",
    .arguments = "MODEL FILE",
    .summary = "score the model on the text in FILE, as llama-perplexity does",
    .min_arguments = 1,
    .max_arguments = 1,
    .options = fs_scoring_options,
    .run = run,
};
