/* Hugging Face: its settings, the ways to name a model on it, and finding that model. */
#ifndef GGUF_REMOTE_HUB_H
#define GGUF_REMOTE_HUB_H

#include "gguf/remote/state.h"

/* ---- hub_settings.c ---- */

/* Set the remote's endpoint and token from the environment. */
int gguf_hub_configure(struct gguf_remote *remote, struct gguf_error *err);
bool gguf_hub_is_offline(void);
/* Append the folder that its own client's cache has for OWNER/REPO. */
void gguf_hub_put_local_path(struct gguf_buf *path, const char *repository);

/* ---- hub_address.c ---- */

/* All but the first may be empty. Start from {0}. */
struct gguf_hub_address {
    struct gguf_buf repository, revision, path, tag;
};
/* Returns 1 if it is a URL, but not of a model on the hub. */
int gguf_hub_address_parse(const char *text, const char *endpoint, struct gguf_hub_address *out,
                           struct gguf_error *err);
void gguf_hub_address_free(struct gguf_hub_address *address);

/* ---- repository.c ---- */

/* Pin the revision and list its files: by the hub, or else by our cache or its client's. */
int gguf_repository_open(struct gguf_remote *remote, const char *name, const char *revision,
                         struct gguf_error *err);

/* ---- hub.c ---- */

int gguf_hub_open(struct gguf_remote *remote, const struct gguf_hub_address *address,
                  struct gguf_source **out, struct gguf_error *err);

#endif
