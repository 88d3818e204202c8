/* ggufs bench: the model's prompt and decode speed. */
#include "fs/commands/subject.h"

static int measure(struct fs_subject *subject, struct gguf_error *err)
{
    const struct fs_call *call = subject->call;
    struct infer_benchmark result = {.n_prompt = 512, .n_decode = 64, .n_rounds = 3};
    int rc = fs_count_option(call, "prompt", 0, &result.n_prompt, err);
    if (rc == 0)
        rc = fs_count_option(call, "decode", 0, &result.n_decode, err);
    if (rc == 0)
        rc = fs_count_option(call, "depth", 0, &result.depth, err);
    if (rc == 0)
        rc = fs_count_option(call, "rounds", 1, &result.n_rounds, err);
    if (rc == 0)
        rc = infer_benchmark(subject->snapshot, subject->options, &result, err);
    if (rc != 0)
        return rc;
    struct gguf_buf *out = &subject->output;
    gguf_buf_printf(out, "kernels  %s\nthreads  %zu\nload     %.3f s\n", result.kernels,
                    result.n_threads, result.load_seconds);
    if (result.n_prompt > 0)
        gguf_buf_printf(out, "prompt   %.1f tokens/s (%zu tokens at depth %zu)\n",
                        result.prompt_rate, result.n_prompt, result.depth);
    if (result.n_decode > 0)
        gguf_buf_printf(out, "decode   %.1f tokens/s (%zu tokens at depth %zu)\n",
                        result.decode_rate, result.n_decode, result.depth);
    return 0;
}

static int run(const struct fs_call *call, struct gguf_error *err)
{
    return fs_with_subject(call, measure, err);
}

static const struct fs_command_option options[] = {
    {"prompt", "N", "tokens to evaluate at once (default 512)"},
    {"decode", "N", "tokens to evaluate one by one (default 64)"},
    {"depth", "N", "tokens in the cache before either (default 0)"},
    {"rounds", "N", "report the median of N rounds (default 3)"},
    {0},
};

const struct fs_command fs_bench_command = {
    .name = "bench",
    .arguments = "MODEL",
    .summary = "measure the speed of prompts and of decoding",
    .options = options,
    .run = run,
};
