/* Reading files on servers through the cache, over several connections. Any thread may read. */
#ifndef GGUF_REMOTE_FETCHER_H
#define GGUF_REMOTE_FETCHER_H

#include "gguf/remote/cache.h"
#include "gguf/remote/range.h"
#include "gguf/source/ahead.h"

struct gguf_fetcher;

/* One file. Fill in the first three, then call gguf_fetched_init. It must outlive the fetcher. */
struct gguf_fetched {
    struct gguf_fetcher *fetcher;
    struct gguf_target target;
    struct gguf_cached cached;
    struct gguf_ahead ahead;
    _Atomic uint64_t n_received;
};

/* NULL if out of memory. Its threads start with the first read. */
struct gguf_fetcher *gguf_fetcher_new(struct gguf_http *http);
/* Set the http's is_closing first. */
void gguf_fetcher_free(struct gguf_fetcher *fetcher);
/* Wait until all that has arrived is in the cache, and drop what is in memory or on its way. */
void gguf_fetcher_settle(struct gguf_fetcher *fetcher);
/* How far the announced reads have come. Returns whether anything is being fetched. */
bool gguf_fetcher_progress(struct gguf_fetcher *fetcher, uint64_t *n_done, uint64_t *n_total);

void gguf_fetched_init(struct gguf_fetched *file);
/* Waiting ends with -EINTR when the thread's caller gives up. */
int gguf_fetched_read(struct gguf_fetched *file, uint64_t offset, void *bytes, size_t n_bytes,
                      struct gguf_error *err);
void gguf_fetched_expect(struct gguf_fetched *file, uint64_t offset, uint64_t n_bytes);

#endif
