/* How much of a model may stay in memory. */
#include "infer/model/memory.h"

#include <sys/resource.h>
#include <unistd.h>

#include "gguf/base/bytes.h"
#include "infer/compute/cgroup.h"

/* For buffers, stacks and OpenBLAS. A quarter of the rest is left to caches and other programs. */
#define RESERVED_BYTES ((int64_t)384 << 20)

int64_t infer_room_for_weights(void)
{
    uint64_t machine = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t container = infer_cgroup_limits().memory_bytes;
    struct rlimit process = {RLIM_INFINITY, RLIM_INFINITY};
    (void)getrlimit(RLIMIT_DATA, &process);
    uint64_t least = GGUF_MIN(GGUF_MIN(machine, container), process.rlim_cur);
    return ((int64_t)least - RESERVED_BYTES) / 4 * 3;
}
