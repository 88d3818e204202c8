/* Keeping the cache's folder within its size, whichever processes write it. */
#ifndef GGUF_REMOTE_USAGE_H
#define GGUF_REMOTE_USAGE_H

#include <stdint.h>

#define GGUF_NOTE_SUFFIX ".note"

/* What stays when the folder is full. The rest is freed at once, so that it is seldom listed. */
static inline uint64_t gguf_usage_kept(uint64_t max_bytes)
{
    return max_bytes - max_bytes / 10;
}

/* Make room for n_bytes, and return a descriptor that keeps other writers out until it is closed.
 * Or -1 and errno, which is EFBIG if they would not fit an empty folder. */
int gguf_usage_reserve(int folder, uint64_t max_bytes, uint64_t n_bytes);

#endif
