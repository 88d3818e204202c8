/* What was done to the model. info/changes is how it differs from the one that ggufs first saw, and
 * info/history the steps that undo would take back. Both are lines of cells divided by tabs. */
#include "fs/tree/info.h"

#include <time.h>

#include "gguf/diff.h"
#include "gguf/layout.h"
#include "gguf/store/store.h"
#include "gguf/text/brief.h"

static void put_value(struct gguf_buf *text, const struct gguf_value *value,
                      const struct gguf_value *other)
{
    gguf_buf_putc(text, '\t');
    if (value)
        gguf_put_brief(text, value, other);
}

static void put_layout(struct gguf_buf *text, const struct gguf_tensor_info *tensor)
{
    gguf_buf_putc(text, '\t');
    if (!tensor)
        return;
    gguf_layout_put_type(text, tensor);
    gguf_buf_putc(text, ' ');
    gguf_layout_put_shape(text, tensor);
}

static void put_difference(void *text, const struct gguf_difference *difference)
{
    gguf_buf_printf(text, "%s\t", difference->what);
    gguf_buf_put_escaped(text, difference->name);
    if (difference->old_name) {
        gguf_buf_printf(text, "\t%s\t%s", gguf_quote(*difference->old_name).text,
                        gguf_quote(difference->name).text);
    } else if (difference->new_tensor) {
        put_layout(text, difference->old_tensor);
        put_layout(text, difference->new_tensor);
    } else {
        put_value(text, difference->old, difference->new);
        put_value(text, difference->new, difference->old);
    }
    gguf_buf_putc(text, '\n');
}

static int render_changes(const struct fs_node *node, struct gguf_buf *text, struct gguf_error *err)
{
    struct gguf_snapshot *original;
    int rc = gguf_store_original(node->tree->store, &original, err);
    if (rc < 0)
        return rc;
    for (size_t i = 0; rc == 0 && i < original->n_shards; i++)
        rc = gguf_diff(original->shards[i].header, node->snapshot->shards[i].header, put_difference,
                       text, err);
    gguf_snapshot_unref(original);
    return rc < 0 ? rc : gguf_buf_check(text, err);
}

const struct fs_kind fs_changes_kind = {
    FS_TEXT, .text = {.render = render_changes, .follows_snapshot = true}};

static void put_step(void *text, const struct gguf_step *step)
{
    char time[32] = "unknown";
    time_t seconds = (time_t)step->seconds;
    struct tm parts;
    if (seconds > 0 && gmtime_r(&seconds, &parts) && parts.tm_year < 10000)
        strftime(time, sizeof time, "%FT%TZ", &parts);
    gguf_buf_printf(text, "%zu\t%s\t", step->number, time);
    gguf_buf_put_escaped(text, step->summary.n_bytes > 0 ? step->summary : gguf_str_of("unknown"));
    gguf_buf_putc(text, '\n');
}

static int render_history(const struct fs_node *node, struct gguf_buf *text, struct gguf_error *err)
{
    int rc = gguf_store_list_steps(node->tree->store, put_step, text, err);
    return rc < 0 ? rc : gguf_buf_check(text, err);
}

const struct fs_kind fs_history_kind = {
    FS_TEXT, .text = {.render = render_history, .follows_snapshot = true}};
