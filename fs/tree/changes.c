/* info/changes: how the model differs from the one that ggufs first saw. A line is what happened,
 * the name, and the old and the new value in brief, divided by tabs. */
#include "fs/tree/info.h"

#include <inttypes.h>
#include <stdlib.h>

#include "gguf/form.h"
#include "gguf/scalar.h"
#include "gguf/store/store.h"

static void put_brief(struct gguf_buf *text, const struct gguf_value *value)
{
    struct gguf_str string;
    struct gguf_array array;
    gguf_buf_putc(text, '\t');
    if (!value)
        return;
    gguf_buf_printf(text, "%s ", gguf_form_name(gguf_form_of(value)).text);
    if (gguf_value_string(value, &string))
        gguf_buf_puts(text, gguf_quote(string).text);
    else if (gguf_value_array(value, &array))
        gguf_buf_printf(text, "of %" PRIu64, array.n_elements);
    else
        gguf_buf_puts(text, gguf_scalar_render(value->type, gguf_value_bits(value)).text);
}

static void put_start(struct gguf_buf *text, const char *what, struct gguf_str name)
{
    gguf_buf_printf(text, "%s\t", what);
    gguf_buf_put_escaped(text, name);
}

static void put_key(struct gguf_buf *text, const char *what, struct gguf_str name,
                    const struct gguf_value *old, const struct gguf_value *new)
{
    put_start(text, what, name);
    put_brief(text, old);
    put_brief(text, new);
    gguf_buf_putc(text, '\n');
}

static int put_keys(struct gguf_buf *text, const struct gguf_snapshot *old,
                    const struct gguf_snapshot *new, struct gguf_error *err)
{
    /* How often each name, by its first place among the old keys, is among the new ones. */
    size_t *n_kept = calloc(old->n_keys + 1, sizeof *n_kept);
    if (!n_kept)
        return gguf_fail_memory(err);
    for (const struct gguf_key *key = new->keys; key < new->keys + new->n_keys; key++) {
        const struct gguf_key *was = gguf_snapshot_key(old, key->name);
        if (!was)
            put_key(text, "added", key->name, NULL, &key->value);
        else if (n_kept[was - old->keys]++ == 0 && !gguf_value_equal(&was->value, &key->value))
            put_key(text, "changed", key->name, &was->value, &key->value);
    }
    for (const struct gguf_key *key = old->keys; key < old->keys + old->n_keys; key++) {
        size_t *n_left = &n_kept[gguf_snapshot_key(old, key->name) - old->keys];
        if (*n_left > 0)
            --*n_left;
        else
            put_key(text, "removed", key->name, &key->value, NULL);
    }
    free(n_kept);
    return 0;
}

/* Edits keep the tensors in order, and each at its place. */
static void put_tensors(struct gguf_buf *text, const struct gguf_snapshot *old,
                        const struct gguf_snapshot *new)
{
    size_t n_matched = 0;
    for (const struct gguf_tensor *was = old->tensors; was < old->tensors + old->n_tensors; was++) {
        const struct gguf_tensor *now = &new->tensors[n_matched];
        if (n_matched == new->n_tensors || now->shard != was->shard ||
            now->info.offset != was->info.offset || now->n_elements != was->n_elements) {
            put_start(text, "removed tensor", was->info.name);
            gguf_buf_puts(text, "\t\t\n");
            continue;
        }
        n_matched++;
        if (!gguf_str_equal(now->info.name, was->info.name)) {
            put_start(text, "renamed tensor", now->info.name);
            gguf_buf_printf(text, "\t%s\t%s\n", gguf_quote(was->info.name).text,
                            gguf_quote(now->info.name).text);
        }
    }
}

static int render_changes(const struct fs_node *node, struct gguf_buf *text, struct gguf_error *err)
{
    struct gguf_snapshot *original;
    int rc = gguf_store_original(node->tree->store, &original, err);
    if (rc < 0)
        return rc;
    rc = put_keys(text, original, node->snapshot, err);
    put_tensors(text, original, node->snapshot);
    gguf_snapshot_unref(original);
    return rc < 0 ? rc : gguf_buf_check(text, err);
}

const struct fs_kind fs_changes_kind = {
    FS_TEXT, .text = {.render = render_changes, .follows_snapshot = true}};
