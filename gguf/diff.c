/* Matching the keys of two headers by name, and their tensors by content. */
#include "gguf/diff.h"

#include <stdlib.h>

#include "gguf/layout.h"

#define MAX_SUMMARY_NAMES 4
#define MAX_SUMMARY_NAME_BYTES 100

struct comparison {
    const struct gguf_header_fields *old, *new;
    gguf_difference_fn *report;
    void *context;
};

static void report_key(const struct comparison *comparison, const char *what, struct gguf_str name,
                       const struct gguf_value *old, const struct gguf_value *new)
{
    if (!gguf_str_is(name, GGUF_KEY_SPARE))
        comparison->report(comparison->context,
                           &(struct gguf_difference){what, name, .old = old, .new = new});
}

static int compare_keys(const struct comparison *comparison, struct gguf_error *err)
{
    const struct gguf_header_fields *old = comparison->old, *new = comparison->new;
    struct gguf_index names = {0};
    /* How often each name, by its first place among the old keys, is among the new ones. */
    size_t *n_kept = calloc(old->n_keys + 1, sizeof *n_kept);
    int rc = n_kept ? gguf_index_init(&names, old->n_keys, err) : gguf_fail_memory(err);
    if (rc < 0)
        goto out;
    for (size_t i = 0; i < old->n_keys; i++)
        gguf_index_add(&names, old->keys[i].name, i);
    for (const struct gguf_key *key = new->keys; key < new->keys + new->n_keys; key++) {
        int64_t was = gguf_index_find(&names, key->name);
        if (was < 0)
            report_key(comparison, "added", key->name, NULL, &key->value);
        else if (n_kept[was]++ == 0 && !gguf_value_equal(&old->keys[was].value, &key->value))
            report_key(comparison, "changed", key->name, &old->keys[was].value, &key->value);
    }
    for (const struct gguf_key *key = old->keys; key < old->keys + old->n_keys; key++) {
        size_t *n_left = &n_kept[gguf_index_find(&names, key->name)];
        if (*n_left > 0)
            --*n_left;
        else
            report_key(comparison, "removed", key->name, &key->value, NULL);
    }
out:
    gguf_index_free(&names);
    free(n_kept);
    return rc;
}

/* Edits keep the tensors in order. */
static void compare_tensors(const struct comparison *comparison)
{
    const struct gguf_header_fields *old = comparison->old, *new = comparison->new;
    size_t n_matched = 0;
    for (size_t i = 0; i < old->n_tensors; i++) {
        const struct gguf_tensor_info *was = &old->tensors[i], *now = &new->tensors[n_matched];
        bool is_kept = n_matched < new->n_tensors &&gguf_layout_same_content(was, now);
        n_matched += is_kept;
        if (!is_kept)
            comparison->report(comparison->context,
                               &(struct gguf_difference){"removed tensor", .name = was->name});
        else if (!gguf_str_equal(now->name, was->name))
            comparison->report(
                comparison->context,
                &(struct gguf_difference){"renamed tensor", now->name, .old_name = &was->name});
    }
}

int gguf_diff(const struct gguf_header *old, const struct gguf_header *new,
              gguf_difference_fn *report, void *context, struct gguf_error *err)
{
    if (old == new)
        return 0;
    struct comparison comparison = {&old->fields, &new->fields, report, context};
    int rc = compare_keys(&comparison, err);
    if (rc >= 0)
        compare_tensors(&comparison);
    return rc;
}

struct summary {
    struct gguf_buf *text;
    size_t n_differences;
};

static void add_to_summary(void *context, const struct gguf_difference *difference)
{
    struct summary *summary = context;
    if (summary->n_differences++ >= MAX_SUMMARY_NAMES)
        return;
    struct gguf_str name = difference->name;
    gguf_buf_printf(summary->text, "%s%s ", summary->n_differences > 1 ? ", " : "",
                    difference->what);
    gguf_buf_append(summary->text, name.bytes, GGUF_MIN(name.n_bytes, MAX_SUMMARY_NAME_BYTES));
    gguf_buf_puts(summary->text, name.n_bytes > MAX_SUMMARY_NAME_BYTES ? "..." : "");
}

int gguf_diff_summarize(const struct gguf_header *old, const struct gguf_header *new,
                        struct gguf_buf *out, struct gguf_error *err)
{
    struct summary summary = {.text = out};
    int rc = gguf_diff(old, new, add_to_summary, &summary, err);
    if (summary.n_differences == 0)
        gguf_buf_puts(out, "changed only the order of keys or the spare room");
    if (summary.n_differences > MAX_SUMMARY_NAMES)
        gguf_buf_printf(out, " and %zu more", summary.n_differences - MAX_SUMMARY_NAMES);
    return rc < 0 ? rc : gguf_buf_check(out, err);
}
