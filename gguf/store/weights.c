/* A save is compared with the VERSIONS of its tensor that are at hand. A block that has the values
 * of one takes its bytes, since encoding them again might round them again. And a PAGE of blocks
 * is stored only if neither the present tensor nor the model's own has it. */
#include "gguf/store/weights.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "gguf/base/parallel.h"
#include "gguf/layout.h"
#include "gguf/source/local.h"
#include "gguf/store/commit.h"
#include "gguf/store/revision.h"

enum {
    PAGE_ELEMS = 2048,
    TASK_ELEMS = 16 * PAGE_ELEMS,
    N_TASKS = 64,
    CHUNK_ELEMS = N_TASKS * TASK_ELEMS,
    TOLERATED_LOSS_PERCENT = 10,
};

enum version {
    ORIGINAL,
    PRESENT,
    SEEN,
    N_VERSIONS,
    NEW = N_VERSIONS,
};

/* Of the change that was asked for: its square, and its product with the change that was made. */
struct change {
    double asked, made;
};

struct save {
    const struct gguf_content *content;
    const struct gguf_type *type;
    const struct gguf_tensor *versions[N_VERSIONS]; /* NULL unless of that type, and whole */
    struct gguf_runs changed;                       /* of elements, in whole blocks */

    /* The chunk in hand. */
    uint64_t first, end;
    char *blocks;
    uint8_t origins[CHUNK_ELEMS / PAGE_ELEMS]; /* the version that has each page */
    struct change changes[N_TASKS];            /* summed over all chunks */
};

/* One task's part of the chunk. Counts and indices are of elements. */
struct part {
    const struct save *save;
    uint64_t first;
    size_t n_elements, n_known[N_VERSIONS];
    char *blocks, *known[N_VERSIONS];
    struct change *change;
    float wanted[TASK_ELEMS], decoded[TASK_ELEMS];
    bool is_kept[TASK_ELEMS]; /* by block */
};

static size_t size_of(const struct save *save, uint64_t n_elements)
{
    return n_elements / save->type->block_elems * save->type->block_bytes;
}

static const float *decode(struct part *part, const char *blocks, size_t start, size_t end)
{
    const struct gguf_type *type = part->save->type;
    type->dequantize(blocks + size_of(part->save, start), part->decoded + start,
                     (end - start) / type->block_elems);
    return part->decoded;
}

static int check_values(const struct part *part, const float *values, size_t start, size_t end,
                        float largest, struct gguf_error *err)
{
    size_t bad = start + gguf_find_beyond(values + start, end - start, largest);
    return bad == end ? 0
                      : gguf_layout_fail_value(&part->save->content->tensor.info, part->save->type,
                                               part->first + bad, values[bad], err);
}

static void keep_blocks(struct part *part, enum version version, size_t start, size_t end)
{
    const struct gguf_type *type = part->save->type;
    end = GGUF_MIN(end, part->n_known[version]);
    const float *values = start < end ? decode(part, part->known[version], start, end) : NULL;
    for (size_t at = start, block = start / type->block_elems; at < end;
         at += type->block_elems, block++) {
        size_t n_equal = 0;
        while (n_equal < type->block_elems && values[at + n_equal] == part->wanted[at + n_equal])
            n_equal++;
        if (part->is_kept[block] || n_equal < type->block_elems)
            continue;
        part->is_kept[block] = true;
        memcpy(part->blocks + block * type->block_bytes,
               part->known[version] + block * type->block_bytes, type->block_bytes);
    }
}

static void measure_change(struct part *part, size_t start, size_t end)
{
    enum version before = part->n_known[SEEN] > 0 ? SEEN : PRESENT;
    end = GGUF_MIN(end, part->n_known[before]);
    float old[PAGE_ELEMS];
    for (size_t at = start, n_here; at < end; at += n_here) {
        n_here = GGUF_MIN(end - at, PAGE_ELEMS);
        memcpy(old, decode(part, part->known[before], at, at + n_here) + at, n_here * sizeof *old);
        const float *made = decode(part, part->blocks, at, at + n_here) + at;
        struct change change = {0};
        for (size_t i = 0; i < n_here; i++) {
            double asked = (double)part->wanted[at + i] - old[i];
            change.asked += asked * asked;
            change.made += asked * ((double)made[i] - old[i]);
        }
        part->change->asked += change.asked;
        part->change->made += change.made;
    }
}

static int encode(struct part *part, size_t start, size_t end, struct gguf_error *err)
{
    const struct save *save = part->save;
    size_t block_elems = save->type->block_elems;
    int rc = gguf_tensor_read_values(&save->content->tensor, part->first + start, end - start,
                                     part->wanted + start, err);
    /* A lone number is encoded as it was decoded. */
    if (rc >= 0 && block_elems > 1) {
        keep_blocks(part, PRESENT, start, end);
        keep_blocks(part, SEEN, start, end);
        keep_blocks(part, ORIGINAL, start, end);
    }
    for (size_t from = start, to; rc >= 0 && from < end; from = to + block_elems) {
        const bool *kept =
            memchr(&part->is_kept[from / block_elems], true, (end - from) / block_elems);
        to = kept ? (size_t)(kept - part->is_kept) * block_elems : end;
        rc = check_values(part, part->wanted, from, to, save->type->encoder->largest, err);
        if (rc >= 0 && from < to) {
            save->type->encoder->encode(part->wanted + from, NULL,
                                        part->blocks + size_of(save, from),
                                        (to - from) / block_elems);
            measure_change(part, from, to);
        }
    }
    return rc;
}

static int read_versions(struct part *part, struct gguf_error *err)
{
    const struct save *save = part->save;
    size_t block_elems = save->type->block_elems;
    int rc = 0;
    for (enum version i = 0; rc >= 0 && i < N_VERSIONS; i++) {
        const struct gguf_tensor *version = save->versions[i];
        part->known[i] = (char *)(part + 1) + i * size_of(save, TASK_ELEMS);
        if (!version || version->n_elements <= part->first)
            continue;
        part->n_known[i] = GGUF_MIN(part->n_elements, version->n_elements - part->first);
        rc = gguf_tensor_read_blocks(version, part->first / block_elems,
                                     part->n_known[i] / block_elems, part->known[i], err);
    }
    return rc;
}

static int make_blocks(struct part *part, struct gguf_error *err)
{
    const struct save *save = part->save;
    const struct gguf_tensor *content = &save->content->tensor;
    int rc = 0;
    for (size_t at = 0; rc >= 0 && at < part->n_elements;) {
        struct gguf_run run =
            gguf_runs_at(&save->changed, part->first + at, part->first + part->n_elements);
        char *blocks = part->blocks + size_of(save, at);
        if (run.position == GGUF_GAP)
            memcpy(blocks, part->known[PRESENT] + size_of(save, at), size_of(save, run.n_bytes));
        else if (content->type == save->type)
            rc = gguf_tensor_read_blocks(content, run.offset / save->type->block_elems,
                                         run.n_bytes / save->type->block_elems, blocks, err);
        else
            rc = encode(part, at, at + run.n_bytes, err);
        at += run.n_bytes;
    }
    return rc;
}

static bool has_page(const struct part *part, enum version version, size_t start, size_t end)
{
    size_t offset = size_of(part->save, start);
    return end <= part->n_known[version] &&
           memcmp(part->blocks + offset, part->known[version] + offset,
                  size_of(part->save, end - start)) == 0;
}

static bool is_unchanged(const struct save *save, uint64_t start, uint64_t end)
{
    struct gguf_run run = gguf_runs_at(&save->changed, start, end);
    return run.position == GGUF_GAP && run.n_bytes == end - start;
}

static int make_pages(void *context, size_t task, struct gguf_error *err)
{
    struct save *save = context;
    uint64_t first = save->first + task * TASK_ELEMS, end = GGUF_MIN(first + TASK_ELEMS, save->end);
    uint8_t *origins = &save->origins[task * (TASK_ELEMS / PAGE_ELEMS)];
    memset(origins, PRESENT, TASK_ELEMS / PAGE_ELEMS);
    if (is_unchanged(save, first, end))
        return 0;
    struct part *part = malloc(sizeof *part + N_VERSIONS * size_of(save, TASK_ELEMS));
    if (!part)
        return gguf_fail_memory(err);
    memset(part->n_known, 0, sizeof part->n_known);
    memset(part->is_kept, false, sizeof part->is_kept);
    part->save = save;
    part->first = first;
    part->n_elements = end - first;
    part->blocks = save->blocks + size_of(save, first - save->first);
    part->change = &save->changes[task];
    int rc = read_versions(part, err);
    if (rc >= 0)
        rc = make_blocks(part, err);
    for (size_t at = 0; rc >= 0 && at < part->n_elements; at += PAGE_ELEMS, origins++) {
        size_t stop = GGUF_MIN(at + PAGE_ELEMS, part->n_elements);
        *origins = has_page(part, PRESENT, at, stop)    ? PRESENT
                   : has_page(part, ORIGINAL, at, stop) ? ORIGINAL
                                                        : NEW;
        if (*origins == NEW && save->content->tensor.type == save->type)
            rc = check_values(part, decode(part, part->blocks, at, stop), at, stop, FLT_MAX, err);
    }
    free(part);
    return rc;
}

static int store_pages(struct gguf_store *store, const struct save *save, struct gguf_runs *runs,
                       struct gguf_error *err)
{
    int rc = 0;
    size_t n_elements = save->end - save->first;
    for (size_t start = 0, end; rc >= 0 && start < n_elements; start = end) {
        enum version origin = save->origins[start / PAGE_ELEMS];
        for (end = start; end < n_elements && save->origins[end / PAGE_ELEMS] == origin;)
            end = GGUF_MIN(end + PAGE_ELEMS, n_elements);
        struct gguf_run run = {size_of(save, save->first + start), size_of(save, end - start),
                               GGUF_GAP};
        char *blocks = save->blocks + size_of(save, start);
        if (origin == NEW && store->snapshot->order != GGUF_HOST_ORDER)
            gguf_type_swap(save->type, blocks, (end - start) / save->type->block_elems);
        if (origin == NEW)
            rc = gguf_datafile_append(&store->data, (struct gguf_str){blocks, run.n_bytes},
                                      &run.position, err);
        if (origin == ORIGINAL)
            run.position = GGUF_IN_MODEL + save->versions[ORIGINAL]->offset + run.offset;
        if (rc >= 0)
            rc = gguf_runs_put(runs, run, err);
    }
    return rc;
}

static int store_chunks(struct gguf_store *store, struct save *save, struct gguf_runs *runs,
                        struct gguf_error *err)
{
    uint64_t n_elements = save->content->tensor.n_elements;
    struct gguf_progress progress = {GGUF_WAY_OVERLAY, true,
                                     .n_bytes_total = size_of(save, n_elements)};
    int rc = 0;
    for (; rc >= 0 && save->end < n_elements; save->first = save->end) {
        save->end = GGUF_MIN(save->first + CHUNK_ELEMS, n_elements);
        if (is_unchanged(save, save->first, save->end))
            continue;
        progress.n_bytes_done = size_of(save, save->first);
        rc = gguf_store_show_progress(store, &progress)
                 ? gguf_parallel((save->end - save->first - 1) / TASK_ELEMS + 1, make_pages, save,
                                 err)
                 : gguf_fail(err, -EINTR, "the save was interrupted, and the model is as it was");
        if (rc >= 0)
            rc = store_pages(store, save, runs, err);
    }
    progress.is_running = false;
    gguf_store_show_progress(store, &progress);
    return rc;
}

static void find_versions(const struct gguf_store *store, const struct gguf_put *put,
                          struct save *save)
{
    const struct gguf_tensor *original =
        gguf_snapshot_tensor(store->original, put->content.tensor.info.name);
    const struct gguf_tensor *seen = put->content.seen;
    const struct gguf_tensor *versions[N_VERSIONS] = {
        [ORIGINAL] = original && original->shard == put->shard ? original : NULL,
        [PRESENT] = put->replaced,
        [SEEN] =
            seen && !(put->replaced && put->replaced->content_id == seen->content_id) ? seen : NULL,
    };
    for (enum version i = 0; i < N_VERSIONS; i++)
        if (versions[i] && versions[i]->type == save->type && !versions[i]->is_cut)
            save->versions[i] = versions[i];
}

static int find_changed(struct save *save, struct gguf_error *err)
{
    const struct gguf_content *content = save->content;
    const struct gguf_tensor *present = save->versions[PRESENT];
    uint64_t n_elements = content->tensor.n_elements, block_elems = save->type->block_elems;
    if (!content->changed || !present || present->n_elements != n_elements)
        return gguf_runs_put(&save->changed, (struct gguf_run){0, n_elements, 0}, err);
    int rc = 0;
    for (size_t i = 0; rc >= 0 && i < content->changed->count; i++) {
        struct gguf_run run = gguf_runs_item(content->changed, i);
        uint64_t start = run.offset - run.offset % block_elems;
        uint64_t end = gguf_round_up(run.offset + run.n_bytes, block_elems);
        rc = gguf_runs_put(&save->changed, (struct gguf_run){start, end - start, start}, err);
    }
    return rc;
}

/* Rounding also adds noise, but that is not lost: only the part along the change counts. */
static unsigned find_loss(const struct save *save)
{
    struct change sum = {0};
    for (size_t i = 0; i < N_TASKS; i++) {
        sum.asked += save->changes[i].asked;
        sum.made += save->changes[i].made;
    }
    double percent = sum.asked > 0 ? 100 * (1 - sum.made / sum.asked) : 0;
    return percent > TOLERATED_LOSS_PERCENT ? (unsigned)lround(fmin(percent, 100)) : 0;
}

/* What it has beyond all versions is certain to be stored. */
static int check_space(const struct gguf_store *store, const struct save *save,
                       struct gguf_error *err)
{
    uint64_t n_bytes = size_of(save, save->content->tensor.n_elements), n_known = 0;
    for (enum version i = 0; i < N_VERSIONS; i++)
        n_known = GGUF_MAX(n_known, save->versions[i] ? save->versions[i]->n_bytes : 0);
    return gguf_commit_check_space(gguf_local_backing(store->overlay),
                                   n_bytes - GGUF_MIN(n_bytes, n_known), err);
}

int gguf_weights_write(struct gguf_store *store, const struct gguf_put *put, uint64_t *offset,
                       struct gguf_error *err)
{
    struct save save = {.content = &put->content, .type = gguf_type_find(put->content.type_id)};
    struct gguf_runs runs = {0};
    uint64_t n_elements = put->content.tensor.n_elements;
    find_versions(store, put, &save);
    save.blocks = malloc(size_of(&save, GGUF_MIN(n_elements, CHUNK_ELEMS)));
    int rc = save.blocks ? find_changed(&save, err) : gguf_fail_memory(err);
    if (rc >= 0)
        rc = check_space(store, &save, err);
    if (rc >= 0)
        rc = store_chunks(store, &save, &runs, err);
    if (rc >= 0)
        rc = gguf_revision_write(&store->data, save.versions[PRESENT], &runs,
                                 size_of(&save, n_elements), find_loss(&save), offset, err);
    gguf_runs_free(&runs);
    gguf_runs_free(&save.changed);
    free(save.blocks);
    return rc;
}
