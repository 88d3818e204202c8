/* The F16 keys and values of one layer of one sequence, in blocks of positions.
 *
 * Memory grows with use. With a window, blocks that fall out of it are used again, as in a ring.
 * The cache keeps no length: to cut it back, attend at an earlier position. */
#ifndef INFER_COMPUTE_KV_H
#define INFER_COMPUTE_KV_H

#include "gguf/base/bytes.h"

#define INFER_MAX_HEAD_SIZE 512
#define INFER_MAX_KEY_SIZE (2 * INFER_MAX_HEAD_SIZE) /* a compressed one has a rotated part too */

struct infer_kv_shape {
    size_t n_heads;
    size_t d_key;   /* 1 to INFER_MAX_KEY_SIZE */
    size_t d_value; /* 1 to INFER_MAX_HEAD_SIZE */
    size_t window;  /* position p sees p - window + 1 to p; 0 sees everything */
};

struct infer_kv;

/* Both return NULL if out of memory. */
struct infer_kv *infer_kv_new(const struct infer_kv_shape *shape);
/* A cache that holds only what is needed to resume at `position`, which `kv` can do. The two
 * share memory, so one thread at a time may copy, free or attend in either. */
struct infer_kv *infer_kv_copy(const struct infer_kv *kv, size_t position);
void infer_kv_free(struct infer_kv *kv);

/* Roughly what it takes once it has that many positions. */
size_t infer_kv_bytes(const struct infer_kv *kv, size_t n_positions);

/* Whether everything that `position` sees of the earlier positions, once written, is still held.
 * Always so with no window, for position 0, and from the start of the latest batch on. */
bool infer_kv_can_resume(const struct infer_kv *kv, size_t position);

#endif
