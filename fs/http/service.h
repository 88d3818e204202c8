/* What the connections of a server share. Only n_body_bytes changes once it has started. */
#ifndef FS_HTTP_SERVICE_H
#define FS_HTTP_SERVICE_H

#include "fs/http/access.h"
#include "fs/http/peers.h"
#include "fs/tree/tree.h"

#define FS_MAX_CONNECTIONS 512

struct fs_service {
    struct fs_tree *tree;
    time_t created;
    unsigned idle_seconds;
    struct fs_access access;
    struct fs_peers *peers;
    atomic_size_t n_body_bytes; /* that are held for requests */
};

#endif
