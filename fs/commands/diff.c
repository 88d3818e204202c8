/* ggufs diff: how two models differ, in their keys, their tensors and their predictions. */
#include <stdio.h>

#include "fs/commands/perplexity.h"
#include "gguf/compare/report.h"
#include "gguf/store/store.h"

enum {
    FLAG_JSON,
    FLAG_TEXT
};

/* As diff(1) has them. */
enum {
    EXIT_DIFFERENT = 1,
    EXIT_TROUBLE = 2
};

static void show_progress(uint64_t n_bytes_done, uint64_t n_bytes_total)
{
    fs_show_bar("comparing", n_bytes_done, n_bytes_total);
}

static void put_scores(struct gguf_buf *text, const struct infer_perplexity *scores)
{
    const struct infer_estimate *perplexities = scores->perplexities;
    gguf_buf_printf(text, "%sKL divergence: %.6f +/- %.6f over %zu x %zu tokens\n",
                    text->n_bytes > 0 ? "\n" : "", scores->divergence.value,
                    scores->divergence.uncertainty, scores->n_chunks, scores->chunk_tokens);
    gguf_buf_printf(text, "same top token: %.2f%% +/- %.2f%%\n", 100 * scores->agreement.value,
                    100 * scores->agreement.uncertainty);
    gguf_buf_printf(text, "perplexity: %.4f -> %.4f\n", perplexities[0].value,
                    perplexities[1].value);
}

static void put_estimate(struct gguf_buf *text, const char *name, struct infer_estimate estimate)
{
    gguf_buf_printf(text, ",\n    \"%s\": {\"value\": ", name);
    gguf_report_number(text, estimate.value);
    gguf_buf_puts(text, ", \"uncertainty\": ");
    gguf_report_number(text, estimate.uncertainty);
    gguf_buf_putc(text, '}');
}

static void put_json(struct gguf_buf *text, const struct gguf_comparison *comparison,
                     const struct infer_perplexity *scores)
{
    gguf_buf_puts(text, "{\n");
    gguf_report_json(comparison, text);
    if (scores) {
        gguf_buf_printf(text, ",\n  \"text\": {\n    \"chunks\": %zu,\n    \"context\": %zu",
                        scores->n_chunks, scores->chunk_tokens);
        put_estimate(text, "kl_divergence", scores->divergence);
        put_estimate(text, "same_top_token", scores->agreement);
        put_estimate(text, "perplexity_a", scores->perplexities[0]);
        put_estimate(text, "perplexity_b", scores->perplexities[1]);
        gguf_buf_puts(text, "\n  }");
    }
    gguf_buf_puts(text, "\n}\n");
}

/* `scores` may be NULL. */
static int print(const struct fs_call *call, const struct gguf_comparison *comparison,
                 const struct infer_perplexity *scores, struct gguf_error *err)
{
    struct gguf_buf text = {0};
    int rc = 0;
    if (call->flags[FLAG_JSON]) {
        put_json(&text, comparison, scores);
    } else {
        rc = gguf_report_keys(comparison, &text, err);
        if (rc == 0)
            rc = gguf_report_tensors(comparison, &text, err);
        if (scores)
            put_scores(&text, scores);
    }
    if (rc == 0)
        rc = gguf_buf_check(&text, err);
    /* main would take a failure here for status 1, which says that they differ. */
    if (rc == 0 && (fputs(gguf_buf_str(&text).bytes, stdout) < 0 || fflush(stdout) != 0))
        rc = gguf_fail_errno(err, "cannot write standard output");
    gguf_buf_free(&text);
    return rc;
}

static int compare(const struct fs_call *call, struct fs_tree *a, struct fs_tree *b,
                   struct gguf_error *err)
{
    struct infer_perplexity scores = {
        .models = {gguf_store_snapshot(a->store), gguf_store_snapshot(b->store)}};
    struct gguf_comparison comparison = {
        .a = scores.models[0],
        .b = scores.models[1],
        .share_files = strcmp(call->model_path, call->arguments[0]) == 0,
        .on_progress = show_progress,
    };
    const char *text_path = call->flags[FLAG_TEXT];
    /* First, since it may be refused at once. */
    int rc = text_path ? fs_score_file(call, text_path, &scores, err) : 0;
    a->hides_fetching = b->hides_fetching = true;
    if (rc == 0)
        rc = gguf_compare(&comparison, err);
    fs_clear_progress();
    if (rc == 0)
        rc = print(call, &comparison, text_path ? &scores : NULL, err);
    int status = rc != 0                                 ? EXIT_TROUBLE
                 : gguf_comparison_is_equal(&comparison) ? 0
                                                         : EXIT_DIFFERENT;
    gguf_comparison_free(&comparison);
    gguf_snapshot_unref(scores.models[0]);
    gguf_snapshot_unref(scores.models[1]);
    return status;
}

static int run_diff(const struct fs_call *call, struct gguf_error *err)
{
    if (!call->flags[FLAG_TEXT] && fs_options_find(call->options, "chunks"))
        return gguf_fail(err, EXIT_TROUBLE, "chunks are those of a text; add --text FILE");
    /* What changes a model applies to B alone, so that it can be compared with itself. */
    struct fs_options plain = *call->options;
    plain.overlay = plain.imatrix = NULL;
    plain.loras.count = 0;
    struct fs_tree *a = NULL, *b = NULL;
    int status = EXIT_TROUBLE;
    if (fs_tree_open(call->model_path, &plain, &a, err) == 0 &&
        fs_tree_open(call->arguments[0], call->options, &b, err) == 0)
        status = compare(call, a, b, err);
    fs_tree_close(a);
    fs_tree_close(b);
    if (status != EXIT_TROUBLE)
        err->message[0] = '\0'; /* of an attempt that was repeated */
    return status;
}

const struct fs_command fs_diff_command = {
    .name = "diff",
    .arguments = "MODEL_A MODEL_B",
    .summary = "compare keys and tensors; overlay and lora apply to B",
    .min_arguments = 1,
    .max_arguments = 1,
    .options = fs_scoring_options,
    .flags =
        {
            [FLAG_JSON] = {"json", NULL, "print JSON, with whole values and every tensor"},
            [FLAG_TEXT] = {"text", "FILE", "add the KL divergence of B from A on this text"},
        },
    .run = run_diff,
};
