/* Gathering changes to tensors. */
#include <inttypes.h>
#include <stdlib.h>

#include "gguf/layout.h"
#include "gguf/store/changes.h"

struct gguf_header_fields gguf_edit_tensors(const struct gguf_edit *edit, size_t shard)
{
    struct gguf_header_fields fields = edit->base->shards[shard].header->fields;
    if (edit->shards[shard].tensors) {
        fields.tensors = edit->shards[shard].tensors;
        fields.n_tensors = edit->shards[shard].n_tensors;
    }
    return fields;
}

static bool find_tensor(const struct gguf_edit *edit, struct gguf_str name, size_t nth,
                        size_t *shard, size_t *place)
{
    for (*shard = 0; *shard < edit->base->n_shards; ++*shard) {
        struct gguf_header_fields fields = gguf_edit_tensors(edit, *shard);
        for (*place = 0; *place < fields.n_tensors; ++*place)
            if (gguf_str_equal(fields.tensors[*place].name, name) && nth-- == 0)
                return true;
    }
    return false;
}

static int fail_no_tensor(struct gguf_str name, struct gguf_error *err)
{
    return gguf_fail(err, -ENOENT, "the model has no tensor %s", gguf_quote(name).text);
}

/* The shard's tensors may be changed after this. */
static int claim_shard(struct gguf_edit *edit, size_t index, struct gguf_error *err)
{
    struct gguf_shard_edit *shard = &edit->shards[index];
    if (shard->tensors)
        return 0;
    const struct gguf_header_fields *fields = &edit->base->shards[index].header->fields;
    shard->tensors = calloc(fields->n_tensors + 1, sizeof *shard->tensors);
    if (!shard->tensors)
        return gguf_fail_memory(err);
    memcpy(shard->tensors, fields->tensors, fields->n_tensors * sizeof *shard->tensors);
    shard->n_tensors = fields->n_tensors;
    return 0;
}

/* Give the tensor's place among those of its shard, which is claimed. */
static int claim_tensor(struct gguf_edit *edit, struct gguf_str name, size_t nth,
                        struct gguf_shard_edit **out, size_t *place, struct gguf_error *err)
{
    size_t index;
    if (!find_tensor(edit, name, nth, &index, place))
        return fail_no_tensor(name, err);
    *out = &edit->shards[index];
    return claim_shard(edit, index, err);
}

int gguf_edit_rename_tensor(struct gguf_edit *edit, struct gguf_str name, size_t nth,
                            struct gguf_str new_name, struct gguf_error *err)
{
    struct gguf_shard_edit *shard;
    size_t index, place;
    if (find_tensor(edit, new_name, 0, &index, &place))
        return gguf_fail(err, -EEXIST, "the model has a tensor %s already; choose another name",
                         gguf_quote(new_name).text);
    int rc = gguf_edit_keep_name(edit, &new_name, err);
    if (rc >= 0)
        rc = claim_tensor(edit, name, nth, &shard, &place, err);
    if (rc >= 0)
        shard->tensors[place].name = new_name;
    return rc;
}

int gguf_edit_remove_tensor(struct gguf_edit *edit, struct gguf_str name, size_t nth,
                            struct gguf_error *err)
{
    struct gguf_shard_edit *shard;
    size_t place;
    int rc = claim_tensor(edit, name, nth, &shard, &place, err);
    if (rc >= 0)
        memmove(shard->tensors + place, shard->tensors + place + 1,
                (--shard->n_tensors - place) * sizeof *shard->tensors);
    return rc;
}

int gguf_content_check(const struct gguf_content *content, struct gguf_error *err)
{
    const struct gguf_tensor *tensor = &content->tensor;
    const struct gguf_type *type = gguf_type_find(content->type_id);
    struct gguf_quoted name = gguf_quote(tensor->info.name);
    uint64_t width = gguf_layout_dim(&tensor->info, 0);
    if (type && width % type->block_elems != 0)
        return gguf_fail(err, -EINVAL,
                         "tensor %s would have rows of %" PRIu64 " values, and %s needs a multiple "
                         "of %" PRIu32 "; choose another shape, or a type such as F16",
                         name.text, width, type->name, type->block_elems);
    if (!type || !tensor->type)
        return gguf_fail(err, -ENOTSUP,
                         "tensor %s has a layout (type %" PRIu32
                         ") that ggufs does not know, and so "
                         "cannot check; change it with the program that made it",
                         name.text, tensor->info.type_id);
    if (tensor->n_elements == 0 || tensor->is_cut)
        return gguf_fail(err, -EINVAL, "tensor %s would have %s; give it all of them, or remove it",
                         name.text, tensor->is_cut ? "only some of its values" : "no values");
    return type == tensor->type ? 0 : gguf_tensor_check_encodable(&tensor->info, type, err);
}

static int add_tensor(struct gguf_edit *edit, struct gguf_put *put, size_t *place,
                      struct gguf_error *err)
{
    const struct gguf_content *content = &put->content;
    put->shard = content->seen ? content->seen->shard : edit->base->n_shards - 1;
    size_t n_tensors = gguf_edit_tensors(edit, put->shard).n_tensors;
    *place = content->seen ? GGUF_MIN(content->seen_place, n_tensors) : n_tensors;
    int rc = put->nth > 0 ? fail_no_tensor(content->tensor.info.name, err)
                          : gguf_edit_keep_name(edit, &put->content.tensor.info.name, err);
    if (rc >= 0)
        rc = claim_shard(edit, put->shard, err);
    if (rc < 0)
        return rc;
    struct gguf_shard_edit *shard = &edit->shards[put->shard];
    struct gguf_tensor_info *tensors = reallocarray(shard->tensors, n_tensors + 1, sizeof *tensors);
    if (!tensors)
        return gguf_fail_memory(err);
    memmove(tensors + *place + 1, tensors + *place, (n_tensors - *place) * sizeof *tensors);
    *shard = (struct gguf_shard_edit){tensors, n_tensors + 1};
    return 0;
}

int gguf_edit_put_tensor(struct gguf_edit *edit, const struct gguf_content *content, size_t nth,
                         struct gguf_error *err)
{
    struct gguf_put *puts = reallocarray(edit->puts, edit->n_puts + 1, sizeof *puts);
    if (!puts)
        return gguf_fail_memory(err);
    edit->puts = puts;
    struct gguf_str name = content->tensor.info.name;
    struct gguf_put put = {*content, gguf_snapshot_namesake(edit->base, name, nth), .nth = nth};
    size_t place;
    int rc = gguf_content_check(content, err);
    if (rc >= 0 && put.replaced)
        rc = gguf_tensor_check_unadapted(put.replaced, err);
    if (rc >= 0)
        rc = find_tensor(edit, name, nth, &put.shard, &place) ? claim_shard(edit, put.shard, err)
                                                              : add_tensor(edit, &put, &place, err);
    if (rc < 0)
        return rc;
    struct gguf_tensor_info *info = &edit->shards[put.shard].tensors[place];
    *info = put.content.tensor.info;
    info->type_id = content->type_id;
    puts[edit->n_puts++] = put;
    return 0;
}

void gguf_edit_set_offset(const struct gguf_edit *edit, const struct gguf_put *put, uint64_t offset)
{
    size_t shard, place;
    if (find_tensor(edit, put->content.tensor.info.name, put->nth, &shard, &place))
        edit->shards[shard].tensors[place].offset = offset;
}
