/* Replies to a request. MHD_NO means that its connection is to be closed without one. */
#ifndef FS_HTTP_REPLY_H
#define FS_HTTP_REPLY_H

#include "fs/http/service.h"
#include "infer/infer.h"

/* `value` is taken over, and NULL stands for a lack of memory. */
enum MHD_Result fs_reply_json(struct MHD_Connection *connection, json_t *value);
/* OpenAI's error object. `allowed`, which may be NULL, are the methods of the path. */
enum MHD_Result fs_reply_error(struct MHD_Connection *connection, int status, const char *message,
                               const char *allowed);
/* Wait for the response's status, and send its bytes as they come. It is taken over, and let go of
 * as soon as the peer leaves. */
enum MHD_Result fs_reply_response(const struct fs_service *service,
                                  struct MHD_Connection *connection, struct fs_peer *peer,
                                  struct infer_response *response);

#endif
