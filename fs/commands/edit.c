/* put, ctl, rm, mv and cp: changing a model without FUSE. Each call is one undo step. */
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "fs/commands/command.h"
#include "fs/commands/paths.h"
#include "fs/signals.h"
#include "fs/tree/problems.h"
#include "fs/tree/upload.h"
#include "gguf/store/edit.h"
#include "gguf/text/lines.h"

/* Append info/problems behind a newline, so that each line has one on either side. */
static void list_problems(const struct fs_node *root, struct gguf_buf *lines)
{
    struct gguf_error ignored;
    gguf_buf_putc(lines, '\n');
    fs_problems_kind.text.render(root, lines, &ignored);
}

static void print_new_problems(const struct fs_node *before)
{
    struct fs_node after = fs_node_root(before->tree);
    struct gguf_buf old = {0}, new = {0};
    if (after.snapshot != before->snapshot)
        list_problems(&after, &new);
    if (new.n_bytes > 1)
        list_problems(before, &old);
    for (struct gguf_str rest = gguf_buf_str(&new), line; gguf_line_next(&rest, &line);)
        if (line.n_bytes > 0 &&
            !memmem(gguf_buf_str(&old).bytes, old.n_bytes, line.bytes - 1, line.n_bytes + 2))
            fprintf(stderr, "%.*s\n", (int)line.n_bytes, line.bytes);
    gguf_buf_free(&old);
    gguf_buf_free(&new);
    fs_node_release(&after);
}

typedef int edit_fn(const struct fs_call *call, struct fs_node *root, struct gguf_error *err);

static int edit_model(const struct fs_call *call, const char *model_path, edit_fn *edit,
                      bool tells_problems, struct gguf_error *err)
{
    struct fs_tree *tree = NULL;
    struct fs_node root = {0};
    fs_signals_defer(NULL, NULL);
    int rc = fs_tree_open(model_path, call->options, &tree, err);
    if (rc == 0 && !fs_signals_are_waiting()) {
        tree->prints_errors = true;
        root = fs_node_root(tree);
        rc = edit(call, &root, err);
    }
    fs_signals_resume();
    if (rc == 0 && root.kind && tells_problems)
        print_new_problems(&root);
    fs_node_release(&root);
    fs_tree_close(tree);
    return rc;
}

/* ---- put and ctl ---- */

static int check_target(const struct fs_node *node, struct gguf_error *err)
{
    if (node->kind->form == FS_DIRECTORY)
        return gguf_fail(err, -EISDIR, "this is a directory; name a file in it");
    int rc = fs_tree_check_writable(node->tree, node->kind, err);
    return rc == 0 && !node->kind->edits_model ? fs_fail_needs_mount(err) : rc;
}

static int get_text(const struct fs_call *call, struct gguf_buf *text, struct gguf_error *err)
{
    if (call->n_arguments > 1) {
        /* As echo gives it, so that a final newline of its own stays. */
        gguf_buf_printf(text, "%s%s", call->arguments[1], call->arguments[1][0] ? "\n" : "");
        return gguf_buf_check(text, err);
    }
    fs_signals_resume();
    int rc = fs_read_input(NULL, FS_MAX_TEXT_BYTES, text, err);
    fs_signals_defer(NULL, NULL);
    return rc;
}

static int spool_input(struct fs_upload *upload, struct gguf_error *err)
{
    char chunk[1 << 17];
    int rc = 0;
    fs_signals_resume();
    for (size_t n_bytes; rc == 0 && (n_bytes = fread(chunk, 1, sizeof chunk, stdin)) > 0;)
        rc =
            fs_upload_write(upload, fs_upload_size(upload), (struct gguf_str){chunk, n_bytes}, err);
    fs_signals_defer(NULL, NULL);
    return rc == 0 && ferror(stdin) ? gguf_fail_errno(err, "cannot read standard input") : rc;
}

static int put_tensor(const struct fs_call *call, const struct fs_path *path,
                      struct gguf_error *err)
{
    if (call->n_arguments > 1)
        return gguf_fail(err, -EINVAL,
                         "a tensor comes from standard input; leave out VALUE, and add < FILE");
    struct fs_upload *upload = NULL;
    int rc = path->node.kind ? fs_upload_open(&path->node, true, &upload, err)
                             : fs_upload_new(&path->dir, &upload, err);
    if (rc == 0 && !path->node.kind)
        rc = fs_upload_aim(upload, &path->dir, path->name, &(struct fs_node){0}, err);
    if (rc == 0)
        rc = spool_input(upload, err);
    if (rc == 0)
        rc = fs_upload_save(upload, err);
    fs_upload_free(upload);
    return rc;
}

static int put_text(const struct fs_call *call, const struct fs_path *path, struct gguf_error *err)
{
    struct gguf_buf input = {0};
    int rc = get_text(call, &input, err);
    struct gguf_str text = gguf_buf_str(&input);
    if (rc == 0 && !path->node.kind)
        rc = fs_node_make_file(&path->dir, path->name, FS_NEW_FILE, text, err);
    else if (rc == 0 && path->node.kind->form == FS_CONTROL)
        rc = fs_node_control(&path->node, text, err);
    else if (rc == 0)
        rc = path->node.kind->text.save(&path->node, text, err);
    gguf_buf_free(&input);
    return rc;
}

static int put(const struct fs_call *call, struct fs_node *root, struct gguf_error *err)
{
    struct fs_path path;
    int rc = fs_path_open(root, call->arguments[0], &path, err);
    if (rc == 0 && path.node.kind)
        rc = check_target(&path.node, err);
    else if (rc == 0 && path.dir.kind->directory.check_name)
        rc = fs_fail_needs_mount(err);
    if (rc == 0)
        rc = (fs_kind_takes_uploads(path.dir.kind) ? put_tensor : put_text)(call, &path, err);
    fs_path_close(&path);
    return fs_path_blame(call->arguments[0], rc, err);
}

static int control(const struct fs_call *call, struct fs_node *root, struct gguf_error *err)
{
    struct gguf_buf line = {0};
    for (int i = 0; i < call->n_arguments; i++)
        gguf_buf_printf(&line, "%s ", call->arguments[i]);
    struct fs_node node = fs_node_copy(root);
    int rc = fs_node_descend(&node, "ctl", err);
    if (rc == 0)
        rc = node.kind->control(&node, gguf_str_trim(gguf_buf_str(&line)), err);
    fs_node_release(&node);
    gguf_buf_free(&line);
    return rc == -EINVAL ? FS_EXIT_USAGE : rc;
}

/* ---- rm, mv and cp, which gather their changes so that a failure makes none ---- */

static int commit_gathered(struct fs_node *root, int rc, struct gguf_error *err)
{
    struct gguf_edit *edit = root->edit;
    root->edit = NULL;
    return fs_node_end_edit(root, edit, rc, err);
}

static int remove_files(const struct fs_call *call, struct fs_node *root, struct gguf_error *err)
{
    struct fs_matches matches = {0};
    int rc = gguf_edit_new(root->snapshot, &root->edit, err);
    if (rc == 0)
        rc = fs_matches_find(root, call->arguments, call->n_arguments, &matches, err);
    /* Backwards, so that NAME#2 is still the second of its name. */
    for (size_t i = matches.count; rc == 0 && i-- > 0;)
        rc = fs_path_blame(matches.items[i].path, fs_node_remove(&matches.items[i].node, err), err);
    fs_matches_free(&matches);
    return commit_gathered(root, rc, err);
}

/* The one * of a name, or NULL. */
static const char *find_lone_star(const char *name)
{
    const char *star = strchr(name, '*');
    return star && !strchr(star + 1, '*') ? star : NULL;
}

/* What the * stands for in a name that matches. Either side of it has only one length. */
static struct gguf_str find_starred(const char *pattern, const char *name)
{
    const char *star = strchr(pattern, '*');
    char before[PATH_MAX], start[NAME_MAX + 1];
    snprintf(before, sizeof before, "%.*s", (int)(star - pattern), pattern);
    size_t first = 0, end = strlen(name);
    for (; first < end; first++) {
        snprintf(start, sizeof start, "%.*s", (int)first, name);
        if (fnmatch(before, start, 0) == 0)
            break;
    }
    while (end > first && fnmatch(star + 1, name + end, 0) != 0)
        end--;
    return (struct gguf_str){name + first, end - first};
}

static int check_move(const struct fs_path *old, const struct fs_path *new, size_t n_matches,
                      struct gguf_error *err)
{
    if (!old->dir.kind || old->dir.kind != new->dir.kind)
        return gguf_fail(err, -EPERM,
                         "both names must be in one directory, as in metadata/OLD metadata/NEW");
    bool has_star = !old->node.kind && strchr(new->name, '*');
    if (has_star ? !find_lone_star(old->name) || !find_lone_star(new->name) : n_matches > 1)
        return gguf_fail(err, -EINVAL,
                         "to rename several, give each name one *, as in 'tensors/model.*' "
                         "'tensors/*'");
    return 0;
}

static int move_file(const struct fs_matches *matches, const struct fs_match *match,
                     const struct fs_path *old, const struct fs_path *new, struct gguf_error *err)
{
    struct gguf_buf name = {0};
    const char *old_name = basename(match->path);
    const char *star = old->node.kind ? NULL : strchr(new->name, '*');
    gguf_buf_append(&name, new->name, star ? (size_t)(star - new->name) : strlen(new->name));
    if (star) {
        gguf_buf_put(&name, find_starred(old->name, old_name));
        gguf_buf_puts(&name, star + 1);
    }
    const char *new_name = gguf_buf_str(&name).bytes;
    struct fs_node taken = fs_node_copy(&new->dir);
    int rc = gguf_buf_check(&name, err);
    if (rc < 0 || strcmp(new_name, old_name) == 0)
        goto out;
    if (fs_node_descend(&taken, new_name, NULL) == 0 && fs_matches_have(matches, &taken))
        rc = gguf_fail(err, -EEXIST,
                       "its new name, %s, is that of another match; go by way of a third name",
                       gguf_quote(gguf_buf_str(&name)).text);
    else
        rc = fs_node_rename(&match->node, new_name, err);
out:
    fs_node_release(&taken);
    gguf_buf_free(&name);
    return fs_path_blame(match->path, rc, err);
}

static int move_files(const struct fs_call *call, struct fs_node *root, struct gguf_error *err)
{
    struct fs_matches matches = {0};
    struct fs_path old = {0}, new = {0};
    int rc = gguf_edit_new(root->snapshot, &root->edit, err);
    if (rc == 0)
        rc = fs_matches_find(root, call->arguments, 1, &matches, err);
    if (rc == 0)
        rc = fs_path_open(root, call->arguments[0], &old, err);
    if (rc == 0)
        rc = fs_path_blame(call->arguments[1], fs_path_open(root, call->arguments[1], &new, err),
                           err);
    if (rc == 0)
        rc = check_move(&old, &new, matches.count, err);
    for (size_t i = matches.count; rc == 0 && i-- > 0;)
        rc = move_file(&matches, &matches.items[i], &old, &new, err);
    fs_path_close(&old);
    fs_path_close(&new);
    fs_matches_free(&matches);
    return commit_gathered(root, rc, err);
}

static int copy_file(const struct fs_match *match, const struct fs_node *root,
                     struct gguf_error *err)
{
    const struct fs_kind *kind = match->node.kind;
    int rc;
    if (kind->form == FS_TEXT && kind->text.copy)
        rc = kind->text.copy(&match->node, root, err);
    else if (kind->form == FS_BYTES && kind->bytes.copy)
        rc = kind->bytes.copy(&match->node, root, err);
    else
        rc = gguf_fail(
            err, -EPERM,
            "only keys and tensors can be copied into a model, as in 'metadata/tokenizer.*'");
    return fs_path_blame(match->path, rc, err);
}

static int copy_files(const struct fs_call *call, struct fs_node *root, struct gguf_error *err)
{
    struct fs_options options = {
        .read_only = true, .no_history = true, .fetching = call->options->fetching};
    struct fs_tree *source;
    int rc = fs_tree_open(call->model_path, &options, &source, err);
    if (rc < 0)
        return rc;
    struct fs_node source_root = fs_node_root(source);
    struct fs_matches matches = {0};
    rc = fs_matches_find(&source_root, call->arguments, call->n_arguments - 1, &matches, err);
    if (rc == 0)
        rc = gguf_edit_new(root->snapshot, &root->edit, err);
    for (size_t i = 0; rc == 0 && i < matches.count; i++)
        rc = copy_file(&matches.items[i], root, err);
    rc = commit_gathered(root, rc, err);
    fs_matches_free(&matches);
    fs_node_release(&source_root);
    fs_tree_close(source);
    return rc;
}

static int run_put(const struct fs_call *call, struct gguf_error *err)
{
    return edit_model(call, call->model_path, put, true, err);
}

static int run_ctl(const struct fs_call *call, struct gguf_error *err)
{
    return edit_model(call, call->model_path, control, false, err);
}

static int run_rm(const struct fs_call *call, struct gguf_error *err)
{
    return edit_model(call, call->model_path, remove_files, true, err);
}

static int run_mv(const struct fs_call *call, struct gguf_error *err)
{
    return edit_model(call, call->model_path, move_files, true, err);
}

static int run_cp(const struct fs_call *call, struct gguf_error *err)
{
    return edit_model(call, call->arguments[call->n_arguments - 1], copy_files, true, err);
}

const struct fs_command fs_put_command = {
    .name = "put",
    .arguments = "MODEL PATH [VALUE]",
    .summary = "save VALUE or standard input as a key, metadata.json or a tensor",
    .min_arguments = 1,
    .max_arguments = 2,
    .edits_model = true,
    .run = run_put,
};

const struct fs_command fs_ctl_command = {
    .name = "ctl",
    .arguments = "MODEL COMMAND",
    .summary = "undo [N], redo [N], revert, repair, compact, apply an overlay, or pull",
    .min_arguments = 1,
    .max_arguments = 2,
    .edits_model = true,
    .run = run_ctl,
};

const struct fs_command fs_rm_command = {
    .name = "rm",
    .arguments = "MODEL PATTERN...",
    .summary = "remove keys, or under an overlay tensors",
    .min_arguments = 1,
    .max_arguments = INT_MAX,
    .edits_model = true,
    .run = run_rm,
};

const struct fs_command fs_mv_command = {
    .name = "mv",
    .arguments = "MODEL OLD NEW",
    .summary = "rename a key or a tensor; one * in both renames many",
    .min_arguments = 2,
    .max_arguments = 2,
    .edits_model = true,
    .run = run_mv,
};

const struct fs_command fs_cp_command = {
    .name = "cp",
    .arguments = "FROM PATTERN... TO",
    .summary = "copy keys or tensors between models; -o is for TO",
    .min_arguments = 2,
    .max_arguments = INT_MAX,
    .edits_model = true,
    .run = run_cp,
};
