/* Reading sources past the page cache, for a caller whose output the kernel caches anyway. It adds
 * no pages to the cache and drops none. Any thread may use a bypass. */
#ifndef GGUF_SOURCE_BYPASS_H
#define GGUF_SOURCE_BYPASS_H

#include <sys/uio.h>

#include "gguf/source.h"

struct gguf_bypass;

/* NULL without memory. */
struct gguf_bypass *gguf_bypass_new(void);
void gguf_bypass_free(struct gguf_bypass *bypass);

typedef void gguf_parts_fn(void *context, const struct iovec *parts, size_t n_parts);

/* Call `take` once with a range of the source's data, uncopied. Returns false instead if the range
 * is to be read in the ordinary way: it is cached already, it cannot be had past the cache, or
 * `bypass` is NULL. That may also befall any range of more than 512 KiB. */
bool gguf_bypass_show(struct gguf_bypass *bypass, struct gguf_source *source, uint64_t offset,
                      size_t n_bytes, gguf_parts_fn *take, void *context);
/* As gguf_source_read, which is that ordinary way. */
int gguf_bypass_read(struct gguf_bypass *bypass, struct gguf_source *source, uint64_t offset,
                     void *bytes, size_t n_bytes, struct gguf_error *err);
/* Fetch what the reads so far will ask for next. Call it after reading, once nobody waits for the
 * calling thread. */
void gguf_bypass_read_ahead(struct gguf_bypass *bypass);

#endif
