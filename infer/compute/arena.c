/* The memory that holds a model's matrices, and keeping them from one snapshot to the next.
 *
 * Matrices lie side by side in regions. One that is freed gives its pages back, and its addresses
 * go with the last matrix of its region. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "infer/compute/storage.h"

#define HUGE_PAGE_BYTES ((size_t)2 << 20)
/* Only the pages that are written take memory. */
#define REGION_BYTES ((size_t)64 << 20)

struct region {
    struct region *next;
    uint8_t *bytes;
    size_t n_bytes;
    size_t n_used;
    size_t n_matrices;
};

STAILQ_HEAD(matrices, infer_matrix);

struct infer_arena {
    struct region *regions; /* newest first */
    struct matrices used;
    struct matrices spare; /* in the order in which they were made, and so will be asked for */
    struct infer_residents residents;
};

struct infer_arena *infer_arena_new(void)
{
    struct infer_arena *arena = calloc(1, sizeof *arena);
    if (arena) {
        STAILQ_INIT(&arena->used);
        STAILQ_INIT(&arena->spare);
        TAILQ_INIT(&arena->residents.queue);
    }
    return arena;
}

void infer_arena_set_cache_bytes(struct infer_arena *arena, int64_t n_bytes)
{
    arena->residents.max_bytes = n_bytes;
}

static struct region *add_region(struct infer_arena *arena, size_t n_bytes)
{
    struct region *region = calloc(1, sizeof *region);
    if (!region)
        return NULL;
    n_bytes = gguf_round_up(GGUF_MAX(n_bytes, REGION_BYTES), HUGE_PAGE_BYTES);
    region->bytes = mmap(NULL, n_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (region->bytes == MAP_FAILED) {
        free(region);
        return NULL;
    }
    (void)madvise(region->bytes, n_bytes, MADV_HUGEPAGE); /* small pages are only slower */
    region->n_bytes = n_bytes;
    region->next = arena->regions;
    arena->regions = region;
    return region;
}

static uint8_t *allocate(struct infer_arena *arena, size_t n_bytes)
{
    struct region *region = arena->regions;
    while (region && region->n_bytes - region->n_used < n_bytes + INFER_PREFETCH_BYTES)
        region = region->next;
    if (!region && !(region = add_region(arena, n_bytes + INFER_PREFETCH_BYTES)))
        return NULL;
    uint8_t *bytes = region->bytes + region->n_used;
    region->n_used += gguf_round_up(n_bytes, 64);
    region->n_matrices++;
    return bytes;
}

static void release(struct infer_arena *arena, const uint8_t *bytes, size_t n_bytes)
{
    struct region **link = &arena->regions;
    while ((uintptr_t)bytes - (uintptr_t)(*link)->bytes >= (*link)->n_bytes)
        link = &(*link)->next;
    struct region *region = *link;
    size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE), offset = bytes - region->bytes;
    size_t start = gguf_round_up(offset, page_bytes),
           end = (offset + n_bytes) / page_bytes * page_bytes;
    if (--region->n_matrices == 0) {
        *link = region->next;
        munmap(region->bytes, region->n_bytes);
        free(region);
    } else if (start < end) {
        (void)madvise(region->bytes + start, end - start, MADV_DONTNEED);
    }
}

static void free_matrix(struct infer_arena *arena, struct infer_matrix *matrix)
{
    if (matrix->residency.residents) {
        infer_residents_evict(matrix);
        arena->residents.n_matrices--;
    } else if (matrix->panels) {
        release(arena, matrix->panels, matrix->n_bytes);
    }
    gguf_snapshot_unref(matrix->source.snapshot);
    free(matrix);
}

static struct infer_matrix *take_first(struct matrices *list)
{
    struct infer_matrix *matrix = STAILQ_FIRST(list);
    if (matrix)
        STAILQ_REMOVE_HEAD(list, in_arena);
    return matrix;
}

void infer_arena_free(struct infer_arena *arena)
{
    if (!arena)
        return;
    STAILQ_CONCAT(&arena->spare, &arena->used);
    infer_arena_end_reuse(arena);
    free(arena);
}

struct infer_matrix *infer_arena_add(struct infer_arena *arena, const struct infer_matrix *matrix)
{
    struct infer_matrix *copy = malloc(sizeof *copy);
    if (!copy)
        return NULL;
    *copy = *matrix;
    if (copy->source.residence == INFER_CACHED) {
        copy->residency.residents = &arena->residents;
        arena->residents.n_matrices++;
    } else if (copy->n_bytes > 0 && !(copy->panels = allocate(arena, copy->n_bytes))) {
        free(copy);
        return NULL;
    }
    gguf_snapshot_ref(copy->source.snapshot);
    STAILQ_INSERT_TAIL(&arena->used, copy, in_arena);
    return copy;
}

static int compare_ids(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

static void add_id(struct gguf_buf *ids, const struct gguf_tensor *tensor)
{
    gguf_buf_append(ids, &tensor->content_id, sizeof tensor->content_id);
}

int infer_arena_begin_reuse(struct infer_arena *arena, const struct gguf_snapshot *snapshot,
                            struct gguf_error *err)
{
    struct gguf_buf ids = {0};
    for (size_t i = 0; i < snapshot->n_tensors; i++) {
        const struct gguf_adapted *adapted = snapshot->tensors[i].adapted;
        add_id(&ids, &snapshot->tensors[i]);
        for (size_t j = 0; adapted && j < adapted->n_terms; j++) {
            add_id(&ids, &adapted->plain);
            add_id(&ids, adapted->terms[j].a);
            add_id(&ids, adapted->terms[j].b);
        }
    }
    int rc = gguf_buf_check(&ids, err);
    size_t n_ids = ids.n_bytes / sizeof(uint64_t);
    if (n_ids > 0)
        qsort(ids.bytes, n_ids, sizeof(uint64_t), compare_ids);
    for (struct infer_matrix *matrix; (matrix = take_first(&arena->used));) {
        if (n_ids > 0 &&
            bsearch(&matrix->content_id, ids.bytes, n_ids, sizeof(uint64_t), compare_ids))
            STAILQ_INSERT_TAIL(&arena->spare, matrix, in_arena);
        else
            free_matrix(arena, matrix);
    }
    gguf_buf_free(&ids);
    return rc;
}

static bool fits(const struct infer_matrix *matrix, const struct infer_matrix_source *source)
{
    return matrix->content_id == source->tensor->content_id &&
           matrix->source.first_row == source->first_row &&
           matrix->source.n_rows == source->n_rows && matrix->source.residence == source->residence;
}

struct infer_matrix *infer_arena_reuse(struct infer_arena *arena,
                                       const struct infer_matrix_source *source)
{
    struct infer_matrix *matrix = STAILQ_FIRST(&arena->spare);
    while (matrix && !fits(matrix, source))
        matrix = STAILQ_NEXT(matrix, in_arena);
    if (!matrix)
        return NULL;
    STAILQ_REMOVE(&arena->spare, matrix, infer_matrix, in_arena);
    STAILQ_INSERT_TAIL(&arena->used, matrix, in_arena);
    if (matrix->source.snapshot) {
        gguf_snapshot_ref(source->snapshot);
        gguf_snapshot_unref(matrix->source.snapshot);
        matrix->source = *source;
    }
    matrix->n_terms = 0;
    return matrix;
}

void infer_arena_end_reuse(struct infer_arena *arena)
{
    for (struct infer_matrix *matrix; (matrix = take_first(&arena->spare));)
        free_matrix(arena, matrix);
}
