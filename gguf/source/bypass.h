/* Reading sources past the page cache, for a caller whose output the kernel caches anyway. It adds
 * no pages to the cache and drops none. Any thread may use a bypass. */
#ifndef GGUF_SOURCE_BYPASS_H
#define GGUF_SOURCE_BYPASS_H

#include "gguf/source.h"

struct gguf_bypass;

/* NULL without memory. */
struct gguf_bypass *gguf_bypass_new(void);
void gguf_bypass_free(struct gguf_bypass *bypass);

/* As gguf_source_read, which is all that it does if `bypass` is NULL. */
int gguf_bypass_read(struct gguf_bypass *bypass, struct gguf_source *source, uint64_t offset,
                     void *bytes, size_t n_bytes, struct gguf_error *err);
/* Fetch what the reads so far will ask for next. Call it after reading, once nobody waits for the
 * calling thread. */
void gguf_bypass_read_ahead(struct gguf_bypass *bypass);

/* Whether the pinned bytes are known to be cached, so that reading them adds no pages. */
bool gguf_pin_is_cached(const struct gguf_pin *pin, size_t n_bytes);

#endif
