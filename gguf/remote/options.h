/* How models are fetched, and whom to tell about it. */
#ifndef GGUF_REMOTE_OPTIONS_H
#define GGUF_REMOTE_OPTIONS_H

#include "gguf/base/error.h"

#define GGUF_DEFAULT_CACHE_BYTES UINT64_C(32000000000)
#define GGUF_DEFAULT_RETRIES 6
/* The code of every failure that may pass: no connection, a stall, 429 or 5xx. */
#define GGUF_UNREACHABLE (-EHOSTUNREACH)

/* Any thread may call the functions. They must not use a remote source. */
struct gguf_remote_options {
    const char *cache_folder; /* NULL for the one under XDG_CACHE_HOME */
    uint64_t cache_bytes;     /* 0 keeps nothing */
    unsigned n_retries;
    unsigned timeout_seconds; /* 0 for what Hugging Face's variables say */

    /* True ends every wait with -EINTR. */
    bool (*is_stopping)(void *context);
    /* Something that the user should know, and that is no failure. */
    void (*on_notice)(void *context, const char *message);
    /* Of the announced reads, some times a second while a reader has to wait for them, and at last
     * with both the same. */
    void (*on_progress)(void *context, uint64_t n_bytes_done, uint64_t n_bytes_total);
    void *context;
};

#define gguf_remote_notice(options, ...)                                                           \
    do {                                                                                           \
        struct gguf_error notice;                                                                  \
        gguf_error_set(&notice, __VA_ARGS__);                                                      \
        (options)->on_notice((options)->context, notice.message);                                  \
    } while (0)

#endif
