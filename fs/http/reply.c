/* Sending replies. A connection's thread waits for the engine here, and nothing is written to the
 * socket meanwhile that could fail. So it looks at each tick whether the caller is still there. */
#include "fs/http/reply.h"

#include <stdlib.h>

#include "gguf/base/waiting.h"

#define BLOCK_BYTES 16384
#define JSON_TYPE "application/json"

/* Takes over the reply, which may be NULL. */
static enum MHD_Result queue(struct MHD_Connection *connection, int status, const char *type,
                             const char *allowed, struct MHD_Response *reply)
{
    const char *const headers[][2] = {
        {"Content-Type", type},
        {"X-Content-Type-Options", "nosniff"},
        {"Cache-Control", "no-store"},
        {"Allow", allowed},
        {"WWW-Authenticate", status == MHD_HTTP_UNAUTHORIZED ? "Bearer" : NULL},
        {"Retry-After", status == MHD_HTTP_TOO_MANY_REQUESTS ? "1" : NULL},
        {"Connection", status == MHD_HTTP_TOO_MANY_REQUESTS ? "close" : NULL},
    };
    if (!reply)
        return MHD_NO;
    enum MHD_Result result = MHD_YES;
    for (size_t i = 0; result == MHD_YES && i < GGUF_COUNT(headers); i++)
        if (headers[i][1])
            result = fs_mhd.add_response_header(reply, headers[i][0], headers[i][1]);
    if (result == MHD_YES)
        result = fs_mhd.queue_response(connection, status, reply);
    fs_mhd.destroy_response(reply);
    return result;
}

/* Frees the text. */
static enum MHD_Result queue_text(struct MHD_Connection *connection, int status,
                                  const char *allowed, struct gguf_buf *text)
{
    struct MHD_Response *reply = NULL;
    if (!text->failed)
        reply =
            fs_mhd.create_response_from_buffer(text->n_bytes, text->bytes, MHD_RESPMEM_MUST_COPY);
    gguf_buf_free(text);
    return queue(connection, status, JSON_TYPE, allowed, reply);
}

enum MHD_Result fs_reply_json(struct MHD_Connection *connection, json_t *value)
{
    char *dumped = json_dumps(value, JSON_COMPACT);
    struct gguf_buf text = {.failed = !dumped};
    gguf_buf_printf(&text, "%s\n", dumped ? dumped : "");
    free(dumped);
    json_decref(value);
    return queue_text(connection, MHD_HTTP_OK, NULL, &text);
}

enum MHD_Result fs_reply_error(struct MHD_Connection *connection, int status, const char *message,
                               const char *allowed)
{
    struct gguf_buf text = {0};
    infer_put_error(status, message, &text);
    return queue_text(connection, status, allowed, &text);
}

struct sending {
    struct fs_peer *peer;
    struct infer_response *response;
    uint64_t offset;
    int64_t max_silence_ns;
};

enum arrival {
    READY,
    SILENT,
    DESERTED,
};

static enum arrival wait_for_bytes(const struct sending *sending)
{
    enum arrival arrival = READY;
    int64_t deadline_ns = gguf_now_ns() + sending->max_silence_ns;
    fs_peer_stop_clock(sending->peer);
    while (arrival == READY &&
           !infer_response_wait(sending->response, sending->offset, GGUF_TICK_NS / 1000000)) {
        if (fs_peer_has_left(sending->peer))
            arrival = DESERTED;
        else if (gguf_now_ns() >= deadline_ns)
            arrival = SILENT;
    }
    fs_peer_start_clock(sending->peer);
    return arrival;
}

static ssize_t next_bytes(void *context, uint64_t position, char *bytes, size_t n_bytes)
{
    /* Events come whole, so a silence lies between two. Clients skip this, and proxies see life. */
    static const char comment[] = {':', '\n', '\n'};
    (void)position;
    struct sending *sending = context;
    enum arrival arrival = wait_for_bytes(sending);
    if (arrival == DESERTED)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    if (arrival == SILENT && n_bytes < sizeof comment)
        return 0;
    if (arrival == SILENT) {
        memcpy(bytes, comment, sizeof comment);
        return sizeof comment;
    }
    struct gguf_error err;
    ssize_t n_read = infer_response_read(sending->response, sending->offset, bytes, n_bytes, &err);
    if (n_read <= 0)
        return n_read == 0 ? MHD_CONTENT_READER_END_OF_STREAM : MHD_CONTENT_READER_END_WITH_ERROR;
    sending->offset += n_read;
    return n_read;
}

static void free_sending(void *context)
{
    struct sending *sending = context;
    infer_response_unref(sending->response);
    free(sending);
}

enum MHD_Result fs_reply_response(const struct fs_service *service,
                                  struct MHD_Connection *connection, struct fs_peer *peer,
                                  struct infer_response *response)
{
    struct sending *sending = malloc(sizeof *sending);
    if (!sending) {
        infer_response_unref(response);
        return MHD_NO;
    }
    *sending = (struct sending){peer, response, 0, service->idle_seconds * GGUF_NANOSECONDS};
    enum arrival arrival;
    do
        arrival = wait_for_bytes(sending);
    while (arrival == SILENT);

    struct infer_response_state state = infer_response_state(response);
    uint64_t n_bytes = state.has_ended ? state.n_bytes : MHD_SIZE_UNKNOWN;
    struct MHD_Response *reply = NULL;
    if (arrival == READY)
        reply = fs_mhd.create_response_from_callback(n_bytes, BLOCK_BYTES, next_bytes, sending,
                                                     free_sending);
    if (!reply)
        free_sending(sending);
    return queue(connection, state.status, state.is_stream ? "text/event-stream" : JSON_TYPE, NULL,
                 reply);
}
