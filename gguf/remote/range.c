/* Checking that an answer is the range that was asked for, of the version that was opened. */
#include "gguf/remote/range.h"

#include <ctype.h>
#include <stdlib.h>
#include <time.h>

#include "gguf/base/record.h"
#include "gguf/header.h"

/* A server that ignores ranges sends the start of the file again for each. Some do so for small
 * files alone. */
#define MAX_RANGELESS_BYTES ((uint64_t)32 << 20)
#define UNKNOWN UINT64_MAX

#define DOWNLOAD_IT "download the file and open that"

struct range_request {
    struct gguf_request request;
    struct gguf_target *target;
    bool is_probe;
    uint64_t n_unwanted; /* what the answer has before the range */
    gguf_sink_fn *sink;
    void *context;
};

/* Take the number that follows `before`. After a failure *text is empty. */
static uint64_t take_number(const char **text, const char *before)
{
    size_t n_before = strlen(before);
    bool is_there =
        strncasecmp(*text, before, n_before) == 0 && isdigit((unsigned char)(*text)[n_before]);
    char *end = "";
    uint64_t number = is_there ? strtoull(*text + n_before, &end, 10) : UNKNOWN;
    *text = end;
    return number > GGUF_MAX_EXTENT ? UNKNOWN : number;
}

static int fail_changed(struct gguf_error *err)
{
    return gguf_fail(err, -EIO,
                     "it has changed on the server since it was opened; open or mount it again");
}

static int check_whole(struct range_request *range, uint64_t *n_bytes)
{
    const struct gguf_transfer *transfer = &range->request.transfer;
    if (range->is_probe &&
        gguf_str_starts(gguf_str_of(gguf_transfer_header(transfer, "Content-Type")), "text/html"))
        return gguf_fail(transfer->err, -EMEDIUMTYPE,
                         "it is a web page; give the address of the file itself, which its link "
                         "for downloading has");
    const char *length = gguf_transfer_header(transfer, "Content-Length");
    *n_bytes = take_number(&length, "");
    if (*n_bytes == UNKNOWN && range->target->is_pinned)
        *n_bytes = range->target->version.n_bytes;
    range->n_unwanted = transfer->offset;
    if (*n_bytes <= MAX_RANGELESS_BYTES)
        return 0;
    return gguf_fail(transfer->err, -ENOTSUP,
                     "the server ignores requests for a range, so no part can be had alone; serve "
                     "it with one that honours them, such as nginx, or " DOWNLOAD_IT);
}

static int check_part(struct range_request *range, uint64_t *n_bytes)
{
    const struct gguf_transfer *transfer = &range->request.transfer;
    const char *text = gguf_transfer_header(transfer, "Content-Range");
    uint64_t first = take_number(&text, "bytes ");
    take_number(&text, "-");
    *n_bytes = take_number(&text, "/");
    range->n_unwanted = 0;
    if (*n_bytes != UNKNOWN && first == transfer->offset)
        return 0;
    return gguf_fail(transfer->err, -EPROTO,
                     "the server sent another range than was asked for, or did not give the "
                     "file's size; " DOWNLOAD_IT);
}

static uint64_t mark_of(const struct gguf_transfer *transfer)
{
    const char *text = gguf_transfer_header(transfer, "ETag");
    if (!text[0])
        text = gguf_transfer_header(transfer, "Last-Modified");
    return text[0] ? gguf_hash(gguf_str_of(text), 0) | 1 : 0;
}

static int check_headers(struct gguf_transfer *transfer)
{
    struct range_request *range = (struct range_request *)transfer;
    struct gguf_version *known = &range->target->version;
    struct gguf_str encoding = gguf_str_of(gguf_transfer_header(transfer, "Content-Encoding"));
    if (encoding.n_bytes > 0 && !gguf_str_is_word(encoding, "identity"))
        return gguf_fail(transfer->err, -EPROTO, "the server sends it packed as %s; " DOWNLOAD_IT,
                         gguf_quote(encoding).text);
    struct gguf_version seen = {.mark = mark_of(transfer)};
    int rc = (transfer->status == 206 ? check_part : check_whole)(range, &seen.n_bytes);
    if (rc == 0 && range->is_probe) {
        time_t seconds = gguf_curl.getdate(gguf_transfer_header(transfer, "Last-Modified"), NULL);
        seen.time = (seconds > 0 && seconds < time(NULL) ? seconds : time(NULL)) * GGUF_NANOSECONDS;
        *known = seen;
        transfer->n_bytes = GGUF_MIN(transfer->n_bytes, seen.n_bytes);
    }
    if (rc == 0 &&
        (seen.n_bytes != known->n_bytes || (!range->target->is_pinned && seen.mark != known->mark)))
        return fail_changed(transfer->err);
    return rc;
}

/* The hub names the content in its redirect. */
static int check_redirect(struct gguf_transfer *transfer)
{
    const char *digest = ((struct range_request *)transfer)->target->digest;
    const char *linked = gguf_transfer_header(transfer, "X-Linked-Etag");
    return linked[0] && !strstr(linked, digest) ? fail_changed(transfer->err) : 0;
}

static int pass_on(struct gguf_transfer *transfer, struct gguf_str bytes)
{
    struct range_request *range = (struct range_request *)transfer;
    size_t n_skipped = GGUF_MIN(range->n_unwanted, bytes.n_bytes);
    size_t n_taken = GGUF_MIN(bytes.n_bytes - n_skipped, transfer->n_bytes);
    if (range->sink)
        range->sink(range->context, (struct gguf_str){bytes.bytes + n_skipped, n_taken});
    range->n_unwanted -= n_skipped;
    transfer->offset += n_taken;
    transfer->n_bytes -= n_taken;
    return n_skipped + n_taken < bytes.n_bytes;
}

static int check_end(struct gguf_transfer *transfer)
{
    return transfer->n_bytes == 0
               ? 0
               : gguf_fail(transfer->err, GGUF_UNREACHABLE, "the server's answer ends too soon");
}

static int get(struct range_request *range, uint64_t offset, size_t n_bytes, bool is_optional,
               struct gguf_error *err)
{
    struct gguf_target *target = range->target;
    range->request = (struct gguf_request){
        .transfer = {.offset = offset,
                     .n_bytes = n_bytes,
                     .on_headers = check_headers,
                     .on_body = pass_on,
                     .err = err},
        .http = target->http,
        .url = target->url.bytes,
        .name = target->name,
        .location = &target->location,
        .timeout_variable = "HF_HUB_DOWNLOAD_TIMEOUT",
        .is_optional = is_optional,
        .on_redirect = check_redirect,
        .on_end = check_end,
    };
    return gguf_http_get(&range->request);
}

/* A signature may be for GET alone, so HEAD will not do. */
int gguf_target_probe(struct gguf_target *target, bool is_optional, struct gguf_error *err)
{
    return get(&(struct range_request){.target = target, .is_probe = true}, 0, 1, is_optional, err);
}

int gguf_target_fetch(struct gguf_target *target, uint64_t offset, size_t n_bytes,
                      gguf_sink_fn *sink, void *context, struct gguf_error *err)
{
    return get(&(struct range_request){.target = target, .sink = sink, .context = context}, offset,
               n_bytes, false, err);
}
