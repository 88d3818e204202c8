/* ggufs check: prints info/problems, also for a file that would not mount. */
#include <stdio.h>

#include "fs/commands/command.h"
#include "fs/tree/info.h"
#include "fs/tree/weights.h"
#include "gguf/store/store.h"

static int examine(const struct fs_call *call, struct gguf_findings *findings,
                   struct gguf_error *err)
{
    /* With salvage, one fault does not hide the others. */
    struct fs_options options = *call->options;
    options.salvage = true;
    struct fs_tree *tree;
    struct gguf_error refusal;
    int rc = fs_tree_open(call->model_path, &options, &tree, &refusal);
    if (rc < 0) {
        gguf_findings_add(findings, GGUF_ERROR, "%s", refusal.message);
        return 0;
    }
    struct gguf_snapshot *snapshot = gguf_store_snapshot(tree->store);
    rc = fs_find_problems(tree, snapshot, findings, err);
    if (rc == 0 && call->flags[0])
        rc = fs_check_weights(tree, snapshot, findings, err);
    gguf_snapshot_unref(snapshot);
    fs_tree_close(tree);
    return rc;
}

static int run_check(const struct fs_call *call, struct gguf_error *err)
{
    struct gguf_findings findings = {0};
    struct gguf_buf text = {0};
    int rc = examine(call, &findings, err);
    if (rc == 0)
        rc = gguf_findings_render(&findings, &text, err);
    if (rc == 0) {
        fputs(gguf_buf_str(&text).bytes, stdout);
        rc = findings.n_found[GGUF_ERROR] > 0 ? FS_EXIT_FAILURE : 0;
    }
    gguf_buf_free(&text);
    gguf_findings_free(&findings);
    return rc;
}

const struct fs_command fs_check_command = {
    .name = "check",
    .arguments = "MODEL",
    .summary = "say what is wrong with a model and how to mend it; exit 1 on an error",
    .flags = {{"data", NULL, "read the weights too: NaN, runs of zeros and absurd values"}},
    .run = run_check,
};
