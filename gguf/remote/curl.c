/* Linked, libcurl and its thirty libraries would add 7 ms and 5 MB to every command. */
#include "gguf/remote/curl.h"

#include <ctype.h>
#include <dlfcn.h>
#include <pthread.h>

#define LIBRARY "libcurl.so.4"

struct gguf_curl gguf_curl;
static struct gguf_error failure;

static void load(void)
{
    void *library = dlopen(LIBRARY, RTLD_LAZY);
#define FIND(name) &&(gguf_curl.name = dlsym(library, "curl_" #name))
    if (!(library GGUF_CURL_FUNCTIONS(FIND)))
        gguf_error_set(&failure, "%s", dlerror());
    else if ((gguf_curl.global_init)(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        gguf_error_set(&failure, "it did not start");
}

int gguf_curl_load(struct gguf_error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    if (!failure.message[0])
        return 0;
    return gguf_fail(err, -ELIBACC,
                     "cannot load libcurl 7.85 or later, which remote models need (%s); install "
                     "it: libcurl4 on Debian, libcurl on Fedora",
                     failure.message);
}

static void put_part(struct gguf_buf *out, CURLU *parsed, CURLUPart part, unsigned flags)
{
    char *text = NULL;
    out->failed |= gguf_curl.url_get(parsed, part, &text, flags) != CURLUE_OK;
    gguf_buf_puts(out, text ? text : "");
    gguf_curl.free(text);
}

static int take_parts(CURLU *parsed, struct gguf_url *url, struct gguf_error *err)
{
    put_part(&url->origin, parsed, CURLUPART_SCHEME, 0);
    struct gguf_str scheme = gguf_buf_str(&url->origin);
    if (!gguf_str_is(scheme, "http") && !gguf_str_is(scheme, "https"))
        return gguf_fail(err, -EPROTONOSUPPORT,
                         "an address that starts with %s, and only http and https are followed",
                         gguf_quote(scheme).text);
    gguf_buf_puts(&url->origin, "://");
    put_part(&url->origin, parsed, CURLUPART_HOST, 0);
    gguf_buf_putc(&url->origin, ':');
    put_part(&url->origin, parsed, CURLUPART_PORT, CURLU_DEFAULT_PORT);
    for (size_t i = 0; i < url->origin.n_bytes; i++)
        url->origin.bytes[i] = (char)tolower((unsigned char)url->origin.bytes[i]);
    gguf_curl.url_set(parsed, CURLUPART_FRAGMENT, NULL, 0);
    put_part(&url->whole, parsed, CURLUPART_URL, 0);
    static const CURLUPart secrets[] = {CURLUPART_USER, CURLUPART_PASSWORD, CURLUPART_QUERY};
    for (size_t i = 0; i < GGUF_COUNT(secrets); i++)
        gguf_curl.url_set(parsed, secrets[i], NULL, 0);
    put_part(&url->shown, parsed, CURLUPART_URL, 0);
    return url->origin.failed || url->whole.failed || url->shown.failed ? gguf_fail_memory(err) : 0;
}

int gguf_url_follow(struct gguf_url *url, const char *reference, struct gguf_error *err)
{
    CURLU *parsed = gguf_curl.url();
    if (!parsed)
        return gguf_fail_memory(err);
    struct gguf_url next = {0};
    /* Servers and users both leave blanks in addresses. */
    struct gguf_buf text = {0};
    gguf_url_put_encoded(&text, gguf_str_trim(gguf_str_of(reference)), ":/?#[]@!$&'()*+,;=%");
    if (url->whole.bytes)
        gguf_curl.url_set(parsed, CURLUPART_URL, url->whole.bytes, 0);
    int rc = gguf_buf_check(&text, err);
    if (rc == 0 && gguf_curl.url_set(parsed, CURLUPART_URL, gguf_buf_str(&text).bytes,
                                     CURLU_NON_SUPPORT_SCHEME) != CURLUE_OK)
        rc = gguf_fail(err, -EINVAL, "an address that is no valid URL");
    if (rc == 0)
        rc = take_parts(parsed, &next, err);
    if (rc == 0 && gguf_str_starts(gguf_buf_str(&url->origin), "https:") &&
        !gguf_str_starts(gguf_buf_str(&next.origin), "https:"))
        rc = gguf_fail(err, -EPROTONOSUPPORT, "plain http from https, which is not followed");
    if (rc == 0)
        GGUF_SWAP(*url, next);
    gguf_url_free(&next);
    gguf_buf_free(&text);
    gguf_curl.url_cleanup(parsed);
    return rc;
}

void gguf_url_free(struct gguf_url *url)
{
    gguf_buf_free(&url->whole);
    gguf_buf_free(&url->origin);
    gguf_buf_free(&url->shown);
}

void gguf_url_put_encoded(struct gguf_buf *out, struct gguf_str text, const char *kept)
{
    for (size_t i = 0; i < text.n_bytes; i++) {
        unsigned char byte = text.bytes[i];
        bool is_plain = isalnum(byte) || (byte && (strchr("-._~", byte) || strchr(kept, byte)));
        gguf_buf_printf(out, is_plain ? "%c" : "%%%02X", byte);
    }
}

void gguf_url_put_decoded(struct gguf_buf *out, struct gguf_str text)
{
    if (text.n_bytes == 0)
        return;
    int n_bytes = 0;
    char *bytes = gguf_curl.easy_unescape(NULL, text.bytes, (int)text.n_bytes, &n_bytes);
    out->failed |= !bytes;
    gguf_buf_append(out, bytes, n_bytes);
    gguf_curl.free(bytes);
}
