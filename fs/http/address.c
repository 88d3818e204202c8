/* Hosts and ports as text, and the listening socket. */
#include "fs/http/address.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define DEFAULT_HOST "127.0.0.1"
#define BIND_TRIES 50
#define BIND_PAUSE_NS 10000000

/* Copy the host of HOST[:PORT] without its brackets. Returns what follows it, or NULL. */
static const char *take_host(const char *text, char host[NI_MAXHOST])
{
    bool has_brackets = text[0] == '[';
    text += has_brackets;
    size_t n_bytes = strcspn(text, has_brackets ? "]" : ":");
    if (n_bytes == 0 || n_bytes >= NI_MAXHOST || (has_brackets && !text[n_bytes]))
        return NULL;
    snprintf(host, NI_MAXHOST, "%.*s", (int)n_bytes, text);
    return text + n_bytes + has_brackets;
}

static bool is_port(const char *text)
{
    size_t n_digits = strspn(text, "0123456789");
    return n_digits > 0 && !text[n_digits + strspn(text + n_digits, " \t")] &&
           strtoul(text, NULL, 10) <= UINT16_MAX;
}

int fs_address_parse(const char *text, struct fs_address *out, struct gguf_error *err)
{
    *out = (struct fs_address){.host = DEFAULT_HOST};
    const char *port = text + strspn(text, " \t");
    if (strchr(port, ':')) {
        const char *rest = take_host(port, out->host);
        port = rest && rest[0] == ':' ? rest + 1 : "";
    }
    if (!is_port(port))
        return gguf_fail(err, -EINVAL,
                         "the option listen takes [HOST:]PORT, as in 8080, localhost:8080 or "
                         "[::1]:8080, not %s",
                         gguf_quote(gguf_str_of(text)).text);
    char service[sizeof "65535"];
    snprintf(service, sizeof service, "%hu", (uint16_t)strtoul(port, NULL, 10));
    struct addrinfo *found;
    int code =
        getaddrinfo(out->host, service, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (code != 0)
        return gguf_fail(err, -EINVAL, "cannot find the host %s of the option listen: %s",
                         gguf_quote(gguf_str_of(out->host)).text, gai_strerror(code));
    out->n_bytes = found->ai_addrlen;
    memcpy(&out->storage, found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
    return 0;
}

static bool is_loopback_v4(const struct in_addr *address)
{
    return ntohl(address->s_addr) >> 24 == IN_LOOPBACKNET;
}

bool fs_address_is_loopback(const struct fs_address *address)
{
    const void *storage = &address->storage;
    if (address->storage.ss_family == AF_INET)
        return is_loopback_v4(&((const struct sockaddr_in *)storage)->sin_addr);
    return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)storage)->sin6_addr);
}

bool fs_address_is_named(const struct fs_address *address, const char *authority)
{
    char host[NI_MAXHOST];
    const char *rest = take_host(authority, host);
    if (!rest || (rest[0] && (rest[0] != ':' || !is_port(rest + 1))))
        return false;
    struct in_addr v4;
    struct in6_addr v6;
    return strcasecmp(host, "localhost") == 0 || strcasecmp(host, address->host) == 0 ||
           (inet_pton(AF_INET, host, &v4) == 1 && is_loopback_v4(&v4)) ||
           (inet_pton(AF_INET6, host, &v6) == 1 && IN6_IS_ADDR_LOOPBACK(&v6));
}

struct gguf_quoted fs_address_text(const struct fs_address *address)
{
    char host[80] = "", port[8] = "";
    getnameinfo((const struct sockaddr *)&address->storage, address->n_bytes, host, sizeof host,
                port, sizeof port, NI_NUMERICHOST | NI_NUMERICSERV);
    struct gguf_quoted text;
    snprintf(text.text, sizeof text.text, strchr(host, ':') ? "[%s]:%s" : "%s:%s", host, port);
    return text;
}

/* A mount that was just unmounted holds its port for a moment longer. */
static int bind_patiently(int fd, const struct fs_address *address)
{
    for (int n_tries = 1;
         bind(fd, (const struct sockaddr *)&address->storage, address->n_bytes) < 0; n_tries++) {
        if (errno != EADDRINUSE || n_tries == BIND_TRIES)
            return -1;
        nanosleep(&(struct timespec){.tv_nsec = BIND_PAUSE_NS}, NULL);
    }
    return 0;
}

int fs_address_listen(struct fs_address *address, struct gguf_error *err)
{
    struct gguf_quoted text = fs_address_text(address);
    struct sockaddr *storage = (struct sockaddr *)&address->storage;
    int fd = socket(storage->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    /* Without SO_REUSEADDR a restart would have to wait a minute. */
    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind_patiently(fd, address) == 0 && listen(fd, SOMAXCONN) == 0 &&
        getsockname(fd, storage, &address->n_bytes) == 0)
        return fd;
    int rc = errno == EADDRINUSE ? gguf_fail(err, -EADDRINUSE,
                                             "another program listens on %s; end it, or choose a "
                                             "port with -o listen=PORT, where 0 picks a free one",
                                             text.text)
                                 : gguf_fail_errno(err, "cannot listen on %s", text.text);
    if (fd >= 0)
        close(fd);
    return rc;
}
