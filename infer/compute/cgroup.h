/* What control groups allow this process: the tightest limit of its group and of every ancestor
 * that it can see, in version 2 and in version 1. */
#ifndef INFER_COMPUTE_CGROUP_H
#define INFER_COMPUTE_CGROUP_H

#include <stdint.h>

/* UINT64_MAX where there is no limit. */
struct infer_cgroup_limits {
    uint64_t memory_bytes;
    uint64_t n_cpus; /* the quota, rounded up */
};

/* It reads several files, so it is not for every step. */
struct infer_cgroup_limits infer_cgroup_limits(void);

#endif
