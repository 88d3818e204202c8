/* Joins the diagnoses of the format and of the engine, and repairs until neither has a cure left.
 */
#include "fs/tree/problems.h"

#include "gguf/check/check.h"
#include "gguf/check/data.h"
#include "gguf/check/repair.h"
#include "gguf/text/lines.h"
#include "infer/infer.h"

/* A mended fault may uncover another, but no chain of them is nearly this long. */
#define MAX_ROUNDS 32

int fs_find_problems(struct fs_tree *tree, const struct gguf_snapshot *snapshot,
                     struct gguf_findings *findings, struct gguf_error *err)
{
    struct gguf_store_status status;
    gguf_store_status(tree->store, &status);
    if (status.interruption.message[0])
        gguf_findings_add(findings, GGUF_ERROR, "%s", status.interruption.message);
    int rc = gguf_check(snapshot, findings, err);
    if (rc == 0)
        infer_check(snapshot, findings);
    return rc;
}

static int render_problems(const struct fs_node *node, struct gguf_buf *text,
                           struct gguf_error *err)
{
    struct gguf_findings findings = {0};
    int rc = fs_find_problems(node->tree, node->snapshot, &findings, err);
    if (rc == 0)
        rc = gguf_findings_render(&findings, text, err);
    gguf_findings_free(&findings);
    return rc;
}

const struct fs_kind fs_problems_kind = {
    FS_TEXT, .text = {.render = render_problems, .follows_snapshot = true}};

static bool show_progress(const void *context, uint64_t n_bytes_done, uint64_t n_bytes_total)
{
    (void)context;
    fs_show_bar("checking", n_bytes_done, n_bytes_total);
    return true;
}

int fs_check_weights(struct fs_tree *tree, const struct gguf_snapshot *snapshot,
                     struct gguf_findings *findings, struct gguf_error *err)
{
    tree->hides_fetching = true;
    int rc = gguf_check_data(snapshot, findings, (struct gguf_watcher){show_progress, NULL}, err);
    fs_clear_progress();
    return rc;
}

int fs_repair(struct fs_tree *tree, struct gguf_buf *done, struct gguf_findings *left,
              struct gguf_error *err)
{
    uint64_t group = gguf_store_new_group(tree->store);
    int n_mended = 1;
    for (int round = 0; n_mended > 0; round++) {
        struct gguf_snapshot *snapshot = gguf_store_snapshot(tree->store);
        gguf_findings_free(left);
        n_mended = fs_find_problems(tree, snapshot, left, err);
        if (n_mended == 0 && round < MAX_ROUNDS)
            n_mended = gguf_repair(tree->store, snapshot, left, group, done, err);
        gguf_snapshot_unref(snapshot);
    }
    return n_mended;
}

static void report_lines(struct fs_tree *tree, const char *label, struct gguf_str lines)
{
    for (struct gguf_str line; gguf_line_next(&lines, &line);)
        fs_tree_report(tree, "ctl: repair %s: %.*s", label, (int)line.n_bytes, line.bytes);
}

int fs_repair_and_report(struct fs_tree *tree, struct gguf_error *err)
{
    struct gguf_buf done = {0}, lines = {0};
    struct gguf_findings left = {0};
    int rc = fs_repair(tree, &done, &left, err);
    if (rc == 0)
        rc = gguf_findings_render(&left, &lines, err);
    report_lines(tree, "fixed", gguf_buf_str(&done));
    report_lines(tree, "left", gguf_buf_str(&lines));
    if (rc == 0 && done.n_bytes + lines.n_bytes == 0)
        fs_tree_report(tree, "ctl: repair changed nothing, since the model has no problem");
    gguf_findings_free(&left);
    gguf_buf_free(&done);
    gguf_buf_free(&lines);
    return rc;
}
