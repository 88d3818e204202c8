/* Matching the keys of two headers by name, and their tensors by content and then by name. */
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

static struct gguf_str name_at(struct gguf_named list, size_t index)
{
    return *(const struct gguf_str *)((const char *)list.items + index * list.item_bytes);
}

int gguf_pair_names(struct gguf_named old, struct gguf_named new, gguf_pair_fn *report,
                    void *context, struct gguf_error *err)
{
    struct gguf_index names = {0};
    /* Namesakes form a list, by positions from 1, whose head is kept where the index points. */
    struct {
        size_t head, next;
        bool is_paired;
    } *links = calloc(old.count + 1, sizeof *links);
    int rc = links ? gguf_index_init(&names, old.count, err) : gguf_fail_memory(err);
    for (size_t i = old.count; rc >= 0 && i-- > 0;) {
        size_t *head = &links[gguf_index_add(&names, name_at(old, i), i)].head;
        links[i].next = *head;
        *head = i + 1;
    }
    for (size_t j = 0; rc >= 0 && j < new.count; j++) {
        int64_t found = gguf_index_find(&names, name_at(new, j));
        size_t i = found < 0 ? GGUF_UNPAIRED : links[found].head - 1;
        if (i != GGUF_UNPAIRED) {
            links[found].head = links[i].next;
            links[i].is_paired = true;
        }
        report(context, i, j);
    }
    for (size_t i = 0; rc >= 0 && i < old.count; i++)
        if (!links[i].is_paired)
            report(context, i, GGUF_UNPAIRED);
    gguf_index_free(&names);
    free(links);
    return rc;
}

static void report_key(const struct comparison *comparison, const char *what, struct gguf_str name,
                       const struct gguf_value *old, const struct gguf_value *new)
{
    if (!gguf_str_is(name, GGUF_KEY_SPARE))
        comparison->report(comparison->context,
                           &(struct gguf_difference){what, name, .old = old, .new = new});
}

static void compare_key(void *context, size_t i, size_t j)
{
    const struct comparison *comparison = context;
    const struct gguf_key *old = comparison->old->keys, *new = comparison->new->keys;
    if (i == GGUF_UNPAIRED)
        report_key(comparison, "added", new[j].name, NULL, &new[j].value);
    else if (j == GGUF_UNPAIRED)
        report_key(comparison, "removed", old[i].name, &old[i].value, NULL);
    else if (!gguf_value_equal(&old[i].value, &new[j].value))
        report_key(comparison, "changed", new[j].name, &old[i].value, &new[j].value);
}

int gguf_diff_keys(const struct gguf_header_fields *old, const struct gguf_header_fields *new,
                   gguf_difference_fn *report, void *context, struct gguf_error *err)
{
    return gguf_pair_names((struct gguf_named){old->keys, old->n_keys, sizeof *old->keys},
                           (struct gguf_named){new->keys, new->n_keys, sizeof *new->keys},
                           compare_key, &(struct comparison){old, new, report, context}, err);
}

/* Give each old tensor its successor, and note which new ones are that. Edits keep the tensors in
 * order, which tells apart two with the same content. */
static int pair_tensors(const struct comparison *comparison, size_t *successors, bool *is_paired,
                        struct gguf_error *err)
{
    const struct gguf_header_fields *old = comparison->old, *new = comparison->new;
    struct gguf_index names = {0};
    int rc = gguf_index_init(&names, new->n_tensors, err);
    for (size_t i = 0; i < old->n_tensors; i++)
        successors[i] = SIZE_MAX;
    for (size_t next = 0, j = 0; rc >= 0 && j < new->n_tensors; j++) {
        size_t i = next;
        while (i < old->n_tensors && !gguf_layout_same_content(&old->tensors[i], &new->tensors[j]))
            i++;
        if ((is_paired[j] = i < old->n_tensors)) {
            successors[i] = j;
            next = i + 1;
        } else {
            gguf_index_add(&names, new->tensors[j].name, j);
        }
    }
    for (size_t i = 0; rc >= 0 && i < old->n_tensors; i++) {
        int64_t j = successors[i] == SIZE_MAX ? gguf_index_find(&names, old->tensors[i].name) : -1;
        if (j >= 0 && !is_paired[j])
            is_paired[successors[i] = j] = true;
    }
    gguf_index_free(&names);
    return rc;
}

static int compare_tensors(const struct comparison *comparison, struct gguf_error *err)
{
    const struct gguf_header_fields *old = comparison->old, *new = comparison->new;
    size_t *successors = calloc(old->n_tensors + 1, sizeof *successors);
    bool *is_paired = calloc(new->n_tensors + 1, sizeof *is_paired);
    int rc = successors && is_paired ? pair_tensors(comparison, successors, is_paired, err)
                                     : gguf_fail_memory(err);
    for (size_t i = 0; rc >= 0 && i < old->n_tensors; i++) {
        const struct gguf_tensor_info *was = &old->tensors[i];
        struct gguf_difference difference = {"removed tensor", .name = was->name};
        if (successors[i] != SIZE_MAX) {
            const struct gguf_tensor_info *now = &new->tensors[successors[i]];
            if (!gguf_layout_same_content(was, now))
                difference = (struct gguf_difference){"changed tensor", now->name,
                                                      .old_tensor = was, .new_tensor = now};
            else if (!gguf_str_equal(now->name, was->name))
                difference =
                    (struct gguf_difference){"renamed tensor", now->name, .old_name = &was->name};
            else
                continue;
        }
        comparison->report(comparison->context, &difference);
    }
    for (size_t j = 0; rc >= 0 && j < new->n_tensors; j++)
        if (!is_paired[j])
            comparison->report(comparison->context,
                               &(struct gguf_difference){"added tensor", new->tensors[j].name,
                                                         .new_tensor = &new->tensors[j]});
    free(successors);
    free(is_paired);
    return rc;
}

int gguf_diff(const struct gguf_header *old, const struct gguf_header *new,
              gguf_difference_fn *report, void *context, struct gguf_error *err)
{
    if (old == new)
        return 0;
    struct comparison comparison = {&old->fields, &new->fields, report, context};
    int rc = gguf_diff_keys(&old->fields, &new->fields, report, context, err);
    return rc < 0 ? rc : compare_tensors(&comparison, err);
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
