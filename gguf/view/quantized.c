/* The keys of a quantised model, and a recoded source for each tensor whose type changes. */
#include "gguf/view/quantized.h"

#include <stdlib.h>

#include "gguf/layout.h"
#include "gguf/source/recode.h"
#include "gguf/view/export.h"

#define IMATRIX_PREFIX "quantize.imatrix."

enum {
    MAX_NEW_KEYS = 6,
};

/* The keys of the result, with the payloads of those that are new. */
struct key_list {
    struct gguf_key *keys;
    size_t n_keys;
    char numbers[MAX_NEW_KEYS][4];
    size_t n_numbers;
    struct gguf_buf file_name;
};

static void add_number(struct key_list *list, const char *name, uint64_t number)
{
    list->keys[list->n_keys++] =
        gguf_number_key(name, GGUF_VALUE_U32, number, list->numbers[list->n_numbers++]);
}

/* The file is named without its folder, which would tell those who download the model of the
 * publisher's machine. */
static void add_imatrix_keys(struct key_list *list, const struct gguf_snapshot *imatrix)
{
    gguf_put_string(&list->file_name, gguf_str_of(gguf_source_name(imatrix->shards[0].source)));
    list->keys[list->n_keys++] = (struct gguf_key){
        gguf_str_of(IMATRIX_PREFIX "file"), {GGUF_VALUE_STRING, gguf_buf_str(&list->file_name)}};
    struct gguf_array datasets;
    struct gguf_value dataset;
    if (gguf_value_array(gguf_snapshot_value(imatrix, "imatrix.datasets"), &datasets) &&
        gguf_array_next(&datasets, &dataset))
        list->keys[list->n_keys++] =
            (struct gguf_key){gguf_str_of(IMATRIX_PREFIX "dataset"), dataset};
    add_number(list, IMATRIX_PREFIX "entries_count", gguf_imatrix_n_entries(imatrix));
    uint64_t n_chunks;
    if (gguf_value_uint(gguf_snapshot_value(imatrix, "imatrix.chunk_count"), &n_chunks))
        add_number(list, IMATRIX_PREFIX "chunks_count", n_chunks);
}

static int list_keys(const struct gguf_snapshot *snapshot, const struct gguf_mix *mix,
                     const struct gguf_snapshot *imatrix, struct key_list *list,
                     struct gguf_error *err)
{
    static const char version[] = "general.quantization_version", file_type[] = "general.file_type";
    if (!(list->keys = calloc(snapshot->n_keys + MAX_NEW_KEYS, sizeof *list->keys)))
        return gguf_fail_memory(err);
    for (size_t i = 0; i < snapshot->n_keys; i++) {
        struct gguf_str name = snapshot->keys[i].name;
        if (!gguf_str_is(name, version) && !gguf_str_is(name, file_type) &&
            !gguf_str_is(name, GGUF_KEY_ALIGNMENT) &&
            !(imatrix && gguf_str_starts(name, IMATRIX_PREFIX)))
            list->keys[list->n_keys++] = snapshot->keys[i];
    }
    add_number(list, version, GGUF_QUANTIZATION_VERSION);
    add_number(list, file_type, mix->file_type);
    if (imatrix)
        add_imatrix_keys(list, imatrix);
    return gguf_buf_check(&list->file_name, err);
}

int gguf_quantized_check_imatrix(const struct gguf_snapshot *snapshot,
                                 struct gguf_snapshot *imatrix, struct gguf_error *err)
{
    bool has_any = false;
    for (size_t i = 0; i < snapshot->n_tensors; i++) {
        struct gguf_importance importance;
        int rc = gguf_importance_find(imatrix, &snapshot->tensors[i], &importance, err);
        if (rc < 0)
            return rc;
        has_any |= importance.sums != NULL;
    }
    return has_any ? 0
                   : gguf_fail(err, -EINVAL,
                               "the importance matrix %s names none of the model's tensors; use "
                               "one that was made for this model",
                               imatrix->shards[0].source->address);
}

/* Afterwards the caller has a reference to the tensor's source, unless it fails. */
static int recode(struct gguf_tensor *tensor, struct gguf_recoding recoding,
                  struct gguf_snapshot *imatrix, struct gguf_error *err)
{
    if (tensor->info.type_id == recoding.type_id) {
        gguf_source_ref(tensor->source);
        return 0;
    }
    int rc = gguf_tensor_check_decodable(tensor, err);
    if (rc >= 0 && imatrix)
        rc = gguf_importance_find(imatrix, tensor, &recoding.importance, err);
    return rc < 0 ? rc : gguf_recode(tensor, &recoding, tensor, err);
}

int gguf_export_quantized(struct gguf_snapshot *snapshot, const struct gguf_mix *mix,
                          struct gguf_snapshot *imatrix, enum gguf_order order,
                          struct gguf_view **out, struct gguf_error *err)
{
    size_t n_tensors = snapshot->n_tensors, n_held = 0;
    struct key_list list = {0};
    struct gguf_tensor *tensors = calloc(n_tensors + 1, sizeof *tensors);
    uint32_t *type_ids = calloc(n_tensors + 1, sizeof *type_ids);
    int rc =
        tensors && type_ids ? gguf_export_check_complete(snapshot, err) : gguf_fail_memory(err);
    if (rc >= 0)
        rc = list_keys(snapshot, mix, imatrix, &list, err);
    if (rc >= 0) {
        memcpy(tensors, snapshot->tensors, n_tensors * sizeof *tensors);
        gguf_mix_choose(mix, snapshot, imatrix != NULL, tensors, type_ids);
    }
    for (; rc >= 0 && n_held < n_tensors; n_held += rc >= 0)
        rc = recode(&tensors[n_held], (struct gguf_recoding){type_ids[n_held], .order = order},
                    imatrix, err);
    struct gguf_header_fields fields = {
        .order = order, .n_keys = list.n_keys, .keys = list.keys, .n_tensors = n_tensors};
    if (rc >= 0)
        rc = gguf_export_packed(snapshot, fields, tensors, out, err);
    while (n_held > 0)
        gguf_source_unref(tensors[--n_held].source);
    gguf_buf_free(&list.file_name);
    free(list.keys);
    free(type_ids);
    free(tensors);
    return rc;
}
