/* Reads of a file that is still growing. No worker waits for a token. */
#ifndef FS_FUSE_STREAMS_H
#define FS_FUSE_STREAMS_H

#include "fs/fuse/mount.h"

/* Answers the request, now or later. */
void fs_stream_read(fuse_req_t req, const struct fs_stream *stream, void *reader, uint64_t offset,
                    size_t max_bytes);
/* Try every parked read again. If the mount `is_ending`, those that would still wait fail. */
void fs_streams_retry(struct fs_mount *mount, bool is_ending);

#endif
