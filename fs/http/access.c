/* Listening on loopback keeps out other machines, but not a web page in a browser on this one.
 *
 * Such a page can post to any address, and the browser then names the page in Origin. Or its owner
 * can point the page's own name at 127.0.0.1 ("DNS rebinding"), so that the origin looks right and
 * the answer can be read; the browser then has that name in Host. A server with a key needs no
 * check of Host, since the page lacks the key, and it could not know all its own names. */
#include "fs/http/access.h"

#include <nettle/memops.h>
#include <nettle/sha2.h>

#include "gguf/text/lines.h"

/* Digests have one length, so comparing them tells nothing of a key's. */
static void digest_of(struct gguf_str key, uint8_t digest[SHA256_DIGEST_SIZE])
{
    struct sha256_ctx state;
    sha256_init(&state);
    sha256_update(&state, key.n_bytes, (const uint8_t *)key.bytes);
    sha256_digest(&state, SHA256_DIGEST_SIZE, digest);
}

int fs_access_add_keys(struct fs_access *access, struct gguf_str file, struct gguf_error *err)
{
    int rc = gguf_lines_start(&file, err);
    if (rc < 0)
        return rc;
    struct gguf_str line;
    for (size_t number = 1; gguf_line_next(&file, &line); number++) {
        struct gguf_str key = gguf_str_trim(line);
        if (key.n_bytes == 0 || key.bytes[0] == '#')
            continue;
        for (size_t i = 0; i < key.n_bytes; i++)
            if ((unsigned char)key.bytes[i] <= ' ' || (unsigned char)key.bytes[i] > '~')
                return gguf_fail(err, -EINVAL,
                                 "line %zu has a blank or what is not ASCII; put each key alone on "
                                 "a line",
                                 number);
        uint8_t digest[SHA256_DIGEST_SIZE];
        digest_of(key, digest);
        gguf_buf_append(&access->digests, digest, sizeof digest);
    }
    if (access->digests.n_bytes == 0 && !access->digests.failed)
        return gguf_fail(err, -EINVAL, "it has no key; write one, as openssl rand -hex 32 does");
    return gguf_buf_check(&access->digests, err);
}

void fs_access_free(struct fs_access *access)
{
    gguf_buf_free(&access->digests);
}

/* https is for a proxy in front of us. */
static bool is_same_origin(const char *origin, const char *host)
{
    const char *rest = strstr(origin, "://");
    struct gguf_str scheme = {origin, rest ? rest - origin : 0};
    return rest && host && (gguf_str_is(scheme, "http") || gguf_str_is(scheme, "https")) &&
           strcasecmp(rest + strlen("://"), host) == 0;
}

int fs_access_check_sender(const struct fs_access *access, struct MHD_Connection *connection,
                           struct gguf_error *err)
{
    const char *host = fs_mhd_header(connection, "Host");
    const char *origin = fs_mhd_header(connection, "Origin");
    if (host && access->digests.n_bytes == 0 && !fs_address_is_named(&access->address, host))
        return gguf_fail(err, MHD_HTTP_FORBIDDEN,
                         "the Host %s is not this server; ask for %s, or start it with "
                         "api_key_file to allow other names",
                         gguf_quote(gguf_str_of(host)).text,
                         fs_address_text(&access->address).text);
    if (origin && !is_same_origin(origin, host))
        return gguf_fail(err, MHD_HTTP_FORBIDDEN,
                         "the Origin %s is foreign, and web pages may not ask this server; send "
                         "the request from a program",
                         gguf_quote(gguf_str_of(origin)).text);
    return 0;
}

static bool is_key(const struct fs_access *access, const char *given)
{
    if (!given)
        return false;
    uint8_t digest[SHA256_DIGEST_SIZE];
    digest_of(gguf_str_trim(gguf_str_of(given)), digest);
    int is_known = 0;
    for (size_t at = 0; at < access->digests.n_bytes; at += sizeof digest)
        is_known |= memeql_sec(access->digests.bytes + at, digest, sizeof digest);
    return is_known;
}

int fs_access_check_key(const struct fs_access *access, struct MHD_Connection *connection,
                        struct gguf_error *err)
{
    static const char scheme[] = "Bearer ";
    const char *bearer = fs_mhd_header(connection, "Authorization");
    const char *plain = fs_mhd_header(connection, "X-Api-Key");
    bearer =
        bearer && strncasecmp(bearer, scheme, strlen(scheme)) == 0 ? bearer + strlen(scheme) : NULL;
    if (access->digests.n_bytes == 0 || is_key(access, bearer) || is_key(access, plain))
        return 0;
    return gguf_fail(err, MHD_HTTP_UNAUTHORIZED,
                     "the API key is %s; send one from the server's api_key_file as "
                     "'Authorization: Bearer KEY' or 'X-Api-Key: KEY'",
                     bearer || plain ? "wrong" : "missing");
}
