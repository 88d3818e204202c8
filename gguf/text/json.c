/* Writes and reads metadata.json.
 *
 * An object's members must be distinct UTF-8 without NUL. A key whose name is not gets a stand-in
 * as its member's name, and its true name in the entry's "name". */
#include "gguf/text/json.h"

#include <stdlib.h>

#include "gguf/header.h"
#include "gguf/keys.h"
#include "gguf/text/json_value.h"
#include "gguf/text/lines.h"

void gguf_key_list_free(struct gguf_key_list *list)
{
    free(list->keys);
    gguf_buf_free(&list->storage);
    *list = (struct gguf_key_list){0};
}

static int index_keys(const struct gguf_key *keys, size_t n_keys, struct gguf_index *index,
                      struct gguf_error *err)
{
    int rc = gguf_index_init(index, n_keys, err);
    for (size_t i = 0; rc == 0 && i < n_keys; i++)
        gguf_index_add(index, keys[i].name, i);
    return rc;
}

/* Open the entry of the key at `position`. */
static void put_name(struct gguf_buf *text, struct gguf_str name, size_t position,
                     const struct gguf_index *names)
{
    if (gguf_index_find(names, name) == (int64_t)position && gguf_is_utf8(name) &&
        !memchr(name.bytes, 0, name.n_bytes)) {
        gguf_json_put_name(text, name);
        gguf_buf_puts(text, ": {");
        return;
    }
    struct gguf_buf stand_in = {0};
    gguf_buf_put_escaped(&stand_in, name);
    do
        gguf_buf_printf(&stand_in, "#%zu", position + 1);
    while (!stand_in.failed && gguf_index_find(names, gguf_buf_str(&stand_in)) >= 0);
    gguf_json_put_name(text, gguf_buf_str(&stand_in));
    gguf_buf_puts(text, ": {\"name\": ");
    gguf_json_put_name(text, name);
    gguf_buf_puts(text, ", ");
    text->failed |= stand_in.failed;
    gguf_buf_free(&stand_in);
}

int gguf_json_render(const struct gguf_key *keys, size_t n_keys, struct gguf_buf *text,
                     struct gguf_error *err)
{
    struct gguf_index names = {0};
    int rc = index_keys(keys, n_keys, &names, err);
    if (rc < 0)
        return rc;
    gguf_buf_putc(text, '{');
    for (size_t i = 0; i < n_keys; i++) {
        struct gguf_form form = gguf_form_of(&keys[i].value);
        gguf_buf_puts(text, i > 0 ? ",\n  " : "\n  ");
        put_name(text, keys[i].name, i, &names);
        gguf_buf_printf(text, "\"type\": \"%s\", \"value\": ", gguf_form_name(form).text);
        gguf_json_put_value(text, &keys[i].value, form, "  ");
        gguf_buf_putc(text, '}');
    }
    gguf_buf_puts(text, "\n}\n");
    gguf_index_free(&names);
    return gguf_buf_check(text, err);
}

struct reader {
    const struct gguf_key *old_keys;
    struct gguf_index old_names;
    json_t *seen; /* the names of the members so far, as a set */
    struct gguf_key_list *out;
};

/* The type of an entry that states none. */
static int implied_form(const struct reader *reader, struct gguf_str name, struct gguf_str value,
                        struct gguf_form *form, struct gguf_error *err)
{
    int64_t old = gguf_index_find(&reader->old_names, name);
    const struct gguf_known_key *known = gguf_key_find(name);
    if (old >= 0)
        *form = gguf_form_of(&reader->old_keys[old].value);
    else if (known)
        *form = gguf_json_starts(value, '[') && known->per_layer.depth > 0 ? known->per_layer
                                                                           : known->form;
    else if (gguf_json_starts(value, '"'))
        *form = (struct gguf_form){GGUF_VALUE_STRING, 0};
    else if (gguf_json_is_boolean(value))
        *form = (struct gguf_form){GGUF_VALUE_BOOL, 0};
    else
        return gguf_fail(err, -EBADMSG,
                         "a new key needs a type; write it as {\"type\": \"u32\", \"value\": 1}");
    return 0;
}

static int check_member(const struct reader *reader, struct gguf_str member, struct gguf_error *err)
{
    if (memchr(member.bytes, 0, member.n_bytes))
        return gguf_fail(err, -EBADMSG, "a member's name cannot hold NUL; put it in \"name\"");
    if (json_object_getn(reader->seen, member.bytes, member.n_bytes))
        return gguf_fail(err, -EBADMSG, "it is there twice; remove one of the two");
    if (json_object_setn_new_nocheck(reader->seen, member.bytes, member.n_bytes, json_null()) != 0)
        return gguf_fail_memory(err);
    return 0;
}

/* Append the name and the payload to the storage. It may still move, so `key` gets only sizes. */
static int read_key(const struct reader *reader, struct gguf_str member, struct gguf_str json,
                    struct gguf_key *key, struct gguf_error *err)
{
    struct gguf_buf *storage = &reader->out->storage;
    size_t start = storage->n_bytes;
    struct gguf_json_entry entry = {0};
    int rc = check_member(reader, member, err);
    if (rc == 0)
        rc = gguf_json_read_entry(json, true, &entry, err);
    if (rc == 0 && !entry.type.bytes)
        rc = implied_form(reader, member, entry.value, &entry.form, err);
    if (rc == 0 && entry.name.bytes)
        rc = gguf_json_read_string(entry.name, storage, err);
    else if (rc == 0)
        gguf_buf_put(storage, member);
    key->name.n_bytes = storage->n_bytes - start;
    if (rc == 0)
        rc = gguf_json_read_value(entry.value, entry.form, 0, storage, err);
    key->value.type = gguf_form_type(entry.form);
    key->value.payload.n_bytes = storage->n_bytes - start - key->name.n_bytes;
    return rc < 0 ? gguf_fail(err, rc, "key %s: %s", gguf_quote(member).text, err->message) : 0;
}

static size_t count_members(struct gguf_str object)
{
    size_t n_items = 0;
    for (struct gguf_str item; gguf_json_next(&object, &item);)
        n_items++;
    return n_items / 2;
}

static int read_keys(const struct reader *reader, struct gguf_str object, struct gguf_error *err)
{
    struct gguf_key_list *out = reader->out;
    size_t n_members = count_members(object);
    if (n_members > GGUF_MAX_KEYS)
        return gguf_fail(err, -EFBIG, "a model has at most %d keys; remove some", GGUF_MAX_KEYS);
    out->keys = calloc(n_members + 1, sizeof *out->keys);
    if (!out->keys)
        return gguf_fail_memory(err);
    for (struct gguf_str quoted, json;
         gguf_json_next(&object, &quoted) && gguf_json_next(&object, &json);) {
        struct gguf_buf member = {0};
        gguf_json_unquote(quoted, &member);
        int rc = gguf_buf_check(&member, err);
        if (rc == 0)
            rc = read_key(reader, gguf_buf_str(&member), json, &out->keys[out->n_keys++], err);
        gguf_buf_free(&member);
        if (rc < 0)
            return rc;
    }
    if (out->storage.failed)
        return gguf_fail_memory(err);
    const char *at = gguf_buf_str(&out->storage).bytes;
    for (struct gguf_key *key = out->keys; key < out->keys + out->n_keys; key++) {
        key->name.bytes = at;
        key->value.payload.bytes = at + key->name.n_bytes;
        at += key->name.n_bytes + key->value.payload.n_bytes;
    }
    return 0;
}

static int check_start(struct gguf_str *text, struct gguf_error *err)
{
    if (text->n_bytes > GGUF_MAX_JSON_BYTES)
        return gguf_fail(err, -EFBIG,
                         "the JSON is longer than %zu MiB; write large keys through metadata/",
                         GGUF_MAX_JSON_BYTES >> 20);
    return gguf_lines_start(text, err);
}

static int fail_not_object(struct gguf_error *err)
{
    return gguf_fail(err, -EBADMSG,
                     "the text is not a JSON object of keys; start from what metadata.json shows");
}

int gguf_json_parse(struct gguf_str text, const struct gguf_key *old_keys, size_t n_old_keys,
                    struct gguf_key_list *out, struct gguf_error *err)
{
    struct reader reader = {.old_keys = old_keys, .seen = json_object(), .out = out};
    int rc = reader.seen ? check_start(&text, err) : gguf_fail_memory(err);
    if (rc == 0 && !gguf_str_starts(gguf_str_trim(text), "{"))
        rc = fail_not_object(err);
    if (rc == 0)
        rc = gguf_json_validate(&text, true, err);
    if (rc == 0)
        rc = index_keys(old_keys, n_old_keys, &reader.old_names, err);
    if (rc == 0)
        rc = read_keys(&reader, text, err);
    gguf_index_free(&reader.old_names);
    json_decref(reader.seen);
    return rc;
}

/* Whether the outermost brace has been closed. */
static bool is_closed(struct gguf_str text)
{
    size_t depth = 0;
    for (struct gguf_str token; (token = gguf_json_token(&text)).n_bytes > 0;) {
        if (gguf_json_starts(token, '{'))
            depth++;
        else if (gguf_json_starts(token, '}') && --depth == 0)
            return true;
    }
    return false;
}

/* Whether to look for the end of the object after this write. That costs a pass over the draft,
 * so a long one is looked at only after a write that is a fair share of it, or that ends with a
 * brace at the start of a line, as every pretty-printer ends. */
static bool may_have_ended(struct gguf_str draft, size_t n_checked)
{
    enum {
        SHORT_DRAFT_BYTES = 1 << 16,
        FAIR_SHARE = 16
    };
    struct gguf_str fresh =
        gguf_str_trim((struct gguf_str){draft.bytes + n_checked, draft.n_bytes - n_checked});
    if (!gguf_str_ends(fresh, "}"))
        return false;
    struct gguf_str text = {draft.bytes, fresh.bytes + fresh.n_bytes - draft.bytes};
    return text.n_bytes <= SHORT_DRAFT_BYTES || fresh.n_bytes >= text.n_bytes / FAIR_SHARE ||
           gguf_str_ends(text, "\n}") || gguf_str_ends(text, "}}");
}

int gguf_json_check(struct gguf_str draft, size_t n_checked, const struct gguf_key *old_keys,
                    size_t n_old_keys, struct gguf_error *err)
{
    enum {
        OPENING_BYTES = 64
    };
    if (gguf_lines_may_be_mark(draft))
        return 0;
    struct gguf_str text = draft;
    int rc = check_start(&text, err);
    if (rc < 0)
        return rc;
    struct gguf_str opening =
        gguf_str_trim((struct gguf_str){text.bytes, GGUF_MIN(text.n_bytes, OPENING_BYTES)});
    if (opening.n_bytes > 0 && opening.bytes[0] != '{')
        return fail_not_object(err);
    if (!may_have_ended(draft, n_checked) || !is_closed(text))
        return 0;
    struct gguf_key_list keys = {0};
    rc = gguf_json_parse(draft, old_keys, n_old_keys, &keys, err);
    gguf_key_list_free(&keys);
    return rc;
}
