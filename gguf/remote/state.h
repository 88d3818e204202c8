/* What the parts of gguf/remote/ share. */
#ifndef GGUF_REMOTE_STATE_H
#define GGUF_REMOTE_STATE_H

#include <sys/queue.h>

#include "gguf/remote/fetcher.h"
#include "gguf/remote/listing.h"
#include "gguf/remote/remote.h"
#include "gguf/source.h"

#define GGUF_COMMIT_DIGITS 40

/* A repository at one commit. */
struct gguf_repository {
    struct gguf_buf name;       /* OWNER/REPO */
    struct gguf_buf local_path; /* its folder in Hugging Face's own cache */
    char commit[GGUF_COMMIT_DIGITS + 1];
    int64_t time;
    struct gguf_listing listing;
    bool is_snapshot; /* the listing is of that cache's files, and not from a server */
};

struct gguf_remote {
    const struct gguf_remote_options *options;
    struct gguf_buf address;  /* for messages */
    struct gguf_buf endpoint; /* of the hub, with no final slash */
    struct gguf_http http;
    struct gguf_cache cache;
    struct gguf_fetcher *fetcher;
    struct gguf_repository repository; /* empty unless the model is on the hub */

    /* Each has a reference. They are added while the model is opened, under the http's lock. */
    STAILQ_HEAD(, gguf_remote_file) files;
};

struct gguf_remote_file {
    struct gguf_source source;
    struct gguf_remote *remote;
    STAILQ_ENTRY(gguf_remote_file) among_files;
    struct gguf_buf address;
    struct gguf_source *local; /* the same bytes in another program's store, or NULL */
    struct gguf_fetched fetched;
};

/* ---- file.c ---- */

/* The members of a gguf_source_kind that all remote files share. */
#define GGUF_REMOTE_FILE_KIND                                                                      \
    .free = gguf_remote_file_free, .read = gguf_remote_file_read, .pin = gguf_remote_file_pin,     \
    .expect = gguf_remote_file_expect, .reads_ahead = true
void gguf_remote_file_free(struct gguf_source *source);
int gguf_remote_file_read(struct gguf_source *source, uint64_t offset, void *bytes, size_t n_bytes,
                          struct gguf_error *err);
int gguf_remote_file_pin(struct gguf_source *source, uint64_t offset, size_t n_bytes,
                         struct gguf_pin *pin, struct gguf_error *err);
void gguf_remote_file_expect(struct gguf_source *source, uint64_t offset, uint64_t n_bytes);
/* Write the address that the name of a shard's file leads to, or return false. */
bool gguf_remote_file_name_shard(const struct gguf_source *source, const struct gguf_split *own,
                                 uint64_t index, struct gguf_buf *address);

/* NULL if out of memory. Fill in its address, its target and its key or else `local`. */
struct gguf_remote_file *gguf_remote_file_new(struct gguf_remote *remote,
                                              const struct gguf_source_kind *kind,
                                              const char *why_unwritable);
/* Hand it to *out, or free it if it or `rc` has failed. */
int gguf_remote_file_finish(struct gguf_remote_file *file, int rc, struct gguf_source **out,
                            struct gguf_error *err);

/* ---- The kinds of address. Each sets the remote's. ---- */

int gguf_url_open(struct gguf_remote *remote, const char *address, struct gguf_source **out,
                  struct gguf_error *err);
/* `name` is what follows "ollama:". */
int gguf_ollama_open(struct gguf_remote *remote, const char *name, struct gguf_source **out,
                     struct gguf_error *err);

#endif
