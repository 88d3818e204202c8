/* The table of the tree's top, with its two small files: ctl and errors. */
#include "fs/tree/root.h"

#include <strings.h>

#include "fs/tree/infer.h"
#include "fs/tree/info.h"
#include "fs/tree/metadata.h"
#include "fs/tree/tree.h"
#include "fs/tree/views.h"
#include "gguf/store/store.h"

static int run_command(const struct fs_node *node, struct gguf_str line, struct gguf_error *err)
{
    static const struct {
        const char *name;
        int (*run)(struct gguf_store *store, struct gguf_error *err);
    } commands[] = {
        {"undo", gguf_store_undo},
        {"revert", gguf_store_revert},
        {"compact", gguf_store_compact},
    };
    for (size_t i = 0; i < GGUF_COUNT(commands); i++) {
        const char *name = commands[i].name;
        if (line.n_bytes == strlen(name) && strncasecmp(line.bytes, name, line.n_bytes) == 0)
            return commands[i].run(node->tree->store, err);
    }
    return gguf_fail(err, -EINVAL, "%s is not a command; write undo, revert or compact",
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
