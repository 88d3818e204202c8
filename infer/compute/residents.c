/* A cache by frequency of use.
 *
 * By recency it would hold nothing of use: a step goes through the layers in order, so what was
 * used longest ago is wanted next. A matrix that is not admitted is streamed, which costs less than
 * to give it fresh pages. So it must be clearly more popular than those that it would replace. */
#include "infer/compute/residents.h"

#include <sys/mman.h>
#include <unistd.h>

#include "infer/compute/storage.h"

/* For each matrix. Enough that chance seldom decides, and a new topic takes over within an answer.
 */
#define ERA_USES 32
#define N_CHALLENGED 8

static int64_t mapped_bytes(const struct infer_matrix *matrix)
{
    return (int64_t)gguf_round_up(matrix->n_bytes, (size_t)getpagesize());
}

static uint64_t popularity(struct infer_matrix *matrix)
{
    struct infer_residency *residency = &matrix->residency;
    residency->n_uses >>= GGUF_MIN(residency->residents->era - residency->era, 63);
    residency->era = residency->residents->era;
    return residency->n_uses;
}

void infer_residents_evict(struct infer_matrix *matrix)
{
    struct infer_residents *residents = matrix->residency.residents;
    if (!matrix->panels)
        return;
    TAILQ_REMOVE(&residents->queue, matrix, residency.in_queue);
    munmap(matrix->panels, matrix->n_bytes);
    residents->n_bytes -= mapped_bytes(matrix);
    matrix->panels = NULL;
    matrix->is_packed = false;
}

/* The least used of the next few, which go to the back; NULL if there are none. */
static struct infer_matrix *find_weakest(struct infer_residents *residents)
{
    struct infer_matrix *weakest = TAILQ_FIRST(&residents->queue);
    for (size_t i = 0; weakest && i < N_CHALLENGED; i++) {
        struct infer_matrix *next = TAILQ_FIRST(&residents->queue);
        TAILQ_REMOVE(&residents->queue, next, residency.in_queue);
        TAILQ_INSERT_TAIL(&residents->queue, next, residency.in_queue);
        if (popularity(next) < popularity(weakest))
            weakest = next;
    }
    return weakest;
}

static void admit(struct infer_residents *residents, struct infer_matrix *matrix)
{
    while (residents->n_bytes + mapped_bytes(matrix) > residents->max_bytes) {
        struct infer_matrix *weakest = find_weakest(residents);
        if (!weakest || popularity(matrix) <= popularity(weakest) * 3 / 2 + 2)
            return;
        infer_residents_evict(weakest);
    }
    void *panels = mmap(NULL, matrix->n_bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (panels == MAP_FAILED)
        return;
    matrix->panels = panels;
    residents->n_bytes += mapped_bytes(matrix);
    TAILQ_INSERT_TAIL(&residents->queue, matrix, residency.in_queue);
}

void infer_residents_use(struct infer_matrix *matrix)
{
    struct infer_residents *residents = matrix->residency.residents;
    if (++residents->n_uses >= ERA_USES * residents->n_matrices) {
        residents->n_uses = 0;
        residents->era++;
    }
    matrix->residency.n_uses = popularity(matrix) + 1;
    if (!matrix->panels)
        admit(residents, matrix);
}
