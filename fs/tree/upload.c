/* Reading a spool as a tensor. A raw file has the type and shape of the tensor that it replaces,
 * and an array brings its own shape. */
#include "fs/tree/upload.h"

#include <float.h>
#include <inttypes.h>
#include <stdlib.h>

#include "fs/tree/spool.h"
#include "fs/tree/tensors.h"
#include "fs/tree/walk.h"
#include "gguf/layout.h"
#include "gguf/source/npy_file.h"

#define NPY_SUFFIX ".npy"
#define WIDEST_BYTES 8
#define CHECKED_ELEMS 16384

struct fs_upload {
    struct fs_tree *tree;
    bool is_npy;
    struct fs_spool *spool;
    bool is_whole; /* it replaces all of the tensor, and not only the bytes that were written */

    struct gguf_buf name; /* empty until it is aimed, unless `seen` has it */
    struct fs_node seen;  /* the file as it was then, or {0} */
    bool replaces_removed;
    struct gguf_tensor_info declared; /* no type is GGUF_N_TYPE_IDS, and no shape NULL */
    uint64_t declared_dims[GGUF_MAX_DIMS];

    struct gguf_npy npy; /* as last parsed; n_bytes is 0 before that */
    uint64_t n_checked;  /* of its elements */
};

static const struct gguf_tensor *seen_tensor(const struct fs_upload *upload)
{
    return upload->seen.kind ? fs_tensor_of(&upload->seen) : NULL;
}

static struct gguf_str name_of(const struct fs_upload *upload)
{
    return upload->seen.kind ? seen_tensor(upload)->info.name : gguf_buf_str(&upload->name);
}

static int start(const struct fs_node *node, const struct fs_kind *kind, struct gguf_view *view,
                 struct fs_upload **out, struct gguf_error *err)
{
    struct fs_spool *spool;
    int rc = fs_spool_new(node->tree->store, view, &spool, err);
    if (rc < 0)
        return rc;
    if (!(*out = malloc(sizeof **out))) {
        gguf_source_unref(&spool->source);
        return gguf_fail_memory(err);
    }
    **out = (struct fs_upload){node->tree, kind->bytes.upload == FS_UPLOAD_NPY, spool, !view,
                               .declared.type_id = GGUF_N_TYPE_IDS};
    return 0;
}

int fs_upload_new(const struct fs_node *dir, struct fs_upload **out, struct gguf_error *err)
{
    const struct fs_kind *kind = dir->kind->directory.item_kind;
    int rc = fs_tree_check_writable(dir->tree, kind, err);
    return rc < 0 ? rc : start(dir, kind, NULL, out, err);
}

int fs_upload_aim(struct fs_upload *upload, const struct fs_node *dir, const char *file_name,
                  const struct fs_node *former, struct gguf_error *err)
{
    fs_node_release(&upload->seen);
    gguf_buf_free(&upload->name);
    upload->seen = fs_node_copy(dir);
    int rc = fs_node_descend(&upload->seen, file_name, err);
    if (rc != -ENOENT)
        return rc;
    fs_node_release(&upload->seen);
    upload->seen = fs_node_copy(former);
    upload->replaces_removed = former->kind != NULL;
    fs_name_unescape(file_name, &upload->name);
    if (upload->is_npy && !gguf_str_ends(gguf_buf_str(&upload->name), NPY_SUFFIX))
        return gguf_fail(err, -EINVAL,
                         "the name of a file here is its tensor's and " NPY_SUFFIX "; add that");
    if (upload->is_npy)
        gguf_buf_cut(&upload->name, upload->name.n_bytes - strlen(NPY_SUFFIX));
    return gguf_buf_check(&upload->name, err);
}

int fs_upload_open(const struct fs_node *file, bool truncates, struct fs_upload **out,
                   struct gguf_error *err)
{
    const struct gguf_tensor *tensor = fs_tensor_of(file);
    struct gguf_view *view = NULL;
    int rc = fs_tree_check_writable(file->tree, file->kind, err);
    if (rc == 0)
        rc = gguf_tensor_check_unadapted(tensor, err);
    if (rc == 0 && file->kind->bytes.upload == FS_UPLOAD_NPY && tensor->type &&
        !tensor->type->numpy_code)
        rc = gguf_tensor_check_encodable(&tensor->info, tensor->type, err);
    if (rc == 0 && !truncates)
        rc = file->kind->bytes.open(file, &view, err);
    if (rc == 0)
        rc = start(file, file->kind, view, out, err);
    if (rc == 0)
        (*out)->seen = fs_node_copy(file);
    return rc;
}

void fs_upload_free(struct fs_upload *upload)
{
    if (!upload)
        return;
    gguf_source_unref(&upload->spool->source);
    gguf_buf_free(&upload->name);
    fs_node_release(&upload->seen);
    free(upload);
}

uint64_t fs_upload_size(const struct fs_upload *upload)
{
    return upload->spool->n_bytes;
}

int fs_upload_read(struct fs_upload *upload, uint64_t offset, void *bytes, size_t n_bytes,
                   struct gguf_error *err)
{
    return gguf_source_read(&upload->spool->source, offset, bytes, n_bytes, err);
}

int fs_upload_declare(struct fs_upload *upload, const char *attribute, struct gguf_str value,
                      struct gguf_error *err)
{
    if (!upload->is_whole)
        return 1;
    if (strcmp(attribute, FS_TYPE_ATTRIBUTE) == 0)
        return gguf_layout_parse_type(value, &upload->declared.type_id, err);
    if (strcmp(attribute, FS_SHAPE_ATTRIBUTE) == 0)
        return gguf_layout_parse_shape(value, &upload->declared, upload->declared_dims, err);
    return strcmp(attribute, FS_OFFSET_ATTRIBUTE) == 0 ? 0 : -ENOTSUP;
}

/* ---- What it amounts to. `old` is the tensor that it replaces, or NULL. ---- */

static int describe_raw(struct fs_upload *upload, const struct gguf_tensor *old,
                        struct gguf_content *out, struct gguf_error *err)
{
    const struct gguf_tensor_info *declared = &upload->declared;
    if (!old && (!declared->dims || declared->type_id == GGUF_N_TYPE_IDS))
        return gguf_fail(err, -ENOENT,
                         "there is no such tensor, and bytes alone have no type or shape; add it "
                         "as npy/NAME.npy, or with ggufs cp");
    struct gguf_tensor *tensor = &out->tensor;
    tensor->info = declared->dims || !old ? *declared : old->info;
    out->type_id = tensor->info.type_id =
        old && declared->type_id == GGUF_N_TYPE_IDS ? old->info.type_id : declared->type_id;
    tensor->n_elements = gguf_tensor_n_elements(&tensor->info);
    tensor->type = gguf_layout_measure(&tensor->info, &tensor->n_bytes);
    struct gguf_snapshot *snapshot = gguf_store_snapshot(upload->tree->store);
    tensor->order = fs_options_order(upload->tree->options, snapshot->order);
    gguf_snapshot_unref(snapshot);
    tensor->source = gguf_source_ref(&upload->spool->source);
    return 0;
}

static int parse_header(struct fs_upload *upload, uint64_t n_present, struct gguf_error *err)
{
    char header[GGUF_NPY_MAX_HEADER_BYTES];
    struct gguf_npy before = upload->npy;
    size_t n_bytes = GGUF_MIN(n_present, sizeof header);
    int rc = fs_upload_read(upload, 0, header, n_bytes, err);
    if (rc == 0)
        rc = gguf_npy_parse((struct gguf_str){header, n_bytes}, &upload->npy, err);
    /* Under another header, the bytes that were not written are other values. */
    const struct gguf_npy *npy = &upload->npy;
    upload->is_whole |= before.n_bytes > 0 &&
                        (npy->n_bytes != before.n_bytes || npy->width != before.width ||
                         npy->kind != before.kind || npy->order != before.order || npy->is_fortran);
    return rc;
}

static int describe_array(struct fs_upload *upload, const struct gguf_tensor *old,
                          struct gguf_content *out, struct gguf_error *err)
{
    const struct gguf_npy *npy = &upload->npy;
    out->type_id = upload->declared.type_id != GGUF_N_TYPE_IDS ? upload->declared.type_id
                   : old                                       ? old->info.type_id
                   : npy->kind == 'f' && npy->width == 2       ? GGUF_F16
                                                               : GGUF_F32;
    return gguf_npy_tensor(npy, &upload->spool->source, &out->tensor, err);
}

static int check_size(const struct fs_upload *upload, const struct gguf_content *content,
                      uint64_t n_bytes, bool is_final, struct gguf_error *err)
{
    uint64_t n_needed = upload->is_npy ? upload->npy.n_bytes : content->tensor.n_bytes;
    /* cp -a gives the type after the bytes. */
    bool may_widen =
        !upload->is_npy && upload->is_whole && upload->declared.type_id == GGUF_N_TYPE_IDS;
    if (is_final ? n_bytes == n_needed
                 : n_bytes <= (may_widen ? WIDEST_BYTES * content->tensor.n_elements : n_needed))
        return 0;
    int code = n_bytes < n_needed ? -ENODATA : -EFBIG;
    if (upload->is_npy)
        return gguf_fail(err, code,
                         "the .npy file %s the %" PRIu64 " bytes that its header calls for, so "
                         "nothing was saved; write one whole array",
                         code == -EFBIG ? "goes on past" : "is cut short of", n_needed);
    return gguf_fail(err, code,
                     "a %s tensor of shape %s has %" PRIu64 " bytes, not %" PRIu64
                     "%s, so nothing was saved; %s",
                     content->tensor.type->name, gguf_layout_shape(&content->tensor.info).text,
                     n_needed, n_bytes, is_final ? "" : " or more",
                     code == -EFBIG ? "for another type or shape use npy/ or ggufs cp"
                                    : "write all of them, or a part with dd conv=notrunc");
}

/* For a file of n_bytes. The caller unrefs out->tensor.source in any case. */
static int describe(struct fs_upload *upload, const struct gguf_tensor *old, uint64_t n_bytes,
                    bool is_final, struct gguf_content *out, struct gguf_error *err)
{
    *out = (struct gguf_content){0};
    int rc = (upload->is_npy ? describe_array : describe_raw)(upload, old, out, err);
    out->tensor.info.name = name_of(upload);
    if (rc == 0)
        rc = gguf_content_check(out, err);
    return rc < 0 ? rc : check_size(upload, out, n_bytes, is_final, err);
}

/* ---- Writing ---- */

static int check_numbers(struct fs_upload *upload, const struct gguf_tensor *array,
                         uint64_t n_present, struct gguf_error *err)
{
    float values[CHECKED_ELEMS];
    uint64_t end = (n_present - array->offset) / array->type->block_bytes;
    for (size_t n_values; upload->n_checked < end; upload->n_checked += n_values) {
        n_values = GGUF_MIN(end - upload->n_checked, CHECKED_ELEMS);
        int rc = gguf_tensor_read_values(array, upload->n_checked, n_values, values, err);
        if (rc < 0)
            return rc;
        size_t bad = gguf_find_beyond(values, n_values, FLT_MAX);
        if (bad < n_values)
            return gguf_layout_fail_value(&array->info, array->type, upload->n_checked + bad,
                                          values[bad], err);
    }
    return 0;
}

/* It is about to have n_bytes, or has. Values are looked at only as they come in order, since a
 * program that maps the file may yet mend them. */
static int check_so_far(struct fs_upload *upload, uint64_t n_bytes, struct gguf_error *err)
{
    const struct fs_spool *spool = upload->spool;
    struct gguf_run opening = gguf_runs_at(&spool->written, 0, UINT64_MAX);
    uint64_t n_present = opening.position == GGUF_GAP ? 0 : opening.n_bytes;
    bool is_aimed = upload->seen.kind || upload->name.n_bytes > 0;
    struct gguf_error cause;
    int rc = upload->is_npy && upload->npy.n_bytes == 0
                 ? parse_header(upload, GGUF_MAX(n_present, spool->n_kept), &cause)
                 : 0;
    struct gguf_content content = {0};
    if (rc == 0 && is_aimed)
        rc = describe(upload, seen_tensor(upload), n_bytes, false, &content, &cause);
    if (rc == 0 && upload->is_npy && upload->is_whole && content.tensor.source == &spool->source &&
        n_present > content.tensor.offset)
        rc = check_numbers(upload, &content.tensor, n_present, &cause);
    gguf_source_unref(content.tensor.source);
    /* The rest of a header may yet come, and so may a type and a shape. */
    return rc == 0 || rc == -ENODATA || rc == -ENOENT ? 0 : gguf_fail(err, rc, "%s", cause.message);
}

int fs_upload_write(struct fs_upload *upload, uint64_t offset, struct gguf_str bytes,
                    struct gguf_error *err)
{
    int rc = check_so_far(upload, offset + bytes.n_bytes, err);
    if (rc == 0)
        rc = fs_spool_write(upload->spool, offset, bytes, err);
    if (rc == 0 && upload->is_npy && upload->npy.n_bytes > 0 && offset < upload->npy.header_bytes)
        parse_header(upload, upload->spool->n_bytes, NULL);
    return rc < 0 || !upload->is_npy ? rc : check_so_far(upload, upload->spool->n_bytes, err);
}

int fs_upload_resize(struct fs_upload *upload, uint64_t n_bytes, struct gguf_error *err)
{
    upload->is_whole |= n_bytes != upload->spool->n_bytes;
    if (n_bytes < upload->npy.header_bytes)
        upload->npy.n_bytes = upload->n_checked = 0;
    int rc = fs_spool_resize(upload->spool, n_bytes, err);
    return rc < 0 ? rc : check_so_far(upload, n_bytes, err);
}

/* ---- Saving ---- */

static int find_changed(const struct fs_upload *upload, const struct gguf_tensor *tensor,
                        struct gguf_runs *elements, struct gguf_error *err)
{
    const struct gguf_runs *unsaved = &upload->spool->unsaved;
    const struct gguf_type *type = tensor->type;
    uint64_t start = upload->npy.header_bytes;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < unsaved->count; i++) {
        struct gguf_run run = gguf_runs_item(unsaved, i);
        uint64_t from = GGUF_MAX(run.offset, start) - start,
                 to = GGUF_MAX(run.offset + run.n_bytes, start) - start;
        uint64_t first = from / type->block_bytes * type->block_elems;
        uint64_t end = (to + type->block_bytes - 1) / type->block_bytes * type->block_elems;
        rc = gguf_runs_put(elements, (struct gguf_run){first, end - first, first}, err);
    }
    return rc;
}

static int put(struct fs_upload *upload, struct fs_node *root, struct gguf_content *content,
               size_t nth, struct gguf_error *err)
{
    content->seen = seen_tensor(upload);
    content->seen_place = content->seen ? fs_tensor_place(&upload->seen) : 0;
    root->undo_step = upload->replaces_removed ? upload->seen.undo_step : 0;
    int rc = fs_tensor_put(root, content, nth, err);
    upload->replaces_removed &= rc < 0;
    return rc;
}

int fs_upload_save(struct fs_upload *upload, struct gguf_error *err)
{
    struct fs_node root = fs_node_root(upload->tree);
    size_t nth = upload->seen.kind ? fs_tensor_nth(&upload->seen) : 0;
    const struct gguf_tensor *old = gguf_snapshot_namesake(root.snapshot, name_of(upload), nth);
    /* Raw bytes that were not written are of the type that they had at the open. */
    if (!old || (!upload->is_npy && upload->spool->n_kept > 0))
        old = seen_tensor(upload);
    struct gguf_content content = {0};
    struct gguf_runs changed = {0};
    int rc = upload->is_npy ? parse_header(upload, upload->spool->n_bytes, err) : 0;
    if (rc == 0)
        rc = describe(upload, old, upload->spool->n_bytes, true, &content, err);
    if (rc == 0 && !upload->is_whole) {
        content.changed = &changed;
        rc = find_changed(upload, &content.tensor, &changed, err);
    }
    if (rc == 0)
        rc = put(upload, &root, &content, nth, err);
    if (rc == 0)
        gguf_runs_free(&upload->spool->unsaved);
    gguf_runs_free(&changed);
    gguf_source_unref(content.tensor.source);
    fs_node_release(&root);
    return rc;
}

int fs_upload_give_up(struct fs_upload *upload, struct gguf_error *err)
{
    if (!upload->replaces_removed)
        return 0;
    struct fs_node root = fs_node_root(upload->tree);
    const struct gguf_tensor *tensor = fs_tensor_of(&upload->seen);
    struct gguf_content content = {*tensor, .type_id = tensor->info.type_id};
    int rc = gguf_snapshot_tensor(root.snapshot, tensor->info.name)
                 ? 0
                 : put(upload, &root, &content, 0, err);
    fs_node_release(&root);
    return rc;
}
