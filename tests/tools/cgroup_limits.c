/* Prints the memory and the CPUs that control groups allow, and the room that leaves for weights.
 */
#include <inttypes.h>
#include <stdio.h>

#include "infer/compute/cgroup.h"
#include "infer/model/memory.h"

int main(void)
{
    struct infer_cgroup_limits limits = infer_cgroup_limits();
    printf("%" PRIu64 " %" PRIu64 " %" PRId64 "\n", limits.memory_bytes, limits.n_cpus,
           infer_room_for_weights());
    return 0;
}
