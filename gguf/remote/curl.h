/* libcurl, loaded at its first use, and what we ask its parser of URLs. */
#ifndef GGUF_REMOTE_CURL_H
#define GGUF_REMOTE_CURL_H

#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>

#include "gguf/base/error.h"

/* clang-format off */
#define GGUF_CURL_FUNCTIONS(X)                                                                     \
    X(global_init) X(free) X(getdate) X(url) X(url_cleanup) X(url_set) X(url_get) X(easy_init)     \
    X(easy_cleanup) X(easy_setopt) X(easy_perform) X(easy_getinfo) X(easy_header)                  \
    X(easy_strerror) X(easy_unescape)
/* clang-format on */

/* gguf_curl.easy_init is curl_easy_init, and so on. */
extern struct gguf_curl {
#define GGUF_CURL_MEMBER(name) __typeof__(curl_##name) *(name);
    GGUF_CURL_FUNCTIONS(GGUF_CURL_MEMBER)
} gguf_curl;

/* All else here needs this first. */
int gguf_curl_load(struct gguf_error *err);

/* A URL in the forms that we need. Start from {0}. */
struct gguf_url {
    struct gguf_buf whole;
    struct gguf_buf origin; /* scheme, host and port, in lower case */
    struct gguf_buf shown;  /* without password and query, which may be secret */
};

/* Replace *url with where `reference` leads from it, or from nowhere if it is empty. Only http and
 * https are allowed, and no step from https to http. Messages go on from "leads to". */
int gguf_url_follow(struct gguf_url *url, const char *reference, struct gguf_error *err);
void gguf_url_free(struct gguf_url *url);

/* Append with percent signs for all but letters, digits, "-._~" and the bytes of `kept`. */
void gguf_url_put_encoded(struct gguf_buf *out, struct gguf_str text, const char *kept);
void gguf_url_put_decoded(struct gguf_buf *out, struct gguf_str text);

#endif
