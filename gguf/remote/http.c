/* libcurl could follow redirects itself, but we must see each step: to keep the token on the hub,
 * to refuse a step down from https, and to keep the signed URL, since the hub counts each request
 * for one against a quota. */
#include "gguf/remote/http.h"

#include <stdlib.h>
#include <time.h>

#include "gguf/base/waiting.h"

#define MAX_REDIRECTS 10
#define FIRST_WAIT_NS (GGUF_NANOSECONDS / 4)
#define MAX_DOUBLINGS 5
/* The hub's quotas are for five minutes. */
#define MAX_ASKED_SECONDS 300
#define NOTED_SECONDS 3
#define DEFAULT_TIMEOUT_SECONDS 10
#define MAX_TIMEOUT_SECONDS 86400
/* A cut transfer that brought this much counts as no failure. */
#define HEADWAY_BYTES (16 << 10)

#define SET_TOKEN "set HF_TOKEN to the token of an account that may read it"

/* The first row that fits counts. The hub's code says more than its status. */
static const struct refusal {
    const char *hub_code;
    long first_status, last_status;
    bool is_of_hub;
    int code;
    const char *text;
} refusals[] = {
    {"GatedRepo", .code = -EACCES,
     .text = "the repository is gated; accept its terms on its page, and " SET_TOKEN},
    {"RepoNotFound", .code = -ENOENT,
     .text = "there is no such repository, or it is private; check the name, or " SET_TOKEN},
    {"RevisionNotFound", .code = -ENOENT,
     .text = "the repository has no such revision; name a branch, a tag or a commit that it has"},
    {NULL, 401, 401, true, -EACCES,
     "it is private or missing, or the token is wrong; check the "
     "name, or " SET_TOKEN},
    {NULL, 403, 403, true, -EACCES, "the hub forbids it; check the name, or " SET_TOKEN},
    {NULL, 401, 401, false, -EACCES,
     "the server wants a password; give the right one as https://USER:PASSWORD@HOST/..."},
    {NULL, 403, 403, false, -EACCES,
     "the server forbids it; if the address was signed it may have expired, so get a new one"},
    {NULL, 404, 404, false, -ENOENT, "the server has no such file; check the address"},
    {NULL, 410, 410, false, -ENOENT, "the server no longer has it; look for a new address"},
    {NULL, 416, 416, false, -EIO,
     "the file is empty, or has become shorter; open it again once it is whole"},
    {NULL, 408, 408, false, GGUF_UNREACHABLE, "the server lost patience"},
    {NULL, 429, 429, false, GGUF_UNREACHABLE, "the server has had too many requests"},
    {NULL, 500, 599, false, GGUF_UNREACHABLE, "the server is in trouble"},
    {NULL, 0, 999, false, -EPROTO, "the server's answer is not the file; check the address"},
};

/* One try, from the first URL to the last. */
struct attempt {
    struct gguf_request *request;
    struct gguf_url url;
    bool is_redirected;
    int64_t asked_seconds;
};

bool gguf_http_is_stopping(const struct gguf_http *http)
{
    return http->is_closing || http->options->is_stopping(http->options->context);
}

static int check_stopping(struct gguf_transfer *transfer)
{
    return gguf_http_is_stopping(((struct gguf_request *)transfer)->http) ? -EINTR : 0;
}

static bool is_on_hub(const struct gguf_http *http, const struct gguf_url *url)
{
    return gguf_str_equal(gguf_buf_str(&url->origin), gguf_buf_str(&http->hub.origin));
}

static int64_t find_asked_seconds(const struct gguf_transfer *transfer)
{
    curl_off_t seconds = 0;
    (gguf_curl.easy_getinfo)(transfer->connection, CURLINFO_RETRY_AFTER, &seconds);
    const char *reset = strstr(gguf_transfer_header(transfer, "RateLimit"), ";t=");
    return seconds <= 0 && reset && transfer->status == 429 ? strtoll(reset + 3, NULL, 10)
                                                            : seconds;
}

static int fail_refused(struct attempt *attempt)
{
    const struct gguf_transfer *transfer = &attempt->request->transfer;
    const struct gguf_http *http = attempt->request->http;
    const char *hub_code = gguf_transfer_header(transfer, "X-Error-Code");
    const struct refusal *row = refusals;
    while (row < refusals + GGUF_COUNT(refusals) - 1 &&
           (row->hub_code
                ? strcmp(row->hub_code, hub_code) != 0
                : transfer->status < row->first_status || transfer->status > row->last_status ||
                      (row->is_of_hub && !is_on_hub(http, &attempt->url))))
        row++;
    attempt->asked_seconds = row->code == GGUF_UNREACHABLE ? find_asked_seconds(transfer) : 0;
    const char *said = gguf_transfer_header(transfer, "X-Error-Message");
    bool is_told = said[0] && !(http->token.n_bytes > 0 && strstr(said, http->token.bytes));
    return gguf_fail(transfer->err, row->code, "%s (HTTP %ld%s%s)", row->text, transfer->status,
                     is_told ? ": " : "", is_told ? gguf_quote(gguf_str_of(said)).text : "");
}

static int follow(struct gguf_url *url, const char *reference, struct gguf_error *err)
{
    int rc = gguf_url_follow(url, reference, err);
    return rc == 0 || rc == -ENOMEM
               ? rc
               : gguf_fail(err, rc, "it leads to %s; find another address for it", err->message);
}

static void set_location(struct gguf_request *request, struct gguf_str location)
{
    pthread_mutex_lock(&request->http->lock);
    gguf_buf_free(request->location);
    gguf_buf_put(request->location, location);
    pthread_mutex_unlock(&request->http->lock);
}

static int go_to_location(struct attempt *attempt)
{
    struct gguf_request *request = attempt->request;
    pthread_mutex_lock(&request->http->lock);
    attempt->is_redirected = request->location && request->location->n_bytes > 0;
    int rc = attempt->is_redirected
                 ? follow(&attempt->url, request->location->bytes, request->transfer.err)
                 : 0;
    pthread_mutex_unlock(&request->http->lock);
    return rc;
}

static int try_once(struct attempt *attempt)
{
    struct gguf_request *request = attempt->request;
    struct gguf_transfer *transfer = &request->transfer;
    const struct gguf_http *http = request->http;
    int rc = follow(&attempt->url, request->url, transfer->err);
    bool starts_on_hub = is_on_hub(http, &attempt->url);
    if (starts_on_hub && http->hub_obstacle.message[0])
        return gguf_fail(transfer->err, -EINVAL, "%s", http->hub_obstacle.message);
    if (rc == 0)
        rc = go_to_location(attempt);
    for (int i = 0; rc == 0 && i <= MAX_REDIRECTS; i++) {
        transfer->url = &attempt->url;
        transfer->token =
            starts_on_hub && is_on_hub(http, &attempt->url) ? http->token.bytes : NULL;
        if ((rc = gguf_transfer_run(transfer)) < 0)
            return rc;
        if (transfer->status / 100 == 2)
            return request->on_end ? request->on_end(transfer) : 0;
        if (transfer->status / 100 != 3 || !gguf_transfer_header(transfer, "Location")[0])
            return fail_refused(attempt);
        attempt->is_redirected = true;
        if (request->on_redirect && (rc = request->on_redirect(transfer)) < 0)
            return rc;
        rc = follow(&attempt->url, gguf_transfer_header(transfer, "Location"), transfer->err);
    }
    return rc < 0 ? rc
                  : gguf_fail(transfer->err, -ELOOP,
                              "it redirects more than %d times; find another address for it",
                              MAX_REDIRECTS);
}

static int sleep_until(struct gguf_request *request, int64_t deadline_ns)
{
    const int64_t step_ns = GGUF_NANOSECONDS / 20;
    for (;;) {
        int64_t left_ns = GGUF_MAX(deadline_ns, request->http->resume_ns) - gguf_now_ns();
        int rc = check_stopping(&request->transfer);
        if (rc < 0 || left_ns <= 0)
            return rc;
        nanosleep(&(struct timespec){0, GGUF_MIN(left_ns, step_ns)}, NULL);
    }
}

/* The other connections keep the silence too. */
static void keep_quiet(struct gguf_request *request, int64_t seconds)
{
    int64_t now = gguf_now_ns();
    int64_t before = atomic_exchange(&request->http->resume_ns, now + seconds * GGUF_NANOSECONDS);
    if (seconds >= NOTED_SECONDS && before < now)
        gguf_remote_notice(request->http->options, "waiting %d s for %s, as its server asks",
                           (int)seconds, request->name);
}

static int persist(struct gguf_request *request)
{
    struct gguf_transfer *transfer = &request->transfer;
    unsigned n_failures = 0,
             n_retries = request->is_optional ? 0 : request->http->options->n_retries;
    bool may_renew = true;
    for (int64_t next_ns = 0;;) {
        struct attempt attempt = {request, .is_redirected = false};
        uint64_t offset = transfer->offset;
        transfer->status = 0;
        int rc = sleep_until(request, next_ns);
        if (rc == 0)
            rc = try_once(&attempt);
        if (request->location && attempt.is_redirected)
            set_location(request, rc == 0 ? gguf_buf_str(&attempt.url.whole) : gguf_str_of(""));
        gguf_url_free(&attempt.url);

        bool has_headway = transfer->offset - offset >= HEADWAY_BYTES;
        bool has_expired = attempt.is_redirected && transfer->status / 100 == 4;
        if (rc != GGUF_UNREACHABLE && !(has_expired && may_renew))
            return rc;
        may_renew = rc == GGUF_UNREACHABLE;
        n_failures = has_headway ? 0 : n_failures;
        if (has_headway || rc != GGUF_UNREACHABLE)
            continue;
        if (attempt.asked_seconds > MAX_ASKED_SECONDS)
            return gguf_fail(transfer->err, rc, "%s; it asks to be tried again in %lld s",
                             transfer->err->message, (long long)attempt.asked_seconds);
        if (attempt.asked_seconds > 0 && !request->is_optional)
            keep_quiet(request, attempt.asked_seconds);
        if (n_failures == n_retries)
            return request->is_optional
                       ? rc
                       : gguf_fail(transfer->err, rc,
                                   "%s; check the address and the network, or try again later",
                                   transfer->err->message);
        next_ns = gguf_now_ns() + (FIRST_WAIT_NS << GGUF_MIN(n_failures, MAX_DOUBLINGS));
        n_failures++;
    }
}

static unsigned find_timeout(const struct gguf_request *request)
{
    const char *text = getenv(request->timeout_variable);
    long seconds = request->http->options->timeout_seconds;
    if (seconds == 0 && text)
        seconds = strtol(text, NULL, 10);
    return seconds > 0 ? GGUF_MIN(seconds, MAX_TIMEOUT_SECONDS) : DEFAULT_TIMEOUT_SECONDS;
}

/* The one that was used last, since that is the likeliest to be still open. */
static CURL *take_connection(struct gguf_http *http)
{
    CURL *connection = NULL;
    pthread_mutex_lock(&http->lock);
    if (http->idle.n_bytes > 0) {
        connection = ((CURL **)http->idle.bytes)[http->idle.n_bytes / sizeof(CURL *) - 1];
        gguf_buf_cut(&http->idle, http->idle.n_bytes - sizeof(CURL *));
    }
    pthread_mutex_unlock(&http->lock);
    return connection ? connection : gguf_connection_new();
}

int gguf_http_get(struct gguf_request *request)
{
    struct gguf_http *http = request->http;
    struct gguf_transfer *transfer = &request->transfer;
    transfer->timeout_seconds = find_timeout(request);
    transfer->check = check_stopping;
    if (!(transfer->connection = take_connection(http)))
        return gguf_fail_memory(transfer->err);
    int rc = persist(request);
    pthread_mutex_lock(&http->lock);
    gguf_buf_append(&http->idle, &transfer->connection, sizeof(CURL *));
    if (http->idle.failed)
        gguf_curl.easy_cleanup(transfer->connection);
    pthread_mutex_unlock(&http->lock);
    if (rc == -EINTR)
        return gguf_fail_interrupted(transfer->err, request->name);
    return rc < 0 ? gguf_fail(transfer->err, rc, "cannot fetch %s: %s", request->name,
                              transfer->err->message)
                  : 0;
}

void gguf_http_close(struct gguf_http *http)
{
    while (http->idle.n_bytes > 0)
        gguf_curl.easy_cleanup(take_connection(http));
    gguf_buf_free(&http->idle);
    gguf_buf_free(&http->token);
    gguf_url_free(&http->hub);
}

/* ---- Whole answers ---- */

struct text_request {
    struct gguf_request request;
    size_t max_bytes;
    struct gguf_buf *body, *next;
};

static int begin_text(struct gguf_transfer *transfer)
{
    gguf_buf_free(((struct text_request *)transfer)->body);
    return 0;
}

static int add_text(struct gguf_transfer *transfer, struct gguf_str bytes)
{
    struct text_request *text = (struct text_request *)transfer;
    if (bytes.n_bytes > text->max_bytes - text->body->n_bytes)
        return gguf_fail(transfer->err, -EFBIG,
                         "the answer passes the limit of %zu MiB; check HF_ENDPOINT",
                         text->max_bytes >> 20);
    gguf_buf_put(text->body, bytes);
    return gguf_buf_check(text->body, transfer->err);
}

/* Link: <URL>; rel="next", among others. */
static int find_next_page(struct gguf_transfer *transfer)
{
    struct gguf_buf *next = ((struct text_request *)transfer)->next;
    const char *links = gguf_transfer_header(transfer, "Link"), *end = NULL;
    const char *relation = strcasestr(links, "rel=\"next\"");
    relation = relation ? relation : strcasestr(links, "rel=next");
    const char *start = relation ? memrchr(links, '<', relation - links) : NULL;
    gguf_buf_free(next);
    if (!start || !(end = strchr(start, '>')))
        return 0;
    struct gguf_url url = {0};
    gguf_buf_append(next, start + 1, end - start - 1);
    int rc = follow(&url, transfer->url->whole.bytes, transfer->err);
    if (rc == 0)
        rc = follow(&url, gguf_buf_str(next).bytes, transfer->err);
    GGUF_SWAP(*next, url.whole);
    gguf_url_free(&url);
    return rc;
}

int gguf_http_get_text(struct gguf_request request, size_t max_bytes, struct gguf_buf *body,
                       struct gguf_buf *next)
{
    struct text_request text = {request, max_bytes, body, next};
    text.request.transfer.on_headers = begin_text;
    text.request.transfer.on_body = add_text;
    text.request.on_end = next ? find_next_page : NULL;
    return gguf_http_get(&text.request);
}
