/* Which experts stay in memory when not all can: those that are used most. */
#ifndef INFER_COMPUTE_RESIDENTS_H
#define INFER_COMPUTE_RESIDENTS_H

#include <stdint.h>
#include <sys/queue.h>

struct infer_matrix;

struct infer_residents {
    TAILQ_HEAD(, infer_matrix) queue; /* those with panels, in their turn to be challenged */
    int64_t max_bytes;
    int64_t n_bytes;
    uint64_t n_matrices; /* that compete */
    uint64_t n_uses;     /* in this era */
    uint64_t era;
};

struct infer_residency {
    struct infer_residents *residents; /* NULL if the matrix does not compete */
    TAILQ_ENTRY(infer_matrix) in_queue;
    uint64_t n_uses; /* halved with each era */
    uint64_t era;    /* up to which that has been done */
};

/* Count a use of the matrix. It may get panels, to be packed, and others may lose theirs. */
void infer_residents_use(struct infer_matrix *matrix);
/* Free its panels, if it has any. */
void infer_residents_evict(struct infer_matrix *matrix);

#endif
