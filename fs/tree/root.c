/* The table of the tree's top, with its two small files: ctl and errors. */
#include "fs/tree/root.h"

#include <ctype.h>
#include <strings.h>

#include "fs/tree/infer.h"
#include "fs/tree/info.h"
#include "fs/tree/metadata.h"
#include "fs/tree/origin.h"
#include "fs/tree/problems.h"
#include "fs/tree/tree.h"
#include "fs/tree/views.h"
#include "gguf/store/store.h"
#include "gguf/text/lines.h"
#include "gguf/text/scalar.h"

struct command {
    const char *name;
    int (*run)(struct gguf_store *store, struct gguf_error *err);
    int (*run_counted)(struct gguf_store *store, uint64_t n_steps, struct gguf_error *err);
    const char *if_idle; /* said when there was nothing to do, which is no failure */
};

static const struct command commands[] = {
    {"undo", .run_counted = gguf_store_undo},
    {"redo", .run_counted = gguf_store_redo},
    {"revert", gguf_store_revert,
     .if_idle = "revert changed nothing, since no edit of this model is on record; a copy starts "
                "afresh, and each user has a history of their own"},
    {"compact", .run = gguf_store_compact},
    {"apply", gguf_store_apply, .if_idle = "apply changed nothing, since the overlay has no edits"},
};

static int run_counted(const struct fs_node *node, const struct command *command,
                       struct gguf_str count, struct gguf_error *err)
{
    uint64_t n_steps = 1;
    if (count.n_bytes > 0 &&
        (gguf_scalar_parse(GGUF_VALUE_U64, count, &n_steps, err) < 0 || n_steps == 0))
        return gguf_fail(err, -EINVAL, "%s is not a number of steps; write one such as %s 2",
                         gguf_quote(count).text, command->name);
    return command->run_counted(node->tree->store, n_steps, err);
}

static int run_plain(const struct fs_node *node, const struct command *command,
                     struct gguf_error *err)
{
    bool was_edited = gguf_store_is_edited(node->tree->store);
    int rc = command->run(node->tree->store, err);
    if (rc == 0 && !was_edited && command->if_idle)
        fs_tree_report(node->tree, "ctl: %s", command->if_idle);
    return rc;
}

bool fs_is_pull(struct gguf_str text)
{
    return gguf_str_is_word(gguf_str_trim(gguf_skip_mark(text)), "pull");
}

static int run_command(const struct fs_node *node, struct gguf_str line, struct gguf_error *err)
{
    if (fs_is_pull(line))
        return fs_origin_pull(node->tree, err);
    if (gguf_str_is_word(line, "repair"))
        return fs_repair_and_report(node->tree, err);
    size_t n_letters = 0;
    while (n_letters < line.n_bytes && !isblank((unsigned char)line.bytes[n_letters]))
        n_letters++;
    struct gguf_str rest =
        gguf_str_trim((struct gguf_str){line.bytes + n_letters, line.n_bytes - n_letters});
    for (const struct command *row = commands; row < commands + GGUF_COUNT(commands); row++) {
        if (!gguf_str_is_word((struct gguf_str){line.bytes, n_letters}, row->name))
            continue;
        if (row->run_counted)
            return run_counted(node, row, rest, err);
        if (rest.n_bytes == 0)
            return run_plain(node, row, err);
    }
    return gguf_fail(
        err, -EINVAL,
        "%s is not a command; write undo [N], redo [N], revert, repair, compact, apply or pull",
        gguf_quote(line).text);
}

static const struct fs_kind control_kind = {
    .form = FS_CONTROL,
    .control = run_command,
    .edits_model = true,
};

static int render_errors(const struct fs_node *node, struct gguf_buf *text, struct gguf_error *err)
{
    fs_tree_put_errors(node->tree, text);
    return gguf_buf_check(text, err);
}

const struct fs_kind fs_errors_kind = {.form = FS_TEXT, .text = {.render = render_errors}};

static const struct fs_row rows[] = {
    {.name = "metadata", .kind = &fs_metadata_kind},
    {.name = "metadata.json", .kind = &fs_metadata_json_kind},
    {.name = "tensors", .kind = &fs_tensors_kind},
    {.name = "npy", .kind = &fs_npy_kind},
    {.name = "model.gguf", .kind = &fs_model_kind},
    {.name = "export", .kind = &fs_export_kind},
    {.name = "info", .kind = &fs_info_kind},
    {.name = "ctl", .kind = &control_kind},
    {.name = "errors", .kind = &fs_errors_kind},
    {.name = "infer", .kind = &fs_infer_kind},
    {0},
};

const struct fs_kind fs_root_kind = {
    .form = FS_DIRECTORY,
    .directory = {.rows = rows, .allows_scratch = true},
};
