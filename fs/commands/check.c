/* ggufs check: prints info/problems, also for a file that would not mount, and repairs. */
#include <limits.h>
#include <stdio.h>

#include "fs/commands/command.h"
#include "fs/signals.h"
#include "fs/tree/problems.h"
#include "gguf/store/store.h"
#include "gguf/text/json_value.h"
#include "gguf/text/lines.h"

enum flag {
    DATA,
    FIX,
    JSON
};

struct outcome {
    const char *path;
    struct gguf_buf fixed; /* lines */
    struct gguf_findings findings;
};

static int examine(const struct fs_call *call, struct outcome *outcome, struct gguf_error *err)
{
    /* With salvage, one fault does not hide the others. */
    struct fs_options options = *call->options;
    options.salvage = true;
    options.read_only |= !call->flags[FIX];
    struct fs_tree *tree = NULL;
    if (call->flags[FIX])
        fs_signals_defer(NULL, NULL);
    int rc = fs_tree_open(outcome->path, &options, &tree, err);
    if (call->flags[FIX]) {
        if (rc == 0)
            rc = fs_repair(tree, &outcome->fixed, &outcome->findings, err);
        fs_signals_resume();
    }
    struct gguf_snapshot *snapshot = rc == 0 ? gguf_store_snapshot(tree->store) : NULL;
    if (rc == 0 && !call->flags[FIX])
        rc = fs_find_problems(tree, snapshot, &outcome->findings, err);
    if (rc == 0 && call->flags[DATA])
        rc = fs_check_weights(tree, snapshot, &outcome->findings, err);
    gguf_snapshot_unref(snapshot);
    fs_tree_close(tree);
    return rc;
}

/* As grep does, start each line with the model's name if there are several. */
static void put_lines(struct gguf_buf *text, const char *path, const char *label,
                      struct gguf_str lines)
{
    for (struct gguf_str line; gguf_line_next(&lines, &line);) {
        if (path) {
            gguf_buf_put_escaped(text, gguf_str_of(path));
            gguf_buf_puts(text, ": ");
        }
        gguf_buf_printf(text, "%s%.*s\n", label, (int)line.n_bytes, line.bytes);
    }
}

static int put_text(const struct outcome *outcome, bool names_model, struct gguf_buf *text,
                    struct gguf_error *err)
{
    struct gguf_buf lines = {0};
    int rc = gguf_findings_render(&outcome->findings, &lines, err);
    const char *path = names_model ? outcome->path : NULL;
    put_lines(text, path, "fixed: ", gguf_buf_str(&outcome->fixed));
    put_lines(text, path, "", gguf_buf_str(&lines));
    gguf_buf_free(&lines);
    return rc;
}

static int put_json(const struct outcome *outcome, bool is_first, bool is_last,
                    struct gguf_buf *text, struct gguf_error *err)
{
    gguf_buf_printf(text, "%s  {\"model\": ", is_first ? "[\n" : "");
    gguf_json_put_string(text, gguf_str_of(outcome->path));
    gguf_buf_puts(text, ", \"fixed\": [");
    const char *comma = "";
    for (struct gguf_str rest = gguf_buf_str(&outcome->fixed), line; gguf_line_next(&rest, &line);
         comma = ", ") {
        gguf_buf_puts(text, comma);
        gguf_json_put_string(text, line);
    }
    gguf_buf_puts(text, "], ");
    int rc = gguf_findings_render_json(&outcome->findings, text, err);
    gguf_buf_puts(text, is_last ? "}\n]\n" : "},\n");
    return rc;
}

/* Returns whether the model is free of errors. What keeps it from being read or repaired is one,
 * so that the models after it still get their turn. */
static int check_model(const struct fs_call *call, int nth, struct gguf_error *err)
{
    struct outcome outcome = {.path = nth == 0 ? call->model_path : call->arguments[nth - 1]};
    struct gguf_buf text = {0};
    struct gguf_error failure;
    if (examine(call, &outcome, &failure) < 0)
        gguf_findings_add(&outcome.findings, GGUF_ERROR, "%s", failure.message);
    int rc = call->flags[JSON] ? put_json(&outcome, nth == 0, nth == call->n_arguments, &text, err)
                               : put_text(&outcome, call->n_arguments > 0, &text, err);
    if (rc == 0 && (rc = gguf_buf_check(&text, err)) == 0) {
        fputs(gguf_buf_str(&text).bytes, stdout);
        fflush(stdout);
        rc = outcome.findings.n_found[GGUF_ERROR] == 0;
    }
    gguf_buf_free(&text);
    gguf_buf_free(&outcome.fixed);
    gguf_findings_free(&outcome.findings);
    return rc;
}

static int run_check(const struct fs_call *call, struct gguf_error *err)
{
    if (call->options->overlay && call->n_arguments > 0)
        return gguf_fail(err, FS_EXIT_USAGE,
                         "an overlay belongs to one model; check one at a time");
    int status = 0;
    for (int nth = 0; nth <= call->n_arguments; nth++) {
        int rc = check_model(call, nth, err);
        if (rc < 0)
            return rc;
        status = rc ? status : FS_EXIT_FAILURE;
    }
    return status;
}

const struct fs_command fs_check_command = {
    .name = "check",
    .arguments = "MODEL...",
    .summary = "say what is wrong with a model and how to mend it; exit 1 on an error",
    .max_arguments = INT_MAX,
    .flags =
        {
            [DATA] = {"data", NULL, "read the weights too: NaN, runs of zeros and absurd values"},
            [FIX] = {"fix", NULL, "apply each remedy that has one right answer, as one undo step"},
            [JSON] = {"json", NULL, "print an array with an object for each model"},
        },
    .edits_model = true,
    .run = run_check,
};
