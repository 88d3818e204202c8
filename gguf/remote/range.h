/* Ranges of one version of a file on a server. An answer about any other version is refused. */
#ifndef GGUF_REMOTE_RANGE_H
#define GGUF_REMOTE_RANGE_H

#include "gguf/remote/http.h"

#define GGUF_DIGEST_DIGITS 64

struct gguf_version {
    uint64_t n_bytes;
    uint64_t mark; /* a hash of its ETag or else of its date; 0 if the server gives neither */
    int64_t time;  /* in nanoseconds since 1970 */
};

struct gguf_target {
    struct gguf_http *http;
    const char *name; /* for messages */
    struct gguf_buf url;
    struct gguf_version version;
    bool is_pinned; /* the URL names a commit, so the mark does not matter */
    /* As the publisher gives it: a SHA-256, the SHA-1 of a git blob, or nothing. */
    char digest[GGUF_DIGEST_DIGITS + 1];
    struct gguf_buf location; /* see gguf_request */
};

/* Ask for its version. With `is_optional` the server is tried only once. */
int gguf_target_probe(struct gguf_target *target, bool is_optional, struct gguf_error *err);

/* Gets the next bytes of a range as they come. */
typedef void gguf_sink_fn(void *context, struct gguf_str bytes);
/* Fails with -EIO if the file has changed. */
int gguf_target_fetch(struct gguf_target *target, uint64_t offset, size_t n_bytes,
                      gguf_sink_fn *sink, void *context, struct gguf_error *err);

#endif
