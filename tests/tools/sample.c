/* Sample from given logits, for tests/mount/test_sampler.py and tests/bench/sampling.py.
 *
 *   sample LOGITS ROUNDS TEMPERATURE TOP_K TOP_P MIN_P PENALTY LAST_N SEED
 *
 * LOGITS is a file of host floats. Each chosen id joins the history and is printed on a line; the
 * microseconds that a choice took on average go to standard error. */
#include <stdio.h>
#include <stdlib.h>

#include "fs/commands/command.h"
#include "infer/engine/runtime.h"
#include "infer/sample/sampler.h"

static int sample(const struct infer_settings *settings, struct gguf_str given, size_t n_rounds,
                  struct gguf_error *err)
{
    struct infer_compute *compute = NULL;
    struct infer_sampler *sampler = NULL;
    float *logits = malloc(given.n_bytes);
    int32_t *history = calloc(n_rounds, sizeof *history);
    int rc = logits && history ? infer_compute_new(1, NULL, &compute, err) : gguf_fail_memory(err);
    if (rc == 0)
        rc = infer_sampler_new(settings, (uint32_t)settings->seed, given.n_bytes / sizeof *logits,
                               &sampler, err);
    double seconds = 0;
    for (size_t i = 0; rc == 0 && i < n_rounds; i++) {
        memcpy(logits, given.bytes, given.n_bytes);
        double start = infer_now();
        history[i] = infer_sample(sampler, compute, logits, history, i);
        seconds += infer_now() - start;
        printf("%d\n", history[i]);
        if (history[i] < 0)
            break;
    }
    fprintf(stderr, "%.1f\n", 1e6 * seconds / (double)n_rounds);
    infer_sampler_free(sampler);
    infer_compute_free(compute);
    free(history);
    free(logits);
    return rc;
}

int main(int argc, char **argv)
{
    if (argc != 10)
        return FS_EXIT_USAGE;
    struct infer_settings settings = {
        .temperature = strtof(argv[3], NULL),
        .top_k = strtoll(argv[4], NULL, 10),
        .top_p = strtof(argv[5], NULL),
        .min_p = strtof(argv[6], NULL),
        .repeat_penalty = strtof(argv[7], NULL),
        .repeat_last_n = strtoll(argv[8], NULL, 10),
        .seed = strtoll(argv[9], NULL, 10),
    };
    struct gguf_error err;
    struct gguf_buf given = {0};
    int rc = fs_read_input(argv[1], SIZE_MAX, &given, &err);
    if (rc == 0)
        rc = sample(&settings, gguf_buf_str(&given), strtoul(argv[2], NULL, 10), &err);
    if (rc < 0)
        fprintf(stderr, "%s\n", err.message);
    gguf_buf_free(&given);
    return rc < 0;
}
