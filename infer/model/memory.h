/* How much of a model may stay in memory. */
#ifndef INFER_MODEL_MEMORY_H
#define INFER_MODEL_MEMORY_H

#include <stdint.h>

/* In bytes, from the least of the machine's memory, the control groups' and `ulimit -d`. */
int64_t infer_room_for_weights(void);

#endif
