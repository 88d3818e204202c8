/* From findings to one edit. */
#include "gguf/check/repair.h"

struct repair {
    struct gguf_snapshot *snapshot;
    struct gguf_edit *edit;
    struct gguf_index touched;
};

static int widen(const struct repair *repair, const struct gguf_change *change,
                 struct gguf_error *err)
{
    struct gguf_content content = {
        *gguf_snapshot_namesake(repair->snapshot, change->name, change->nth), .type_id = GGUF_F32};
    return gguf_edit_put_tensor(repair->edit, &content, change->nth, err);
}

static int make_change(const struct repair *repair, const struct gguf_change *change,
                       struct gguf_error *err)
{
    struct gguf_edit *edit = repair->edit;
    switch (change->action) {
    case GGUF_SET_KEY:
        return gguf_edit_set(edit, change->name, change->nth, &change->value, GGUF_PLACE_LAST, err);
    case GGUF_REMOVE_KEY:
        return gguf_edit_remove(edit, change->name, change->nth, err);
    case GGUF_RENAME_KEY:
        return gguf_edit_rename(edit, change->name, change->nth, change->value.payload, err);
    case GGUF_REMOVE_TENSOR:
        return gguf_edit_remove_tensor(edit, change->name, change->nth, err);
    default:
        return widen(repair, change, err);
    }
}

/* The name that a change leaves behind. */
static struct gguf_str result_of(const struct gguf_change *change)
{
    return change->action == GGUF_RENAME_KEY ? change->value.payload : change->name;
}

/* Returns whether it was mended. Its changes were worked out from the values before this edit. */
static int mend(struct repair *repair, const struct gguf_finding *finding, struct gguf_error *err)
{
    for (const struct gguf_change *change = finding->changes; change; change = change->next)
        if (gguf_index_find(&repair->touched, change->name) >= 0 ||
            gguf_index_find(&repair->touched, result_of(change)) >= 0)
            return 0;
    for (const struct gguf_change *change = finding->changes; change; change = change->next) {
        int rc = make_change(repair, change, err);
        if (rc < 0)
            return rc;
        gguf_index_add(&repair->touched, change->name, 0);
        gguf_index_add(&repair->touched, result_of(change), 0);
    }
    return finding->changes != NULL;
}

static size_t count_changes(const struct gguf_findings *findings)
{
    size_t n_changes = 0;
    for (size_t i = 0; i < GGUF_COUNT(findings->first); i++)
        for (const struct gguf_finding *one = findings->first[i]; one; one = one->next)
            for (const struct gguf_change *change = one->changes; change; change = change->next)
                n_changes++;
    return n_changes;
}

int gguf_repair(struct gguf_store *store, struct gguf_snapshot *snapshot,
                const struct gguf_findings *findings, uint64_t group, struct gguf_buf *done,
                struct gguf_error *err)
{
    struct gguf_store_status status;
    gguf_store_status(store, &status);
    struct repair repair = {.snapshot = snapshot};
    size_t n_before = done->n_bytes;
    int n_mended = 0;
    int rc = findings->failed ? gguf_fail_memory(err) : gguf_edit_new(snapshot, &repair.edit, err);
    if (rc == 0)
        rc = gguf_index_init(&repair.touched, 2 * count_changes(findings), err);
    for (size_t i = 0; i < GGUF_COUNT(findings->first); i++) {
        for (const struct gguf_finding *one = findings->first[i]; rc >= 0 && one; one = one->next) {
            rc = status.overlay || !gguf_finding_needs_overlay(one) ? mend(&repair, one, err) : 0;
            if (rc > 0)
                gguf_buf_printf(done, "%s\n", one->cure.message);
            n_mended += rc > 0;
        }
    }
    if (rc >= 0)
        rc = gguf_buf_check(done, err);
    if (rc >= 0 && n_mended > 0)
        rc = gguf_store_commit(store, repair.edit, group, err);
    if (rc < 0)
        gguf_buf_cut(done, n_before);
    gguf_index_free(&repair.touched);
    gguf_edit_free(repair.edit);
    return rc < 0 ? rc : n_mended;
}
