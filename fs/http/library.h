/* libmicrohttpd, loaded when a server starts. */
#ifndef FS_HTTP_LIBRARY_H
#define FS_HTTP_LIBRARY_H

#include <microhttpd.h>

#include "gguf/base/error.h"

/* clang-format off */
#define FS_MHD_FUNCTIONS(X)                                                                        \
    X(start_daemon) X(stop_daemon) X(get_connection_info) X(lookup_connection_value)               \
    X(create_response_from_buffer) X(create_response_from_callback) X(add_response_header)         \
    X(queue_response) X(destroy_response)
/* clang-format on */

/* fs_mhd.start_daemon is MHD_start_daemon, and so on. */
extern struct fs_mhd {
#define FS_MHD_MEMBER(name) __typeof__(MHD_##name) *(name);
    FS_MHD_FUNCTIONS(FS_MHD_MEMBER)
} fs_mhd;

/* Call this before any thread uses fs_mhd. */
int fs_mhd_load(struct gguf_error *err);

/* The value of a request's header, or NULL. */
static inline const char *fs_mhd_header(struct MHD_Connection *connection, const char *name)
{
    return fs_mhd.lookup_connection_value(connection, MHD_HEADER_KIND, name);
}

#endif
