/* Which bytes of one file to fetch before they are asked for. For one thread at a time. */
#ifndef GGUF_SOURCE_AHEAD_H
#define GGUF_SOURCE_AHEAD_H

#include "gguf/base/runs.h"

/* The farthest that one reader is run ahead of. */
#define GGUF_WINDOW_BYTES ((uint64_t)64 << 20)

/* Start from {0} and the first three fields. */
struct gguf_ahead {
    uint64_t n_bytes; /* of the file */
    /* Have a range fetched, or return false if there is no room for that now. */
    bool (*request)(void *context, uint64_t offset, uint64_t n_bytes);
    void *context;

    /* Reads that follow one another. The one that went on last is the first. */
    struct gguf_stream {
        uint64_t origin, n_read;
        uint64_t start, end; /* of its latest read */
        uint64_t requested_start, requested_end;
    } streams[8];
    struct gguf_runs announced; /* and not yet read */
    struct gguf_runs requested; /* of those */
};

/* The size of the requests for so many bytes: several, so that they share the connections. */
uint64_t gguf_request_bytes(uint64_t n_bytes);

/* Returns how many of the bytes were not announced already. */
uint64_t gguf_ahead_announce(struct gguf_ahead *ahead, uint64_t offset, uint64_t n_bytes);
/* Request the announced bytes of a range. Returns false if there was no room for all. */
bool gguf_ahead_prepare(struct gguf_ahead *ahead, uint64_t offset, uint64_t n_bytes);
/* Note a read, and request what should follow. Returns how many of its bytes were announced. */
uint64_t gguf_ahead_read(struct gguf_ahead *ahead, uint64_t offset, uint64_t n_bytes);
/* Some of what was requested has been lost. */
void gguf_ahead_forget_requests(struct gguf_ahead *ahead);
void gguf_ahead_free(struct gguf_ahead *ahead);

#endif
