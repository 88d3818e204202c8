/* What was done to the model. info/changes is how it differs from the one that ggufs first saw, and
 * info/history the steps that undo would take back. Both are lines of cells divided by tabs. */
#include "fs/tree/info.h"

#include <inttypes.h>
#include <time.h>

#include "gguf/diff.h"
#include "gguf/form.h"
#include "gguf/layout.h"
#include "gguf/store/store.h"
#include "gguf/text/scalar.h"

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
        put_brief(text, difference->old);
        put_brief(text, difference->new);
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
