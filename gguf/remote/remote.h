/* A model that is named by an address: a URL, a repository of Hugging Face, or one of Ollama's. */
#ifndef GGUF_REMOTE_REMOTE_H
#define GGUF_REMOTE_REMOTE_H

#include "gguf/remote/options.h"
#include "gguf/snapshot.h"

struct gguf_remote;

/* By its start alone. */
bool gguf_is_remote_address(const char *address);

/* Find the model, and give its file, or its safetensors as one. `options` must outlive *out,
 * and that every read of a source. Close *out also after a failure. */
int gguf_remote_open(const char *address, const struct gguf_remote_options *options,
                     struct gguf_remote **out, struct gguf_source **source, struct gguf_error *err);
/* From now on every read that would wait fails. Both take NULL. */
void gguf_remote_stop(struct gguf_remote *remote);
void gguf_remote_close(struct gguf_remote *remote);

struct gguf_remote_status {
    const char *revision; /* a commit, or empty */
    uint64_t n_bytes;     /* of the files that were opened */
    uint64_t n_fetched;   /* of those: what is on this machine, or without a cache, what has come */
    uint64_t n_loaded, n_to_load; /* the announced reads, while any are being fetched; else 0 */
};
/* Without secrets. */
const char *gguf_remote_address(const struct gguf_remote *remote);
void gguf_remote_status(struct gguf_remote *remote, struct gguf_remote_status *out);

/* ---- Pulling. Progress goes to the options' function. ---- */

/* The same in any process for the same bytes; 0 if the server gives nothing to know them by. */
uint64_t gguf_remote_identity(const struct gguf_remote *remote);
/* Fetch all that the cache lacks, and check each file against its publisher's digest. */
int gguf_remote_pull(struct gguf_remote *remote, struct gguf_error *err);
/* Only check, taking the tensors that a snapshot stores unchanged from `fd`, which has its
 * model.gguf. Fails with -EILSEQ if a digest differs. */
int gguf_remote_verify(struct gguf_remote *remote, const struct gguf_snapshot *snapshot, int fd,
                       struct gguf_error *err);

#endif
