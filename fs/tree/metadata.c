/* Keys as files: one each in metadata/, and all together in metadata.json. */
#include "fs/tree/metadata.h"

#include "fs/tree/walk.h"
#include "gguf/store/edit.h"
#include "gguf/text/json.h"
#include "gguf/text/text.h"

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

static int set_key(const struct fs_node *node, struct gguf_str name, size_t nth,
                   const struct gguf_value *value, size_t place, struct gguf_error *err)
{
    struct gguf_edit *edit;
    int rc = fs_node_begin_edit(node, &edit, err);
    if (rc == 0)
        rc = gguf_edit_set(edit, name, nth, value, place, err);
    return fs_node_end_edit(node, edit, rc, err);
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

/* The form that the node asks for, in *form. Returns 0 if it asks for none, or for that of `old`.
 */
static int find_new_form(const struct fs_node *node, const struct gguf_value *old,
                         struct gguf_form *form, struct gguf_error *err)
{
    if (!node->type)
        return 0;
    int rc = gguf_form_parse(gguf_str_of(node->type), form, err);
    return rc < 0 ? rc : !old || !gguf_form_equal(*form, gguf_form_of(old));
}

/* As gguf_text_check and gguf_text_parse, but the node's type comes first. */
static int check_text(const struct fs_node *node, struct gguf_str name,
                      const struct gguf_value *old, struct gguf_str draft, size_t n_checked,
                      struct gguf_error *err)
{
    struct gguf_form form;
    int rc = find_new_form(node, old, &form, err);
    if (rc == 0)
        return gguf_text_check(name, old, draft, n_checked, err);
    return rc < 0 ? rc : gguf_text_check_form(name, form, draft, n_checked, err);
}

static int parse_text(const struct fs_node *node, struct gguf_str name,
                      const struct gguf_value *old, struct gguf_str text,
                      struct gguf_owned_value *out, struct gguf_error *err)
{
    struct gguf_form form;
    int rc = find_new_form(node, old, &form, err);
    if (rc == 0)
        return gguf_text_parse(name, old, text, out, err);
    return rc < 0 ? rc : gguf_text_parse_form(name, form, text, out, err);
}

static int check_key(const struct fs_node *node, struct gguf_str draft, size_t n_checked,
                     struct gguf_error *err)
{
    int rc = check_text(node, key_of(node)->name, &key_of(node)->value, draft, n_checked, err);
    return rc < 0 ? rc : check_layout_key(node, draft, err);
}

static int save_key(const struct fs_node *node, struct gguf_str text, struct gguf_error *err)
{
    struct gguf_owned_value parsed = {0};
    int rc = parse_text(node, key_of(node)->name, &key_of(node)->value, text, &parsed, err);
    if (rc == 0)
        rc = change_key(node, &parsed.value, err);
    gguf_buf_free(&parsed.storage);
    return rc;
}

static int copy_key(const struct fs_node *node, const struct fs_node *other, struct gguf_error *err)
{
    const struct gguf_key *key = key_of(node);
    return set_key(other, key->name, n_earlier_namesakes(node), &key->value, node->index, err);
}

static int64_t time_of_key(const struct fs_node *node)
{
    return node->snapshot->key_times[node->index];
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
    struct gguf_edit *edit;
    int rc = fs_node_begin_edit(node, &edit, err);
    if (rc == 0)
        rc = gguf_edit_remove(edit, key_of(node)->name, n_earlier_namesakes(node), err);
    return fs_node_end_edit(node, edit, rc, err);
}

static int rename_key(const struct fs_node *node, struct gguf_str name, struct gguf_error *err)
{
    struct gguf_str old_name = key_of(node)->name;
    size_t nth = n_earlier_namesakes(node);
    if (nth == 0 && gguf_str_equal(name, old_name))
        return 0; /* two spellings of one name */
    struct gguf_edit *edit;
    int rc = fs_node_begin_edit(node, &edit, err);
    if (rc == 0 && gguf_snapshot_key(node->snapshot, name))
        rc = gguf_edit_remove(edit, name, 0, err);
    /* Moving NAME#2 onto NAME is done once the first has gone. */
    if (rc == 0 && !gguf_str_equal(name, old_name))
        rc = gguf_edit_rename(edit, old_name, nth, name, err);
    return fs_node_end_edit(node, edit, rc, err);
}

static const struct fs_attribute key_attributes[] = {
    {FS_TYPE_ATTRIBUTE, get_type, set_type},
    {0},
};

static const struct fs_kind key_kind = {
    .form = FS_TEXT,
    .text = {.render = render_key,
             .follows_snapshot = true,
             .check = check_key,
             .save = save_key,
             .copy = copy_key},
    .time = time_of_key,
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

/* A key that was removed a moment ago has its true name, which its file's may only abridge. */
static struct gguf_str name_of_new(const struct fs_new_file *file)
{
    return file->former ? key_of(file->former)->name : file->name;
}

static const struct gguf_value *former_value(const struct fs_new_file *file)
{
    return file->former ? &key_of(file->former)->value : NULL;
}

static int check_new_key(const struct fs_node *dir, const struct fs_new_file *file,
                         struct gguf_str draft, size_t n_checked, struct gguf_error *err)
{
    int rc = gguf_edit_check_key(file->name, err);
    return rc < 0 ? rc
                  : check_text(dir, name_of_new(file), former_value(file), draft, n_checked, err);
}

static int make_key(const struct fs_node *dir, const struct fs_new_file *file, struct gguf_str text,
                    struct gguf_error *err)
{
    struct gguf_str name = name_of_new(file);
    if (!file->replaces && gguf_snapshot_key(dir->snapshot, name))
        return gguf_fail(err, -EEXIST, "there is a key %s already; write to its file",
                         gguf_quote(name).text);
    struct gguf_owned_value parsed = {0};
    int rc = parse_text(dir, name, former_value(file), text, &parsed, err);
    if (rc == 0)
        rc = set_key(dir, name, 0, &parsed.value, file->place, err);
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
        rc = fs_node_begin_edit(node, &edit, err);
    if (rc == 0)
        rc = gguf_edit_replace_keys(edit, list.keys, list.n_keys, err);
    rc = fs_node_end_edit(node, edit, rc, err);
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
