/* Walking the tree, and the refusals that all kinds of node share. */
#include "fs/tree/walk.h"

#include <stdio.h>

#include "fs/tree/root.h"
#include "gguf/store/store.h"
#include "gguf/text/lines.h"

struct fs_node fs_node_root(struct fs_tree *tree)
{
    return (struct fs_node){
        .kind = &fs_root_kind, .tree = tree, .snapshot = gguf_store_snapshot(tree->store)};
}

struct fs_node fs_node_copy(const struct fs_node *node)
{
    if (node->snapshot)
        gguf_snapshot_ref(node->snapshot);
    if (node->holder)
        node->holder->ref(node->object);
    return *node;
}

void fs_node_release(struct fs_node *node)
{
    if (node->holder)
        node->holder->unref(node->object);
    gguf_snapshot_unref(node->snapshot);
    *node = (struct fs_node){0};
}

int fs_node_descend(struct fs_node *node, const char *name, struct gguf_error *err)
{
    if (node->kind->form != FS_DIRECTORY)
        return -ENOTDIR;
    const struct fs_directory *directory = &node->kind->directory;
    for (const struct fs_row *row = directory->rows; row && row->name; row++) {
        if (strcmp(row->name, name) == 0) {
            node->kind = row->kind;
            node->item = row->item;
            return 0;
        }
    }
    int rc = directory->n_items ? fs_names_find(node, name, &node->index, err) : -ENOENT;
    if (rc == 0)
        node->kind = directory->item_kind;
    struct fs_node child = *node;
    if (rc != -ENOENT || !directory->find || !directory->find(node, name, &child))
        return rc;
    if (node->holder && child.object != node->object)
        node->holder->unref(node->object);
    *node = child;
    return 0;
}

int fs_node_list(const struct fs_node *dir, struct fs_listing *listing, struct gguf_error *err)
{
    const struct fs_directory *directory = &dir->kind->directory;
    for (const struct fs_row *row = directory->rows; row && row->name; row++)
        fs_listing_add(listing, row->name, row->kind);
    int rc = directory->n_items ? fs_names_list(dir, listing, err) : 0;
    if (directory->list)
        directory->list(dir, listing);
    return rc == 0 && (listing->names.failed || listing->forms.failed) ? gguf_fail_memory(err) : rc;
}

bool fs_kind_takes_writes(const struct fs_kind *kind)
{
    return kind->form == FS_CONTROL || kind->form == FS_FIFO ||
           (kind->form == FS_TEXT && kind->text.save) ||
           (kind->form == FS_BYTES && kind->bytes.upload);
}

bool fs_kind_takes_uploads(const struct fs_kind *kind)
{
    if (kind->form == FS_DIRECTORY)
        kind = kind->directory.item_kind;
    return kind && kind->form == FS_BYTES && kind->bytes.upload;
}

bool fs_node_is_editable(const struct fs_node *node)
{
    return node->kind && node->kind->form == FS_TEXT && node->kind->text.save;
}

const struct fs_attribute *fs_node_attribute(const struct fs_node *node, const char *name)
{
    const struct fs_attribute *row = node->kind ? node->kind->attributes : NULL;
    while (row && row->name && strcmp(row->name, name) != 0)
        row++;
    return row && row->name ? row : NULL;
}

struct gguf_quoted fs_node_type(const struct fs_node *node)
{
    const struct fs_attribute *attribute = fs_node_attribute(node, FS_TYPE_ATTRIBUTE);
    struct gguf_buf value = {0};
    struct gguf_quoted type;
    if (attribute)
        attribute->get(node, &value);
    snprintf(type.text, sizeof type.text, "%s", gguf_buf_str(&value).bytes);
    gguf_buf_free(&value);
    return type;
}

static int check_model(struct fs_tree *tree, const struct fs_kind *kind, struct gguf_error *err)
{
    return kind->edits_model ? gguf_store_check_writable(tree->store, err) : 0;
}

int fs_tree_check_writable(struct fs_tree *tree, const struct fs_kind *kind, struct gguf_error *err)
{
    if (!fs_kind_takes_writes(kind))
        return gguf_fail(err, -EACCES, "this file can only be read; the keys are in metadata/");
    if (kind->form == FS_BYTES)
        return gguf_store_check_tensors_writable(tree->store, err);
    /* A command may be what frees the disk, so each says for itself whether it can run. */
    bool has_commands = !tree->options->read_only || tree->remote;
    return kind->form == FS_CONTROL && has_commands ? 0 : check_model(tree, kind, err);
}

int fs_node_control(const struct fs_node *node, struct gguf_str text, struct gguf_error *err)
{
    text = gguf_skip_mark(text);
    int rc = 0;
    for (struct gguf_str line; rc == 0 && gguf_line_next(&text, &line);) {
        line = gguf_str_trim(line);
        if (line.n_bytes > 0)
            rc = node->kind->control(node, line, err);
    }
    return rc;
}

int fs_node_remove(const struct fs_node *node, struct gguf_error *err)
{
    if (!node->kind->remove && node->goes_with_directory)
        return 0;
    if (!node->kind->remove)
        return gguf_fail(err, -EPERM, "this is a fixed part of the tree and cannot be removed");
    int rc = check_model(node->tree, node->kind, err);
    return rc < 0 ? rc : node->kind->remove(node, err);
}

/* Only the model's own names may hold any bytes, and so are escaped. */
static void put_name(const struct fs_kind *kind, const char *file_name, struct gguf_buf *name)
{
    if (kind->edits_model)
        fs_name_unescape(file_name, name);
    else
        gguf_buf_puts(name, file_name);
}

int fs_node_rename(const struct fs_node *node, const char *file_name, struct gguf_error *err)
{
    if (!node->kind->rename)
        return gguf_fail(err, -EPERM, "only keys and tensors can be renamed, and requests");
    struct gguf_buf name = {0};
    put_name(node->kind, file_name, &name);
    int rc = gguf_buf_check(&name, err);
    if (rc == 0)
        rc = check_model(node->tree, node->kind, err);
    if (rc == 0)
        rc = node->kind->rename(node, gguf_buf_str(&name), err);
    gguf_buf_free(&name);
    return rc;
}

int fs_node_make_file(const struct fs_node *dir, const char *file_name, struct fs_new_file file,
                      struct gguf_str text, struct gguf_error *err)
{
    const struct fs_directory *directory = &dir->kind->directory;
    if (!directory->make_file)
        return gguf_fail(err, -EPERM, "no such file, and only metadata/ and npy/ take new ones");
    struct gguf_buf name = {0};
    put_name(directory->item_kind, file_name, &name);
    int rc = gguf_buf_check(&name, err);
    if (rc == 0)
        rc = check_model(dir->tree, directory->item_kind, err);
    file.name = gguf_buf_str(&name);
    if (rc == 0)
        rc = directory->make_file(dir, &file, text, err);
    gguf_buf_free(&name);
    return rc;
}

int fs_node_check_file(const struct fs_node *dir, const char *file_name, struct fs_new_file file,
                       struct gguf_str draft, size_t n_checked, struct gguf_error *err)
{
    struct gguf_buf name = {0};
    put_name(dir->kind->directory.item_kind, file_name, &name);
    file.name = gguf_buf_str(&name);
    int rc = dir->kind->directory.check_file(dir, &file, draft, n_checked, err);
    gguf_buf_free(&name);
    return rc;
}

int fs_node_begin_edit(const struct fs_node *node, struct gguf_edit **out, struct gguf_error *err)
{
    *out = node->edit;
    return *out ? 0 : gguf_edit_new(node->snapshot, out, err);
}

int fs_node_end_edit(const struct fs_node *node, struct gguf_edit *edit, int rc,
                     struct gguf_error *err)
{
    if (edit == node->edit)
        return rc;
    if (rc == 0)
        rc = gguf_store_commit(node->tree->store, edit, node->undo_step, err);
    gguf_edit_free(edit);
    return rc;
}
