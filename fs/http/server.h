/* OpenAI's API over HTTP, as a door to the engine of a tree. docs/serving.md is its manual. */
#ifndef FS_HTTP_SERVER_H
#define FS_HTTP_SERVER_H

#include "fs/tree/tree.h"

struct fs_server_plan {
    const char *address;  /* [HOST:]PORT */
    const char *key_path; /* NULL if there is no key */
    struct gguf_str keys; /* what that file holds */
    unsigned idle_seconds;
};

struct fs_server;

/* Check the plan, which may then go, and take the port. Callers wait until the server starts.
 * Fails with -EINVAL if the plan is wrong. */
int fs_server_new(const struct fs_server_plan *plan, struct fs_server **out,
                  struct gguf_error *err);
/* Answer from now on, on threads of its own. */
int fs_server_start(struct fs_server *server, struct fs_tree *tree, struct gguf_error *err);
/* Close every connection, which cancels its job. Do this before the tree is closed. */
void fs_server_free(struct fs_server *server);

/* Say on standard error what is served, and where. */
void fs_server_announce(const struct fs_server *server);

#endif
