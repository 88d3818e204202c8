/* Gathering changes to keys, and guarding those that describe the layout. */
#include <stdlib.h>

#include "gguf/layout.h"
#include "gguf/split.h"
#include "gguf/store/changes.h"

struct gguf_new_name {
    struct gguf_new_name *next;
    char bytes[];
};

int gguf_edit_new(struct gguf_snapshot *base, struct gguf_edit **out, struct gguf_error *err)
{
    struct gguf_edit *edit = calloc(1, sizeof *edit);
    if (!edit)
        return gguf_fail_memory(err);
    edit->base = gguf_snapshot_ref(base);
    edit->keys = calloc(base->n_keys + 1, sizeof *edit->keys);
    edit->shards = calloc(base->n_shards, sizeof *edit->shards);
    if (!edit->keys || !edit->shards) {
        gguf_edit_free(edit);
        return gguf_fail_memory(err);
    }
    edit->n_keys = base->n_keys;
    memcpy(edit->keys, base->keys, base->n_keys * sizeof *edit->keys);
    *out = edit;
    return 0;
}

void gguf_edit_free(struct gguf_edit *edit)
{
    if (!edit)
        return;
    for (size_t i = 0; edit->shards && i < edit->base->n_shards; i++)
        free(edit->shards[i].tensors);
    for (struct gguf_new_name *name = edit->new_names, *next; name; name = next) {
        next = name->next;
        free(name);
    }
    gguf_snapshot_unref(edit->base);
    free(edit->keys);
    free(edit->shards);
    free(edit->puts);
    free(edit);
}

int gguf_edit_check_key(struct gguf_str name, struct gguf_error *err)
{
    const char *reason = NULL;
    if (gguf_str_is(name, GGUF_KEY_ALIGNMENT))
        reason = "says where every tensor lies; convert the model again for another alignment";
    else if (gguf_str_is(name, GGUF_KEY_DATA_OFFSET))
        reason = "says where the tensor data starts, and ggufs keeps it right; leave it as it is";
    else if (gguf_str_starts(name, GGUF_SPLIT_PREFIX))
        reason = "ties shards together; for other shards use model.gguf or export/shards/";
    else if (gguf_str_is(name, GGUF_KEY_SPARE))
        reason = "is the room that ggufs keeps for edits; write compact to ctl to remove it";
    return reason ? gguf_fail(err, -EPERM, "the key %s %s", gguf_quote(name).text, reason) : 0;
}

static bool is_layout_key(struct gguf_str name)
{
    return gguf_edit_check_key(name, NULL) < 0;
}

/* Its place, or n_keys. */
static size_t find_key(const struct gguf_edit *edit, struct gguf_str name, size_t nth)
{
    size_t place = 0;
    while (place < edit->n_keys && !(gguf_str_equal(edit->keys[place].name, name) && nth-- == 0))
        place++;
    return place;
}

static int fail_no_key(struct gguf_str name, struct gguf_error *err)
{
    return gguf_fail(err, -ENOENT, "the model has no key %s", gguf_quote(name).text);
}

static int check_name(struct gguf_str name, struct gguf_error *err)
{
    if (name.n_bytes == 0)
        return gguf_fail(err, -EINVAL, "a name cannot be empty; give it one");
    if (name.n_bytes > GGUF_MAX_NAME_BYTES)
        return gguf_fail(err, -ENAMETOOLONG, "the name %s is longer than %d bytes; shorten it",
                         gguf_quote(name).text, GGUF_MAX_NAME_BYTES);
    return 0;
}

int gguf_edit_keep_name(struct gguf_edit *edit, struct gguf_str *name, struct gguf_error *err)
{
    int rc = check_name(*name, err);
    if (rc < 0)
        return rc;
    struct gguf_new_name *copy = malloc(sizeof *copy + name->n_bytes);
    if (!copy)
        return gguf_fail_memory(err);
    name->bytes = memcpy(copy->bytes, name->bytes, name->n_bytes);
    copy->next = edit->new_names;
    edit->new_names = copy;
    return 0;
}

/* Whether a layout key that has the value `old`, or is absent, may take `value`. */
static bool keeps_layout(const struct gguf_edit *edit, struct gguf_str name,
                         const struct gguf_value *old, const struct gguf_value *value)
{
    uint64_t number, old_number;
    if (old && gguf_value_equal(old, value))
        return true;
    if (!gguf_value_uint(value, &number))
        return false;
    if (gguf_str_is(name, GGUF_KEY_ALIGNMENT))
        return number == edit->base->shards[0].header->alignment;
    return gguf_value_uint(old, &old_number) && number == old_number;
}

int gguf_edit_set(struct gguf_edit *edit, struct gguf_str name, size_t nth,
                  const struct gguf_value *value, size_t place, struct gguf_error *err)
{
    size_t found = find_key(edit, name, nth);
    const struct gguf_value *old = found < edit->n_keys ? &edit->keys[found].value : NULL;
    if (!old && nth > 0)
        return fail_no_key(name, err);
    int rc = keeps_layout(edit, name, old, value) ? 0 : gguf_edit_check_key(name, err);
    if (rc >= 0 && !old)
        rc = check_name(name, err);
    if (rc < 0)
        return rc;
    if (!old) {
        struct gguf_key *keys = reallocarray(edit->keys, edit->n_keys + 1, sizeof *keys);
        if (!keys)
            return gguf_fail_memory(err);
        found = GGUF_MIN(place, edit->n_keys);
        memmove(keys + found + 1, keys + found, (edit->n_keys++ - found) * sizeof *keys);
        edit->keys = keys;
    }
    edit->keys[found] = (struct gguf_key){name, *value};
    return 0;
}

/* The place of a key that may lose its name. Only the first of equal names gives the layout. */
static int find_free_key(const struct gguf_edit *edit, struct gguf_str name, size_t nth,
                         size_t *place, struct gguf_error *err)
{
    *place = find_key(edit, name, nth);
    if (*place == edit->n_keys)
        return fail_no_key(name, err);
    return nth == 0 ? gguf_edit_check_key(name, err) : 0;
}

int gguf_edit_remove(struct gguf_edit *edit, struct gguf_str name, size_t nth,
                     struct gguf_error *err)
{
    size_t place;
    int rc = find_free_key(edit, name, nth, &place, err);
    if (rc >= 0)
        memmove(edit->keys + place, edit->keys + place + 1,
                (--edit->n_keys - place) * sizeof *edit->keys);
    return rc;
}

int gguf_edit_rename(struct gguf_edit *edit, struct gguf_str name, size_t nth,
                     struct gguf_str new_name, struct gguf_error *err)
{
    size_t place;
    int rc = find_free_key(edit, name, nth, &place, err);
    if (rc >= 0)
        rc = gguf_edit_keep_name(edit, &new_name, err);
    if (rc >= 0)
        rc = gguf_edit_check_key(new_name, err);
    if (rc >= 0 && find_key(edit, new_name, 0) < edit->n_keys)
        rc = gguf_fail(err, -EEXIST, "the model has a key %s already; remove it first",
                       gguf_quote(new_name).text);
    if (rc >= 0)
        edit->keys[place].name = new_name;
    return rc;
}

/* For each first key of a name in the edit: how many more of that name a new list may have. */
struct allowance {
    struct gguf_index old_names, new_names;
    size_t *n_left; /* [edit->n_keys] */
};

static int admit_key(const struct gguf_edit *edit, struct allowance *allowance, struct gguf_key key,
                     struct gguf_key *kept, size_t *n_kept, struct gguf_error *err)
{
    int64_t old = gguf_index_find(&allowance->old_names, key.name);
    bool is_owed = old >= 0 && allowance->n_left[old] > 0;
    if (is_layout_key(key.name)) {
        const struct gguf_value *own = is_owed ? &edit->keys[old].value : NULL;
        bool is_harmless = keeps_layout(edit, key.name, own, &key.value);
        if (!is_owed && (old >= 0 || !is_harmless))
            return 0;
        if (!is_harmless)
            key.value = *own;
    }
    if (gguf_index_add(&allowance->new_names, key.name, *n_kept) != *n_kept && !is_owed)
        return gguf_fail(err, -EINVAL, "the key %s is listed twice; remove one of them",
                         gguf_quote(key.name).text);
    if (is_owed)
        allowance->n_left[old]--;
    kept[(*n_kept)++] = key;
    return old < 0 ? check_name(key.name, err) : 0;
}

/* Put back the layout keys that the list lacks, as near to their old places as may be. */
static void restore_layout_keys(const struct gguf_edit *edit, struct allowance *allowance,
                                struct gguf_key *kept, size_t *n_kept)
{
    for (size_t i = 0; i < edit->n_keys; i++) {
        struct gguf_key key = edit->keys[i];
        if (!is_layout_key(key.name) ||
            gguf_index_add(&allowance->new_names, key.name, *n_kept) != *n_kept)
            continue;
        size_t place = GGUF_MIN(i, *n_kept);
        memmove(kept + place + 1, kept + place, ((*n_kept)++ - place) * sizeof *kept);
        kept[place] = key;
    }
}

int gguf_edit_replace_keys(struct gguf_edit *edit, const struct gguf_key *keys, size_t n_keys,
                           struct gguf_error *err)
{
    struct allowance allowance = {.n_left = calloc(edit->n_keys + 1, sizeof(size_t))};
    struct gguf_key *kept = calloc(n_keys + edit->n_keys + 1, sizeof *kept);
    size_t n_kept = 0;
    int rc = kept && allowance.n_left ? 0 : gguf_fail_memory(err);
    if (rc >= 0)
        rc = gguf_index_init(&allowance.old_names, edit->n_keys, err);
    if (rc >= 0)
        rc = gguf_index_init(&allowance.new_names, n_keys + edit->n_keys, err);
    for (size_t i = 0; rc >= 0 && i < edit->n_keys; i++)
        allowance.n_left[gguf_index_add(&allowance.old_names, edit->keys[i].name, i)]++;
    for (size_t i = 0; rc >= 0 && i < n_keys; i++)
        rc = admit_key(edit, &allowance, keys[i], kept, &n_kept, err);
    if (rc >= 0) {
        restore_layout_keys(edit, &allowance, kept, &n_kept);
        free(edit->keys);
        edit->keys = kept;
        edit->n_keys = n_kept;
    } else {
        free(kept);
    }
    gguf_index_free(&allowance.old_names);
    gguf_index_free(&allowance.new_names);
    free(allowance.n_left);
    return rc;
}

static bool changes_keys(const struct gguf_edit *edit)
{
    const struct gguf_snapshot *base = edit->base;
    bool differs = edit->n_keys != base->n_keys;
    for (size_t i = 0; !differs && i < edit->n_keys; i++)
        differs = !gguf_str_equal(edit->keys[i].name, base->keys[i].name) ||
                  !gguf_value_equal(&edit->keys[i].value, &base->keys[i].value);
    return differs;
}

static bool changes_data(const struct gguf_edit *edit, size_t shard)
{
    struct gguf_header_fields new = gguf_edit_tensors(edit, shard);
    return !gguf_layout_same_data(&edit->base->shards[shard].header->fields, &new);
}

bool gguf_edit_changes(const struct gguf_edit *edit, size_t shard)
{
    const struct gguf_tensor_info *old = edit->base->shards[shard].header->fields.tensors;
    const struct gguf_shard_edit *edited = &edit->shards[shard];
    bool differs = changes_data(edit, shard) || (shard == 0 && changes_keys(edit));
    for (size_t i = 0; !differs && i < edited->n_tensors; i++)
        differs = !gguf_str_equal(edited->tensors[i].name, old[i].name);
    return differs;
}

bool gguf_edit_changes_data(const struct gguf_edit *edit)
{
    bool differs = edit->n_puts > 0;
    for (size_t i = 0; !differs && i < edit->base->n_shards; i++)
        differs = changes_data(edit, i);
    return differs;
}

static bool is_hidden(const struct gguf_snapshot *snapshot, struct gguf_str name)
{
    return gguf_str_is(name, GGUF_KEY_SPARE) ||
           (snapshot->is_split && gguf_str_starts(name, GGUF_SPLIT_PREFIX));
}

int gguf_edit_fields(const struct gguf_edit *edit, size_t shard, struct gguf_header_fields *fields,
                     struct gguf_key **keys, struct gguf_error *err)
{
    const struct gguf_header_fields *old = &edit->base->shards[shard].header->fields;
    struct gguf_key *merged = calloc(old->n_keys + edit->n_keys + 1, sizeof *merged);
    if (!merged)
        return gguf_fail_memory(err);
    /* Hidden keys keep their places, and the edit's keys fill the others in order. */
    size_t n_merged = 0, n_taken = 0, n_new = shard == 0 ? edit->n_keys : 0;
    for (size_t i = 0; i < old->n_keys; i++)
        if (shard > 0 || is_hidden(edit->base, old->keys[i].name))
            merged[n_merged++] = old->keys[i];
        else if (n_taken < n_new)
            merged[n_merged++] = edit->keys[n_taken++];
    while (n_taken < n_new)
        merged[n_merged++] = edit->keys[n_taken++];
    *fields = gguf_edit_tensors(edit, shard);
    fields->keys = *keys = merged;
    fields->n_keys = n_merged;
    return 0;
}
