/* infer/requests/ and infer/responses/: one table, seen from both sides. */
#ifndef FS_TREE_REQUESTS_H
#define FS_TREE_REQUESTS_H

#include "fs/tree/tree.h"

extern const struct fs_kind fs_requests_kind, fs_responses_kind;

/* NULL if out of memory. */
struct fs_requests *fs_requests_new(void);
/* Cancels their jobs. */
void fs_requests_free(struct fs_requests *requests);

#endif
