/* Taking in one request, on the thread of its connection. */
#ifndef FS_HTTP_EXCHANGE_H
#define FS_HTTP_EXCHANGE_H

#include "fs/http/service.h"

/* libmicrohttpd's callbacks for a request. Their context is the service, and the connection's own
 * context must be its peer. */
enum MHD_Result fs_exchange_advance(void *service, struct MHD_Connection *connection,
                                    const char *path, const char *method, const char *version,
                                    const char *bytes, size_t *n_bytes, void **state);
void fs_exchange_end(void *service, struct MHD_Connection *connection, void **state,
                     enum MHD_RequestTerminationCode code);

#endif
