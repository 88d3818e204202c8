/* libcurl's options and callbacks. */
#include "gguf/remote/transfer.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "gguf/base/waiting.h"
#include "gguf/remote/options.h"

#define BUFFER_BYTES (256L << 10)
/* The body of a redirect or a refusal is read only to keep the connection. */
#define MAX_IGNORED_BYTES (64 << 10)

#define SET(connection, option, value) (gguf_curl.easy_setopt)(connection, CURLOPT_##option, value)

static bool is_success(struct gguf_transfer *transfer)
{
    (gguf_curl.easy_getinfo)(transfer->connection, CURLINFO_RESPONSE_CODE, &transfer->status);
    return transfer->status / 100 == 2;
}

static void begin(struct gguf_transfer *transfer)
{
    if (!transfer->has_begun)
        transfer->rc = transfer->on_headers(transfer);
    transfer->has_begun = true;
}

static size_t receive(const char *bytes, size_t unit, size_t n_bytes, void *context)
{
    (void)unit;
    struct gguf_transfer *transfer = context;
    if (is_success(transfer)) {
        begin(transfer);
        if (transfer->rc == 0)
            transfer->rc = transfer->on_body(transfer, (struct gguf_str){bytes, n_bytes});
        transfer->last_heard_ns = gguf_now_ns();
    } else {
        transfer->rc = (transfer->n_ignored += n_bytes) > MAX_IGNORED_BYTES;
    }
    return transfer->rc == 0 ? n_bytes : 0;
}

/* libcurl's own limit on speed looks back five seconds, and so notices a stall that much later. */
static int watch(void *context, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d)
{
    (void)a, (void)b, (void)c, (void)d;
    struct gguf_transfer *transfer = context;
    if (transfer->rc == 0)
        transfer->rc = transfer->check(transfer);
    if (transfer->rc == 0 &&
        gguf_now_ns() - transfer->last_heard_ns >= transfer->timeout_seconds * GGUF_NANOSECONDS)
        transfer->rc = gguf_fail(transfer->err, GGUF_UNREACHABLE,
                                 "the server was silent for %u s, the limit of the option timeout",
                                 transfer->timeout_seconds);
    return transfer->rc != 0;
}

CURL *gguf_connection_new(void)
{
    CURL *connection = gguf_curl.easy_init();
    if (!connection)
        return NULL;
    SET(connection, USERAGENT, "ggufs/" GGUFS_VERSION);
    SET(connection, PROTOCOLS_STR, "http,https");
    SET(connection, NOSIGNAL, 1L);
    SET(connection, BUFFERSIZE, BUFFER_BYTES);
    SET(connection, HTTPAUTH, CURLAUTH_BASIC);
    SET(connection, WRITEFUNCTION, receive);
    SET(connection, XFERINFOFUNCTION, watch);
    SET(connection, NOPROGRESS, 0L);
    const char *authorities = getenv("SSL_CERT_FILE");
    if (authorities && authorities[0])
        SET(connection, CAINFO, authorities);
    return connection;
}

static int fail_curl(struct gguf_transfer *transfer, CURLcode code, const char *detail)
{
    const char *cause = detail[0] ? detail : gguf_curl.easy_strerror(code);
    if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE)
        return gguf_fail(transfer->err, -EKEYREJECTED,
                         "%s; if you trust the server, set SSL_CERT_FILE to the certificate of "
                         "its authority",
                         cause);
    return code == CURLE_OUT_OF_MEMORY ? gguf_fail_memory(transfer->err)
                                       : gguf_fail(transfer->err, GGUF_UNREACHABLE, "%s", cause);
}

int gguf_transfer_run(struct gguf_transfer *transfer)
{
    CURL *connection = transfer->connection;
    char range[48], detail[CURL_ERROR_SIZE] = "";
    snprintf(range, sizeof range, "%" PRIu64 "-%" PRIu64, transfer->offset,
             transfer->offset + transfer->n_bytes - 1);
    struct gguf_buf authorization = {0};
    gguf_buf_printf(&authorization, "Authorization: Bearer %s",
                    transfer->token ? transfer->token : "");
    if (authorization.failed)
        return gguf_fail_memory(transfer->err);
    struct curl_slist plain = {"Accept-Encoding: identity", NULL};
    struct curl_slist authorized = {authorization.bytes, &plain};
    SET(connection, URL, transfer->url->whole.bytes);
    SET(connection, RANGE, transfer->n_bytes > 0 ? range : NULL);
    SET(connection, HTTPHEADER, transfer->token ? &authorized : &plain);
    SET(connection, ERRORBUFFER, detail);
    SET(connection, WRITEDATA, transfer);
    SET(connection, XFERINFODATA, transfer);
    transfer->rc = 0;
    transfer->has_begun = false;
    transfer->n_ignored = 0;
    transfer->last_heard_ns = gguf_now_ns();

    CURLcode code = gguf_curl.easy_perform(connection);
    if (is_success(transfer) && code == CURLE_OK)
        begin(transfer);
    /* These would outlive what they point to. */
    SET(connection, ERRORBUFFER, NULL);
    SET(connection, HTTPHEADER, NULL);
    gguf_buf_free(&authorization);
    if (transfer->rc == 0 && code != CURLE_OK)
        return fail_curl(transfer, code, detail);
    return GGUF_MIN(transfer->rc, 0);
}

const char *gguf_transfer_header(const struct gguf_transfer *transfer, const char *name)
{
    struct curl_header *header;
    CURLHcode code =
        gguf_curl.easy_header(transfer->connection, name, 0, CURLH_HEADER, -1, &header);
    return code == CURLHE_OK ? header->value : "";
}
