/* Checking an importance matrix, and finding a tensor's entry in it. */
#include "gguf/source/imatrix.h"

#include <inttypes.h>
#include <stdlib.h>

#include "gguf/source/load.h"

#define SUMS ".in_sum2"
#define COUNTS ".counts"

static const char *path_of(const struct gguf_snapshot *imatrix)
{
    return imatrix->shards[0].source->address;
}

static uint64_t count_columns(const struct gguf_importance *importance)
{
    return importance->sums->n_elements / importance->counts->n_elements;
}

int gguf_importance_read(const struct gguf_importance *importance, uint64_t expert, float *columns,
                         struct gguf_error *err)
{
    uint64_t n_columns = count_columns(importance);
    float count = 0;
    int rc = gguf_tensor_read_values(importance->counts, expert, 1, &count, err);
    if (rc >= 0)
        rc = gguf_tensor_read_values(importance->sums, expert * n_columns, n_columns, columns, err);
    /* An expert that no token chose has nothing to tell its columns apart. */
    for (size_t i = 0; rc >= 0 && i < n_columns; i++)
        columns[i] = count == 0 ? 1 : columns[i] / count;
    return rc;
}

static bool is_numbers(const struct gguf_tensor *tensor)
{
    return tensor && tensor->type && tensor->type->block_elems == 1 && tensor->n_elements > 0;
}

static int check_entry(struct gguf_snapshot *imatrix, const struct gguf_tensor *sums,
                       struct gguf_error *err)
{
    struct gguf_str name = {sums->info.name.bytes, sums->info.name.n_bytes - strlen(SUMS)};
    struct gguf_importance entry = {imatrix, sums, NULL};
    int rc = gguf_snapshot_find_suffixed(imatrix, name, COUNTS, &entry.counts, err);
    bool is_sound = is_numbers(sums) && is_numbers(entry.counts) &&
                    sums->n_elements % entry.counts->n_elements == 0;
    float *columns = is_sound ? calloc(count_columns(&entry), sizeof *columns) : NULL;
    if (is_sound && !columns)
        return gguf_fail_memory(err);
    for (size_t expert = 0; rc >= 0 && is_sound && expert < entry.counts->n_elements; expert++) {
        rc = gguf_importance_read(&entry, expert, columns, err);
        for (size_t i = 0; i < count_columns(&entry); i++)
            is_sound &= columns[i] >= 0 && columns[i] <= GGUF_MAX_IMPORTANCE;
    }
    free(columns);
    if (rc >= 0 && !is_sound)
        return gguf_fail(err, -EBADMSG,
                         "the importance matrix %s lacks counts for %s, or has a value there that "
                         "is negative, huge or NaN; make it again with llama-imatrix",
                         path_of(imatrix), gguf_quote(name).text);
    return rc;
}

size_t gguf_imatrix_n_entries(const struct gguf_snapshot *imatrix)
{
    size_t n_entries = 0;
    for (size_t i = 0; i < imatrix->n_tensors; i++)
        n_entries += gguf_str_ends(imatrix->tensors[i].info.name, SUMS);
    return n_entries;
}

int gguf_imatrix_load(const char *path, struct gguf_snapshot **out, struct gguf_error *err)
{
    struct gguf_snapshot *imatrix = NULL;
    int rc = gguf_load(path, NULL, &imatrix, err);
    if (rc == -EMEDIUMTYPE)
        return gguf_fail(err, rc,
                         "the importance matrix %s is not a GGUF; if it has the older format, "
                         "convert it with llama-imatrix --in-file %s -o NEW.gguf",
                         path, path);
    if (rc >= 0 && gguf_imatrix_n_entries(imatrix) == 0)
        rc = gguf_fail(err, -EINVAL,
                       "%s is not an importance matrix, since it has no " SUMS
                       " tensors; name a file that llama-imatrix wrote",
                       path);
    for (size_t i = 0; rc >= 0 && i < imatrix->n_tensors; i++)
        if (gguf_str_ends(imatrix->tensors[i].info.name, SUMS))
            rc = check_entry(imatrix, &imatrix->tensors[i], err);
    if (rc < 0)
        gguf_snapshot_unref(imatrix);
    else
        *out = imatrix;
    return rc;
}

int gguf_importance_find(struct gguf_snapshot *imatrix, const struct gguf_tensor *tensor,
                         struct gguf_importance *out, struct gguf_error *err)
{
    const struct gguf_tensor_info *info = &tensor->info;
    struct gguf_importance found = {.imatrix = imatrix};
    *out = (struct gguf_importance){0};
    int rc = gguf_snapshot_find_suffixed(imatrix, info->name, SUMS, &found.sums, err);
    if (rc >= 0)
        rc = gguf_snapshot_find_suffixed(imatrix, info->name, COUNTS, &found.counts, err);
    if (rc < 0 || !found.sums || !found.counts || info->n_dims < 2 || tensor->n_elements == 0)
        return rc;
    if (count_columns(&found) == info->dims[0] &&
        found.sums->n_elements == tensor->n_elements / info->dims[1])
        *out = found;
    /* Some have the embedding's entry by token, which llama-quantize passes over too. */
    else if (!gguf_str_is(info->name, GGUF_TOKEN_EMBEDDING))
        return gguf_fail(err, -EINVAL,
                         "the importance matrix %s has %" PRIu64 " values for tensor %s, which "
                         "needs %" PRIu64 "; use one that was made for this model",
                         path_of(imatrix), found.sums->n_elements, gguf_quote(info->name).text,
                         tensor->n_elements / info->dims[1]);
    return 0;
}
