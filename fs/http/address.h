/* Where the server listens. */
#ifndef FS_HTTP_ADDRESS_H
#define FS_HTTP_ADDRESS_H

#include <netdb.h>

#include "gguf/base/error.h"

struct fs_address {
    struct sockaddr_storage storage;
    socklen_t n_bytes;
    char host[NI_MAXHOST]; /* as it was given */
};

/* Read [HOST:]PORT, with an IPv6 literal in brackets. A name gets its first address. */
int fs_address_parse(const char *text, struct fs_address *out, struct gguf_error *err);
bool fs_address_is_loopback(const struct fs_address *address);
/* Returns a listening socket, and fills in the port if that was 0. */
int fs_address_listen(struct fs_address *address, struct gguf_error *err);
/* HOST:PORT in numbers, as a URL has it. */
struct gguf_quoted fs_address_text(const struct fs_address *address);

/* Whether HOST[:PORT], as in a Host header, is the address's own name, localhost or a loopback
 * literal. It looks nothing up, since whoever owns a name decides where that leads. */
bool fs_address_is_named(const struct fs_address *address, const char *authority);

#endif
