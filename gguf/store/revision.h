/* A tensor as one save left it: runs of bytes, each in the overlay's data file or in the model.
 * Its record in the data file may list only the runs in which it differs from an earlier one. */
#ifndef GGUF_STORE_REVISION_H
#define GGUF_STORE_REVISION_H

#include "gguf/base/runs.h"
#include "gguf/store/datafile.h"

/* Added to the position of a run that lies in the data of the tensor's shard. */
#define GGUF_IN_MODEL ((uint64_t)1 << 63)

/* For a gguf_amendment: give each revised tensor its bytes. `earlier` may be NULL, and spares
 * reading the records that it has. */
int gguf_revisions_load(const struct gguf_datafile *file, const struct gguf_snapshot *earlier,
                        struct gguf_snapshot *snapshot, struct gguf_error *err);

/* Revise `tensor`, which may be NULL, so that it has n_bytes and these runs in place of its own.
 * Gives the offset for its header. Nothing is appended unless that must be. */
int gguf_revision_write(struct gguf_datafile *file, const struct gguf_tensor *tensor,
                        const struct gguf_runs *changes, uint64_t n_bytes, unsigned lost_percent,
                        uint64_t *offset, struct gguf_error *err);

#endif
