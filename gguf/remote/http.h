/* Requests that get through: redirects, renewed signatures, retries and waits. Any thread may make
 * them, and each has a connection to itself meanwhile. */
#ifndef GGUF_REMOTE_HTTP_H
#define GGUF_REMOTE_HTTP_H

#include <pthread.h>
#include <stdatomic.h>

#include "gguf/remote/options.h"
#include "gguf/remote/transfer.h"

struct gguf_http {
    const struct gguf_remote_options *options;
    struct gguf_url hub; /* only requests that start at its origin, and stay there, get the token */
    struct gguf_buf token;
    struct gguf_error hub_obstacle; /* what rules out any request to the hub, or empty */
    atomic_bool is_closing;
    _Atomic int64_t resume_ns; /* a server has asked for quiet until then */

    pthread_mutex_t lock; /* of what follows, and of every request's `location` */
    struct gguf_buf idle; /* of CURL * */
};

/* The caller fills in the transfer's range and its last three fields. Messages of its functions go
 * on from "cannot fetch NAME: ". */
struct gguf_request {
    struct gguf_transfer transfer; /* first: its functions may cast it */
    struct gguf_http *http;
    const char *url;
    const char *name;
    /* Optional. Where redirects last led, to be tried first. The request updates it. */
    struct gguf_buf *location;
    const char *timeout_variable;
    bool is_optional; /* there is something to fall back on, so it is tried once */
    /* Optional. Look at each redirect, and at the whole of a success. */
    int (*on_redirect)(struct gguf_transfer *transfer);
    int (*on_end)(struct gguf_transfer *transfer);
};

/* A transfer whose on_body advances its range is resumed from there. */
int gguf_http_get(struct gguf_request *request);
/* All of a small answer. `next`, unless NULL, gets the URL of the next page, or is emptied. */
int gguf_http_get_text(struct gguf_request request, size_t max_bytes, struct gguf_buf *body,
                       struct gguf_buf *next);

bool gguf_http_is_stopping(const struct gguf_http *http);
void gguf_http_close(struct gguf_http *http);

#endif
