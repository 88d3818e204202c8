/* ls, cat, put, rm and ctl: the tree without FUSE. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "fs/commands/command.h"
#include "fs/tree/walk.h"
#include "gguf/store/store.h"
#include "gguf/view.h"

/* `missing` is NULL, or the last name of the path if the directory `node` lacks it. */
typedef int action_fn(const struct fs_node *node, const char *missing, struct gguf_error *err);

static int fail_missing(struct gguf_error *err)
{
    return gguf_fail(err, -ENOENT, "no such file in the model's tree; ggufs ls lists them");
}

static int fail_needs_mount(struct gguf_error *err)
{
    return gguf_fail(err, -ENOTSUP, "this lasts only as long as a mount; use ggufs run and -o");
}

static int act_on_path(struct fs_tree *tree, const char *path, uint64_t undo_step,
                       action_fn *action, struct gguf_error *err)
{
    char *names = strdup(path), *rest = NULL;
    if (!names)
        return gguf_fail_memory(err);
    struct fs_node node = fs_node_root(tree);
    node.undo_step = undo_step;
    const char *missing = NULL;
    int rc = 0;
    for (char *name = strtok_r(names, "/", &rest); name; name = strtok_r(NULL, "/", &rest)) {
        if (strcmp(name, ".") != 0 && !missing)
            rc = fs_node_descend(&node, name, err);
        if (rc == -ENOTDIR || missing)
            rc = fail_missing(err);
        else if (rc == -ENOENT)
            missing = name, rc = 0;
        if (rc < 0)
            break;
    }
    if (rc == 0)
        rc = action(&node, missing, err);
    if (rc < 0)
        gguf_error_set(err, "%s: %s", path, err->message);
    fs_node_release(&node);
    free(names);
    return rc;
}

/* Stops at the first failure. What was changed is one undo step. */
static int act_on_paths(const struct fs_call *call, action_fn *action, struct gguf_error *err)
{
    struct fs_tree *tree;
    int rc = fs_tree_open(call->model_path, call->options, &tree, err);
    if (rc < 0)
        return rc;
    uint64_t undo_step = gguf_store_new_group(tree->store);
    if (call->n_arguments == 0)
        rc = act_on_path(tree, "/", undo_step, action, err);
    for (int i = 0; rc == 0 && i < call->n_arguments; i++)
        rc = act_on_path(tree, call->arguments[i], undo_step, action, err);
    fs_tree_close(tree);
    return rc;
}

static int list(const struct fs_node *node, const char *missing, struct gguf_error *err)
{
    if (missing)
        return fail_missing(err);
    if (node->kind->form != FS_DIRECTORY)
        return gguf_fail(err, -ENOTDIR, "this is a file; ggufs cat prints it");
    struct fs_listing listing = {0};
    int rc = fs_node_list(node, &listing, err);
    for (size_t at = 0; rc == 0 && at < listing.names.n_bytes;) {
        puts(listing.names.bytes + at);
        at += strlen(listing.names.bytes + at) + 1;
    }
    fs_listing_free(&listing);
    return rc;
}

static int write_out(const void *bytes, size_t n_bytes, struct gguf_error *err)
{
    if (fwrite(bytes, 1, n_bytes, stdout) == n_bytes)
        return 0;
    return gguf_fail_errno(err, "cannot write standard output");
}

static int print_bytes(const struct fs_node *node, struct gguf_error *err)
{
    enum {
        CHUNK_BYTES = 1 << 19
    };
    struct gguf_view *view;
    int rc = node->kind->bytes.open(node, &view, err);
    if (rc < 0)
        return rc;
    char *chunk = malloc(CHUNK_BYTES);
    if (!chunk)
        rc = gguf_fail_memory(err);
    uint64_t size = gguf_view_size(view);
    for (uint64_t offset = 0; rc == 0 && offset < size; offset += CHUNK_BYTES) {
        size_t n_bytes = GGUF_MIN(size - offset, CHUNK_BYTES);
        rc = gguf_view_read(view, offset, chunk, n_bytes, err);
        if (rc == 0)
            rc = write_out(chunk, n_bytes, err);
    }
    free(chunk);
    gguf_view_free(view);
    return rc;
}

static int print_text(const struct fs_node *node, struct gguf_error *err)
{
    struct gguf_buf text = {0};
    int rc = node->kind->text.render(node, &text, err);
    if (rc == 0)
        rc = write_out(gguf_buf_str(&text).bytes, text.n_bytes, err);
    gguf_buf_free(&text);
    return rc;
}

static int print(const struct fs_node *node, const char *missing, struct gguf_error *err)
{
    if (missing)
        return fail_missing(err);
    switch (node->kind->form) {
    case FS_DIRECTORY:
        return gguf_fail(err, -EISDIR, "this is a directory; ggufs ls lists it");
    case FS_TEXT:
        return print_text(node, err);
    case FS_BYTES:
        return print_bytes(node, err);
    case FS_CONTROL:
        return 0;
    default:
        return fail_needs_mount(err);
    }
}

static int check_target(const struct fs_node *node, struct gguf_error *err)
{
    if (node->kind->form == FS_DIRECTORY)
        return gguf_fail(err, -EISDIR, "this is a directory; name a file in it");
    int rc = fs_tree_check_writable(node->tree, node->kind, err);
    return rc == 0 && !node->kind->edits_model ? fail_needs_mount(err) : rc;
}

static int put(const struct fs_node *node, const char *missing, struct gguf_error *err)
{
    struct gguf_buf input = {0};
    int rc = missing ? 0 : check_target(node, err);
    if (rc == 0)
        rc = fs_read_input(NULL, FS_MAX_TEXT_BYTES, &input, err);
    struct gguf_str text = gguf_buf_str(&input);
    if (rc == 0 && missing)
        rc = fs_node_make_file(node, missing, NULL, text, err);
    else if (rc == 0 && node->kind->form == FS_CONTROL)
        rc = fs_node_control(node, text, err);
    else if (rc == 0)
        rc = node->kind->text.save(node, text, err);
    gguf_buf_free(&input);
    return rc;
}

static int remove_file(const struct fs_node *node, const char *missing, struct gguf_error *err)
{
    return missing ? fail_missing(err) : fs_node_remove(node, err);
}

static int run_ls(const struct fs_call *call, struct gguf_error *err)
{
    return act_on_paths(call, list, err);
}

static int run_cat(const struct fs_call *call, struct gguf_error *err)
{
    return act_on_paths(call, print, err);
}

static int run_put(const struct fs_call *call, struct gguf_error *err)
{
    return act_on_paths(call, put, err);
}

static int run_rm(const struct fs_call *call, struct gguf_error *err)
{
    return act_on_paths(call, remove_file, err);
}

static int run_ctl(const struct fs_call *call, struct gguf_error *err)
{
    struct fs_tree *tree;
    int rc = fs_tree_open(call->model_path, call->options, &tree, err);
    if (rc < 0)
        return rc;
    struct fs_node node = fs_node_root(tree);
    rc = fs_node_descend(&node, "ctl", err);
    if (rc == 0)
        rc = node.kind->control(&node, gguf_str_trim(gguf_str_of(call->arguments[0])), err);
    fs_node_release(&node);
    fs_tree_close(tree);
    return rc == -EINVAL ? FS_EXIT_USAGE : rc;
}

const struct fs_command fs_ls_command = {
    .name = "ls",
    .arguments = "MODEL [PATH]",
    .summary = "list a directory of the tree, without mounting",
    .max_arguments = 1,
    .run = run_ls,
};

const struct fs_command fs_cat_command = {
    .name = "cat",
    .arguments = "MODEL PATH...",
    .summary = "print files of the tree",
    .min_arguments = 1,
    .max_arguments = INT_MAX,
    .run = run_cat,
};

const struct fs_command fs_put_command = {
    .name = "put",
    .arguments = "MODEL PATH",
    .summary = "save standard input as a key or metadata.json",
    .min_arguments = 1,
    .max_arguments = 1,
    .edits_model = true,
    .run = run_put,
};

const struct fs_command fs_rm_command = {
    .name = "rm",
    .arguments = "MODEL PATH...",
    .summary = "remove keys, or under an overlay tensors",
    .min_arguments = 1,
    .max_arguments = INT_MAX,
    .edits_model = true,
    .run = run_rm,
};

const struct fs_command fs_ctl_command = {
    .name = "ctl",
    .arguments = "MODEL COMMAND",
    .summary = "undo, revert or compact",
    .min_arguments = 1,
    .max_arguments = 1,
    .edits_model = true,
    .run = run_ctl,
};
