/* One GET and its answer, on a connection that is kept for the next. It follows no redirect. */
#ifndef GGUF_REMOTE_TRANSFER_H
#define GGUF_REMOTE_TRANSFER_H

#include "gguf/remote/curl.h"

/* Each function returns 0 to go on, 1 if it has enough, or a failure that ends the transfer. */
struct gguf_transfer {
    CURL *connection;
    const struct gguf_url *url;
    const char *token;                            /* or NULL */
    uint64_t offset, n_bytes;                     /* no bytes: all of it */
    unsigned timeout_seconds;                     /* of silence */
    int (*check)(struct gguf_transfer *transfer); /* at least once a second */
    /* Only a success has these called: the first once, when the headers have come. */
    int (*on_headers)(struct gguf_transfer *transfer);
    int (*on_body)(struct gguf_transfer *transfer, struct gguf_str bytes);
    struct gguf_error *err;

    long status; /* the outcome */

    int rc;
    bool has_begun;
    int64_t last_heard_ns;
    uint64_t n_ignored;
};

/* NULL if out of memory. */
CURL *gguf_connection_new(void);

/* Succeeds whatever the status. The messages of its own failures give the cause alone. */
int gguf_transfer_run(struct gguf_transfer *transfer);
/* Of the answer, or else empty. It lasts until the next call for this connection. */
const char *gguf_transfer_header(const struct gguf_transfer *transfer, const char *name);

#endif
