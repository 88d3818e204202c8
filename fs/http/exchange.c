/* libmicrohttpd calls us with a request's headers, then with each part of its body, and once more
 * at the end. Only the first and the last call can reply. A reply to the first closes the
 * connection, and a caller that is still sending may then see a reset in its place. So a refusal is
 * usually kept for the end, while the body is thrown away. */
#include "fs/http/exchange.h"

#include <stdlib.h>

#include "fs/http/reply.h"
#include "fs/tree/infer.h"
#include "gguf/store/store.h"

#define MAX_BODY_BYTES INFER_MAX_MESSAGE_BYTES
#define MAX_HELD_BYTES (4 * MAX_BODY_BYTES)      /* of all bodies together */
#define MAX_DISCARDED_BYTES (2 * MAX_BODY_BYTES) /* of one that is refused */

struct exchange {
    struct fs_service *service;
    struct MHD_Connection *connection;
    struct fs_peer *peer;
    const struct route *route; /* NULL if the path has none */
    struct gguf_buf body;
    uint64_t n_received;
    int refusal; /* a status, or 0 */
    struct gguf_error why;
};

struct route {
    const char *path; /* one that ends in a slash takes any rest */
    const char *methods;
    enum MHD_Result (*answer)(struct exchange *exchange, const char *rest);
    enum infer_body kind;
    bool needs_no_key;
};

static void drop_body(struct exchange *exchange)
{
    exchange->service->n_body_bytes -= exchange->body.n_bytes;
    gguf_buf_free(&exchange->body);
}

static enum MHD_Result refuse(struct exchange *exchange, int status)
{
    bool names_methods = status == MHD_HTTP_METHOD_NOT_ALLOWED;
    return fs_reply_error(exchange->connection, status, exchange->why.message,
                          names_methods ? exchange->route->methods : NULL);
}

/* ---- Routes ---- */

static enum MHD_Result ask_engine(struct exchange *exchange, const char *rest)
{
    (void)rest;
    struct fs_tree *tree = exchange->service->tree;
    struct infer_options *options = NULL;
    struct infer_response *response = NULL;
    fs_peer_stop_clock(exchange->peer);
    int rc = fs_infer_current_options(tree, &options, &exchange->why);
    struct infer_call call = {
        .kind = exchange->route->kind,
        .body = gguf_buf_str(&exchange->body),
        .options = options,
        .snapshot = gguf_store_snapshot(tree->store),
        .model = tree->model_name,
        .may_stream = true,
        .is_capped = true,
    };
    if (rc == 0)
        rc = infer_respond(tree->engine, &call, &response, &exchange->why);
    gguf_snapshot_unref(call.snapshot);
    infer_options_free(options);
    drop_body(exchange);
    fs_peer_start_clock(exchange->peer);
    if (rc < 0)
        return refuse(exchange, MHD_HTTP_INTERNAL_SERVER_ERROR);
    return fs_reply_response(exchange->service, exchange->connection, exchange->peer, response);
}

static json_t *describe_model(const struct fs_service *service)
{
    return json_pack("{ss ss sI ss}", "id", service->tree->model_name, "object", "model", "created",
                     (json_int_t)service->created, "owned_by", "ggufs");
}

static enum MHD_Result list_models(struct exchange *exchange, const char *rest)
{
    (void)rest;
    return fs_reply_json(exchange->connection, json_pack("{ss s[o]}", "object", "list", "data",
                                                         describe_model(exchange->service)));
}

static enum MHD_Result show_model(struct exchange *exchange, const char *id)
{
    struct gguf_str own = gguf_str_of(exchange->service->tree->model_name);
    if (!id[0])
        return list_models(exchange, id);
    if (gguf_str_is(own, id))
        return fs_reply_json(exchange->connection, describe_model(exchange->service));
    return refuse(exchange, gguf_fail(&exchange->why, MHD_HTTP_NOT_FOUND,
                                      "there is no model %s; this server has only %s",
                                      gguf_quote(gguf_str_of(id)).text, gguf_quote(own).text));
}

static enum MHD_Result show_health(struct exchange *exchange, const char *rest)
{
    (void)rest;
    return fs_reply_json(exchange->connection, json_pack("{ss}", "status", "ok"));
}

static const struct route routes[] = {
    {"/v1/chat/completions", "POST", ask_engine, .kind = INFER_CHAT_BODY},
    {"/v1/completions", "POST", ask_engine, .kind = INFER_COMPLETION_BODY},
    {"/v1/embeddings", "POST", ask_engine, .kind = INFER_EMBEDDING_BODY},
    {"/v1/models", "GET, HEAD", .answer = list_models},
    {"/v1/models/", "GET, HEAD", .answer = show_model},
    {"/health", "GET, HEAD", show_health, .needs_no_key = true},
};

static const struct route *find_route(const char *path)
{
    for (const struct route *route = routes; route < routes + GGUF_COUNT(routes); route++)
        if (gguf_str_ends(gguf_str_of(route->path), "/")
                ? gguf_str_starts(gguf_str_of(path), route->path)
                : strcmp(path, route->path) == 0)
            return route;
    return NULL;
}

static bool takes_method(const struct route *route, const char *method)
{
    if (route->answer == ask_engine)
        return strcmp(method, "POST") == 0;
    return strcmp(method, "GET") == 0 || strcmp(method, "HEAD") == 0;
}

/* ---- Taking a request in. The checks return 0 or a status ---- */

static int check_size(uint64_t n_bytes, struct gguf_error *err)
{
    if (n_bytes <= MAX_BODY_BYTES)
        return 0;
    return gguf_fail(err, MHD_HTTP_CONTENT_TOO_LARGE,
                     "the body is longer than the limit of %zu MiB; send less at a time",
                     MAX_BODY_BYTES >> 20);
}

static int check_head(struct exchange *exchange, const char *path, const char *method)
{
    const struct fs_service *service = exchange->service;
    const struct route *route = exchange->route;
    struct gguf_error *err = &exchange->why;
    int status = fs_access_check_sender(&service->access, exchange->connection, err);
    if (status == 0 && !(route && route->needs_no_key))
        status = fs_access_check_key(&service->access, exchange->connection, err);
    if (status != 0)
        return status;
    if (!route)
        return gguf_fail(err, MHD_HTTP_NOT_FOUND,
                         "there is no route %s; this server has /v1/chat/completions, "
                         "/v1/completions, /v1/embeddings, /v1/models and /health",
                         gguf_quote(gguf_str_of(path)).text);
    if (!takes_method(route, method))
        return gguf_fail(err, MHD_HTTP_METHOD_NOT_ALLOWED, "%s takes %s, not %s", route->path,
                         route->methods, gguf_quote(gguf_str_of(method)).text);
    if (fs_peer_is_surplus(exchange->peer))
        return gguf_fail(err, MHD_HTTP_TOO_MANY_REQUESTS,
                         "the server has its limit of %d connections; send fewer requests at once",
                         FS_MAX_CONNECTIONS);
    return 0;
}

static enum MHD_Result take_head(struct exchange *exchange, const char *path, const char *method)
{
    const char *length = fs_mhd_header(exchange->connection, "Content-Length");
    uint64_t n_bytes = length ? strtoull(length, NULL, 10) : 0;
    exchange->route = find_route(path);
    exchange->refusal = check_head(exchange, path, method);
    if (exchange->refusal == 0)
        exchange->refusal = check_size(n_bytes, &exchange->why);
    bool waits_to_send = fs_mhd_header(exchange->connection, "Expect") != NULL;
    if (exchange->refusal != 0 && (waits_to_send || n_bytes > MAX_DISCARDED_BYTES))
        return refuse(exchange, exchange->refusal);
    return MHD_YES;
}

/* Bytes count as they come, so that announcing a body reserves nothing. */
static int keep_part(struct exchange *exchange, struct gguf_str part)
{
    struct gguf_error *err = &exchange->why;
    int status = check_size(exchange->n_received, err);
    if (status != 0)
        return status;
    gguf_buf_put(&exchange->body, part);
    if (gguf_buf_check(&exchange->body, err) < 0)
        return MHD_HTTP_INTERNAL_SERVER_ERROR;
    if (atomic_fetch_add(&exchange->service->n_body_bytes, part.n_bytes) + part.n_bytes >
        MAX_HELD_BYTES)
        return gguf_fail(err, MHD_HTTP_TOO_MANY_REQUESTS,
                         "the bodies that are arriving exceed the limit of %zu MiB together; send "
                         "fewer requests at once",
                         MAX_HELD_BYTES >> 20);
    fs_peer_credit(exchange->peer, part.n_bytes);
    return 0;
}

static enum MHD_Result take_part(struct exchange *exchange, struct gguf_str part)
{
    exchange->n_received += part.n_bytes;
    if (exchange->refusal == 0)
        exchange->refusal = keep_part(exchange, part);
    if (exchange->refusal != 0)
        drop_body(exchange);
    return exchange->n_received <= MAX_DISCARDED_BYTES ? MHD_YES : MHD_NO;
}

enum MHD_Result fs_exchange_advance(void *service, struct MHD_Connection *connection,
                                    const char *path, const char *method, const char *version,
                                    const char *bytes, size_t *n_bytes, void **state)
{
    (void)version;
    struct exchange *exchange = *state;
    if (!exchange) {
        struct fs_peer *peer =
            fs_mhd.get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)
                ->socket_context;
        if (!peer || !(*state = exchange = malloc(sizeof *exchange)))
            return MHD_NO;
        *exchange = (struct exchange){.service = service, .connection = connection, .peer = peer};
        fs_peer_start_clock(peer);
        return take_head(exchange, path, method);
    }
    struct gguf_str part = {bytes, *n_bytes};
    *n_bytes = 0;
    if (part.n_bytes > 0)
        return take_part(exchange, part);
    if (exchange->refusal != 0)
        return refuse(exchange, exchange->refusal);
    return exchange->route->answer(exchange, path + strlen(exchange->route->path));
}

void fs_exchange_end(void *service, struct MHD_Connection *connection, void **state,
                     enum MHD_RequestTerminationCode code)
{
    (void)service, (void)connection, (void)code;
    struct exchange *exchange = *state;
    if (!exchange)
        return;
    fs_peer_start_clock(exchange->peer);
    drop_body(exchange);
    free(exchange);
    *state = NULL;
}
