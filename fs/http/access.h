/* Who may ask. */
#ifndef FS_HTTP_ACCESS_H
#define FS_HTTP_ACCESS_H

#include "fs/http/address.h"
#include "fs/http/library.h"

/* Start from {0}, which has no keys. */
struct fs_access {
    struct fs_address address;
    struct gguf_buf digests; /* the SHA-256 of each key */
};

/* Take a key from each line that is neither blank nor a comment. No message shows a key. */
int fs_access_add_keys(struct fs_access *access, struct gguf_str file, struct gguf_error *err);
void fs_access_free(struct fs_access *access);

/* These judge a request's headers. They return 0, or the status to refuse it with. */
int fs_access_check_sender(const struct fs_access *access, struct MHD_Connection *connection,
                           struct gguf_error *err);
int fs_access_check_key(const struct fs_access *access, struct MHD_Connection *connection,
                        struct gguf_error *err);

#endif
