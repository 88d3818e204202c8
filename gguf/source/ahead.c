/* A read that was announced leads only to other announced bytes, so that an expert does not pull in
 * its neighbours. Any other joins the stream that it continues, whose window grows with what it has
 * read. That asks only that reads be near each other: those of a mapping are small, and those of
 * threads overtake each other. It may go down too, as memcpy does through a mapping. Running out of
 * memory here costs only speed. */
#include "gguf/source/ahead.h"

#define NEAR_BYTES ((uint64_t)2 << 20)
/* Less may be a small header, or a look at one value. */
#define PROOF_BYTES ((uint64_t)32 << 10)
#define FIRST_WINDOW_BYTES ((uint64_t)2 << 20)
#define MIN_REQUEST_BYTES ((uint64_t)256 << 10)
#define MAX_REQUEST_BYTES ((uint64_t)4 << 20)

uint64_t gguf_request_bytes(uint64_t n_bytes)
{
    uint64_t share = n_bytes / 8 / MIN_REQUEST_BYTES * MIN_REQUEST_BYTES;
    return GGUF_MIN(GGUF_MAX(share, MIN_REQUEST_BYTES), MAX_REQUEST_BYTES);
}

static void mark(struct gguf_runs *runs, uint64_t offset, uint64_t n_bytes, bool is_in)
{
    gguf_runs_put(runs, (struct gguf_run){offset, n_bytes, is_in ? offset : GGUF_GAP}, NULL);
}

static uint64_t count_announced(const struct gguf_ahead *ahead, uint64_t offset, uint64_t end)
{
    uint64_t n_bytes = 0;
    for (struct gguf_run run; offset < end; offset += run.n_bytes) {
        run = gguf_runs_at(&ahead->announced, offset, end);
        n_bytes += run.position == GGUF_GAP ? 0 : run.n_bytes;
    }
    return n_bytes;
}

uint64_t gguf_ahead_announce(struct gguf_ahead *ahead, uint64_t offset, uint64_t n_bytes)
{
    uint64_t n_new = n_bytes - count_announced(ahead, offset, offset + n_bytes);
    mark(&ahead->announced, offset, n_bytes, true);
    return n_new;
}

bool gguf_ahead_prepare(struct gguf_ahead *ahead, uint64_t offset, uint64_t n_bytes)
{
    /* A request that starts in the range may go past it, or each read would add a sliver. */
    uint64_t end = GGUF_MIN(offset + n_bytes, ahead->n_bytes);
    for (struct gguf_run run; offset < end; offset += run.n_bytes) {
        run = gguf_runs_at(&ahead->requested, offset, ahead->n_bytes);
        if (run.position != GGUF_GAP)
            continue;
        run = gguf_runs_at(&ahead->announced, offset, offset + run.n_bytes);
        if (run.position == GGUF_GAP)
            continue;
        run.n_bytes = GGUF_MIN(run.n_bytes, MAX_REQUEST_BYTES);
        if (!ahead->request(ahead->context, offset, run.n_bytes))
            return false;
        mark(&ahead->requested, offset, run.n_bytes, true);
    }
    return true;
}

/* The one that the read continues, or else a new one in place of the oldest. It becomes first. */
static struct gguf_stream *take_stream(struct gguf_ahead *ahead, uint64_t start, uint64_t end)
{
    struct gguf_stream *streams = ahead->streams;
    struct gguf_stream found = {.origin = start, .requested_start = UINT64_MAX};
    size_t index = 0;
    for (; index < GGUF_COUNT(ahead->streams) - 1; index++) {
        const struct gguf_stream *stream = &streams[index];
        if (stream->n_read > 0 && start <= stream->end + NEAR_BYTES &&
            stream->start <= end + NEAR_BYTES) {
            found = *stream;
            break;
        }
    }
    memmove(streams + 1, streams, index * sizeof *streams);
    streams[0] = found;
    return streams;
}

static void request_above(struct gguf_ahead *ahead, struct gguf_stream *stream, uint64_t window)
{
    uint64_t step = gguf_request_bytes(window), *at = &stream->requested_end;
    for (*at = GGUF_MAX(*at, stream->start);
         *at < ahead->n_bytes && *at + step <= stream->end + window; *at += step)
        if (!ahead->request(ahead->context, *at, step))
            return;
}

static void request_below(struct gguf_ahead *ahead, struct gguf_stream *stream, uint64_t window)
{
    uint64_t step = gguf_request_bytes(window), *at = &stream->requested_start;
    for (*at = GGUF_MIN(*at, stream->end); *at > 0 && *at + window >= stream->start + step;
         *at -= step) {
        step = GGUF_MIN(step, *at);
        if (!ahead->request(ahead->context, *at - step, step))
            return;
    }
}

static void follow_stream(struct gguf_ahead *ahead, uint64_t offset, uint64_t n_bytes)
{
    struct gguf_stream *stream = take_stream(ahead, offset, offset + n_bytes);
    bool is_proven = stream->n_read >= PROOF_BYTES;
    stream->n_read += n_bytes;
    stream->start = offset;
    stream->end = offset + n_bytes;
    /* By half, so that a header of any size costs less than twice that size. */
    uint64_t window = GGUF_MIN(FIRST_WINDOW_BYTES + stream->n_read / 2, GGUF_WINDOW_BYTES);
    if (is_proven)
        (offset < stream->origin ? request_below : request_above)(ahead, stream, window);
}

uint64_t gguf_ahead_read(struct gguf_ahead *ahead, uint64_t offset, uint64_t n_bytes)
{
    uint64_t n_announced = count_announced(ahead, offset, offset + n_bytes);
    if (n_announced == 0) {
        follow_stream(ahead, offset, n_bytes);
        return 0;
    }
    /* It comes before its turn, as that of a thread which starts in the middle of a matrix. */
    if (gguf_runs_at(&ahead->requested, offset, offset + 1).position == GGUF_GAP)
        gguf_ahead_prepare(ahead, offset, 2 * MAX_REQUEST_BYTES);
    mark(&ahead->announced, offset, n_bytes, false);
    mark(&ahead->requested, offset, n_bytes, false);
    return n_announced;
}

void gguf_ahead_forget_requests(struct gguf_ahead *ahead)
{
    for (size_t i = 0; i < GGUF_COUNT(ahead->streams); i++) {
        ahead->streams[i].requested_start = UINT64_MAX;
        ahead->streams[i].requested_end = 0;
    }
    gguf_runs_free(&ahead->requested);
}

void gguf_ahead_free(struct gguf_ahead *ahead)
{
    gguf_runs_free(&ahead->announced);
    gguf_runs_free(&ahead->requested);
}
