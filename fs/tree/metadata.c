/* Keys as files: one each in metadata/, and all together in metadata.json. */
#include "fs/tree/metadata.h"

#include "fs/tree/tree.h"
#include "gguf/json.h"
#include "gguf/store/store.h"
#include "gguf/text.h"

static const struct gguf_key *key_of(const struct fs_node *node)
{
    return &node->snapshot->keys[node->index];
}

static size_t n_earlier_namesakes(const struct fs_node *node)
{
    size_t count = 0;
    for (size_t i = 0; i < node->index; i++)
        count += gguf_str_equal(node->snapshot->keys[i].name, key_of(node)->name);
    return count;
}

/* Commit the edit unless `rc` says that making it failed, and free it. */
static int finish(const struct fs_node *node, struct gguf_edit *edit, int rc,
                  struct gguf_error *err)
{
    if (rc == 0)
        rc = gguf_store_commit(node->tree->store, edit, node->undo_step, err);
    gguf_edit_free(edit);
    return rc;
}

static int set_key(const struct fs_node *node, struct gguf_str name, size_t nth,
                   const struct gguf_value *value, size_t place, struct gguf_error *err)
{
    struct gguf_edit *edit = NULL;
    int rc = gguf_edit_new(node->snapshot, &edit, err);
    if (rc == 0)
        rc = gguf_edit_set(edit, name, nth, value, place, err);
    return finish(node, edit, rc, err);
}

static int change_key(const struct fs_node *node, const struct gguf_value *value,
                      struct gguf_error *err)
{
    return set_key(node, key_of(node)->name, n_earlier_namesakes(node), value, node->index, err);
}

static int render_key(const struct fs_node *node, struct gguf_buf *text, struct gguf_error *err)
{
    gguf_text_render(&key_of(node)->value, text);
    return gguf_buf_check(text, err);
}

/* Try a finished line on a layout key, which takes almost no value, without committing it. */
static int check_layout_key(const struct fs_node *node, struct gguf_str draft,
                            struct gguf_error *err)
{
    const struct gguf_key *key = key_of(node);
    if (gguf_edit_check_key(key->name, NULL) == 0 || !gguf_str_ends(draft, "\n"))
        return 0;
    struct gguf_owned_value parsed = {0};
    struct gguf_edit *edit = NULL;
    int rc = gguf_text_parse(key->name, &key->value, draft, &parsed, err);
    if (rc == 0)
        rc = gguf_edit_new(node->snapshot, &edit, err);
    if (rc == 0)
        rc = gguf_edit_set(edit, key->name, n_earlier_namesakes(node), &parsed.value, 0, err);
    gguf_edit_free(edit);
    gguf_buf_free(&parsed.storage);
    return rc;
}

static int check_key(const struct fs_node *node, struct gguf_str draft, size_t n_checked,
                     struct gguf_error *err)
{
    int rc = gguf_text_check(key_of(node)->name, &key_of(node)->value, draft, n_checked, err);
    return rc < 0 ? rc : check_layout_key(node, draft, err);
}

static int save_key(const struct fs_node *node, struct gguf_str text, struct gguf_error *err)
{
    struct gguf_owned_value parsed = {0};
    int rc = gguf_text_parse(key_of(node)->name, &key_of(node)->value, text, &parsed, err);
    if (rc == 0)
        rc = change_key(node, &parsed.value, err);
    gguf_buf_free(&parsed.storage);
    return rc;
}

static void get_type(const struct fs_node *node, struct gguf_buf *value)
{
    gguf_text_type(&key_of(node)->value, value);
}

static int set_type(const struct fs_node *node, struct gguf_str type_name, struct gguf_error *err)
{
    struct gguf_owned_value converted = {0};
    int rc =
        gguf_text_convert(key_of(node)->name, &key_of(node)->value, type_name, &converted, err);
    if (rc == 0)
        rc = change_key(node, &converted.value, err);
    gguf_buf_free(&converted.storage);
    return rc;
}

static int remove_key(const struct fs_node *node, struct gguf_error *err)
{
    struct gguf_edit *edit = NULL;
    int rc = gguf_edit_new(node->snapshot, &edit, err);
    if (rc == 0)
        rc = gguf_edit_remove(edit, key_of(node)->name, n_earlier_namesakes(node), err);
    return finish(node, edit, rc, err);
}

static int rename_key(const struct fs_node *node, struct gguf_str name, struct gguf_error *err)
{
    struct gguf_str old_name = key_of(node)->name;
    size_t nth = n_earlier_namesakes(node);
    struct gguf_edit *edit = NULL;
    int rc = gguf_edit_new(node->snapshot, &edit, err);
    if (rc == 0 && gguf_snapshot_key(node->snapshot, name))
        rc = gguf_edit_remove(edit, name, 0, err);
    /* Moving NAME#2 onto NAME is done once the first has gone. */
    if (rc == 0 && !gguf_str_equal(name, old_name))
        rc = gguf_edit_rename(edit, old_name, nth, name, err);
    return finish(node, edit, rc, err);
}

static const struct fs_attribute key_attributes[] = {
    {"user.gguf.type", get_type, set_type},
    {0},
};

static const struct fs_kind key_kind = {
    .form = FS_TEXT,
    .text = {.render = render_key, .follows_snapshot = true, .check = check_key, .save = save_key},
    .attributes = key_attributes,
    .remove = remove_key,
    .rename = rename_key,
    .edits_model = true,
};

static size_t n_keys(const struct fs_node *dir)
{
    return dir->snapshot->n_keys;
}

static void key_name(const struct fs_node *dir, size_t index, struct gguf_buf *name)
{
    gguf_buf_put(name, dir->snapshot->keys[index].name);
}

static int check_new_key(const struct fs_new_file *file, struct gguf_str draft, size_t n_checked,
                         struct gguf_error *err)
{
    if (file->former)
        return check_key(file->former, draft, n_checked, err);
    int rc = gguf_edit_check_key(file->name, err);
    return rc < 0 ? rc : gguf_text_check(file->name, NULL, draft, n_checked, err);
}

/* A key that was removed a moment ago comes back with its type and in its place. */
static int make_key(const struct fs_node *dir, const struct fs_new_file *file, struct gguf_str text,
                    struct gguf_error *err)
{
    const struct gguf_key *former = file->former ? key_of(file->former) : NULL;
    struct gguf_str name = former ? former->name : file->name;
    if (gguf_snapshot_key(dir->snapshot, name))
        return gguf_fail(err, -EEXIST, "there is a key %s already; write to its file",
                         gguf_quote(name).text);
    size_t place = former ? GGUF_MIN(file->former->index, n_keys(dir)) : GGUF_PLACE_LAST;
    struct gguf_owned_value parsed = {0};
    int rc = gguf_text_parse(name, former ? &former->value : NULL, text, &parsed, err);
    if (rc == 0)
        rc = set_key(dir, name, 0, &parsed.value, place, err);
    gguf_buf_free(&parsed.storage);
    return rc;
}

const struct fs_kind fs_metadata_kind = {
    .form = FS_DIRECTORY,
    .directory = {.n_items = n_keys,
                  .item_name = key_name,
                  .item_kind = &key_kind,
                  .check_file = check_new_key,
                  .make_file = make_key,
                  .allows_scratch = true},
};

static int render_json(const struct fs_node *node, struct gguf_buf *text, struct gguf_error *err)
{
    return gguf_json_render(node->snapshot->keys, node->snapshot->n_keys, text, err);
}

static int check_json(const struct fs_node *node, struct gguf_str draft, size_t n_checked,
                      struct gguf_error *err)
{
    return gguf_json_check(draft, n_checked, node->snapshot->keys, node->snapshot->n_keys, err);
}

static int save_json(const struct fs_node *node, struct gguf_str text, struct gguf_error *err)
{
    struct gguf_key_list list = {0};
    struct gguf_edit *edit = NULL;
    int rc = gguf_json_parse(text, node->snapshot->keys, node->snapshot->n_keys, &list, err);
    if (rc == 0)
        rc = gguf_edit_new(node->snapshot, &edit, err);
    if (rc == 0)
        rc = gguf_edit_replace_keys(edit, list.keys, list.n_keys, err);
    rc = finish(node, edit, rc, err);
    gguf_key_list_free(&list);
    return rc;
}

const struct fs_kind fs_metadata_json_kind = {
    .form = FS_TEXT,
    .text = {.render = render_json,
             .follows_snapshot = true,
             .check = check_json,
             .save = save_json},
    .edits_model = true,
};
