/* What was fetched, kept on disk for any process; docs/formats.md has the layout. Nothing here
 * fails: what cannot be kept or read back is fetched again, and the user is told once. */
#ifndef GGUF_REMOTE_CACHE_H
#define GGUF_REMOTE_CACHE_H

#include <stdatomic.h>

#include "gguf/remote/options.h"

/* Files are fetched and kept in whole blocks. The last may be shorter. */
#define GGUF_BLOCK_BYTES ((uint64_t)64 << 10)

struct gguf_cache {
    const struct gguf_remote_options *options;
    struct gguf_buf path;
    int folder; /* -1 if nothing is kept */
    atomic_bool has_complained;
};

/* A hash of what identifies some content, which thus never becomes a path, nor shows a secret. */
struct gguf_cache_key {
    char text[33];
};
struct gguf_cache_key gguf_cache_key(const char *format, ...) GGUF_PRINTF(1);

/* One version of a file. */
struct gguf_cached {
    struct gguf_cache *cache; /* NULL if it is not to be kept */
    struct gguf_cache_key key;
    uint64_t n_bytes;
};

/* Append $XDG_CACHE_HOME, or what stands for it. */
void gguf_put_cache_home(struct gguf_buf *path);

void gguf_cache_open(struct gguf_cache *cache, const struct gguf_remote_options *options);
void gguf_cache_close(struct gguf_cache *cache);
/* How much of files it can hold at once. */
uint64_t gguf_cache_capacity(const struct gguf_cache *cache);

bool gguf_cached_is_kept(const struct gguf_cached *file);
/* Read from the start of the range for as long as it is there and sound, and return how much. */
size_t gguf_cached_read(const struct gguf_cached *file, uint64_t offset, void *bytes,
                        size_t n_bytes);
/* These two take whole blocks. */
void gguf_cached_write(const struct gguf_cached *file, uint64_t offset, struct gguf_str bytes);
/* How many bytes of the range it has, without checking them. */
uint64_t gguf_cached_count(const struct gguf_cached *file, uint64_t offset, uint64_t n_bytes);
void gguf_cached_drop(const struct gguf_cached *file);

/* A note is what a server said of a model, for opening it offline. Returns whether there is one. */
bool gguf_cache_get_note(struct gguf_cache *cache, struct gguf_cache_key key, struct gguf_buf *out);
void gguf_cache_put_note(struct gguf_cache *cache, struct gguf_cache_key key, struct gguf_str text);

#endif
