/* ls and cat: reading the tree without FUSE. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "fs/commands/command.h"
#include "fs/commands/paths.h"
#include "gguf/view/view.h"

typedef int action_fn(const struct fs_node *node, struct gguf_error *err);

static int act_on_path(const struct fs_node *root, const char *text, action_fn *action,
                       struct gguf_error *err)
{
    struct fs_path path;
    int rc = fs_path_open(root, text, &path, err);
    if (rc == 0)
        rc = path.node.kind ? action(&path.node, err) : fs_path_fail_missing(&path, err);
    fs_path_close(&path);
    return fs_path_blame(text, rc, err);
}

/* Stops at the first failure. */
static int act_on_paths(const struct fs_call *call, action_fn *action, struct gguf_error *err)
{
    struct fs_tree *tree;
    int rc = fs_tree_open(call->model_path, call->options, &tree, err);
    if (rc < 0)
        return rc;
    struct fs_node root = fs_node_root(tree);
    if (call->n_arguments == 0)
        rc = act_on_path(&root, "/", action, err);
    for (int i = 0; rc == 0 && i < call->n_arguments; i++)
        rc = act_on_path(&root, call->arguments[i], action, err);
    fs_node_release(&root);
    fs_tree_close(tree);
    return rc;
}

static int list(const struct fs_node *node, struct gguf_error *err)
{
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

/* Enough to keep many threads busy, where it is encoded. */
#define CHUNK_BYTES ((size_t)1 << 22)

static int print_bytes(const struct fs_node *node, struct gguf_error *err)
{
    struct gguf_view *view;
    int rc = node->kind->bytes.open(node, &view, err);
    if (rc < 0)
        return rc;
    char *chunk = malloc(CHUNK_BYTES);
    if (!chunk)
        rc = gguf_fail_memory(err);
    uint64_t size = gguf_view_size(view);
    bool shows_progress = size > CHUNK_BYTES && !isatty(STDOUT_FILENO);
    node->tree->hides_fetching = true;
    for (uint64_t offset = 0; rc == 0 && offset < size; offset += CHUNK_BYTES) {
        size_t n_bytes = GGUF_MIN(size - offset, CHUNK_BYTES);
        if (shows_progress)
            fs_show_progress(offset, size);
        rc = gguf_view_read(view, offset, chunk, n_bytes, err);
        if (rc == 0)
            rc = write_out(chunk, n_bytes, err);
    }
    if (shows_progress)
        fs_clear_progress();
    free(chunk);
    gguf_view_free(view);
    return rc;
}

/* Each part is passed on at once, so that `| head` ends the work. */
static int print_computed(const struct fs_node *node, struct gguf_error *err)
{
    const struct fs_stream *stream = &node->kind->stream;
    void *reader;
    int rc = stream->open(node, &reader, err);
    if (rc < 0)
        return rc;
    node->tree->hides_fetching = true;
    char bytes[4096];
    ssize_t n_bytes = 1;
    for (uint64_t offset = 0, n_done, n_total; rc == 0 && n_bytes > 0; offset += n_bytes) {
        stream->progress(reader, &n_done, &n_total);
        if (n_total > CHUNK_BYTES)
            fs_show_bar("reading", n_done, n_total);
        n_bytes = stream->read(reader, offset, bytes, sizeof bytes, err);
        if (n_total > CHUNK_BYTES)
            fs_clear_progress();
        rc = n_bytes < 0 ? (int)n_bytes : write_out(bytes, n_bytes, err);
        if (rc == 0 && fflush(stdout) != 0)
            rc = gguf_fail_errno(err, "cannot write standard output");
    }
    stream->close(reader);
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

static int print(const struct fs_node *node, struct gguf_error *err)
{
    switch (node->kind->form) {
    case FS_DIRECTORY:
        return gguf_fail(err, -EISDIR, "this is a directory; ggufs ls lists it");
    case FS_TEXT:
        return print_text(node, err);
    case FS_BYTES:
        return print_bytes(node, err);
    case FS_STREAM:
        return node->kind->stream.progress ? print_computed(node, err) : fs_fail_needs_mount(err);
    case FS_CONTROL:
        return 0;
    default:
        return fs_fail_needs_mount(err);
    }
}

static int run_ls(const struct fs_call *call, struct gguf_error *err)
{
    return act_on_paths(call, list, err);
}

static int run_cat(const struct fs_call *call, struct gguf_error *err)
{
    return act_on_paths(call, print, err);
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
