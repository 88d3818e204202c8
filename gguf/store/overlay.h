/* The backend that leaves the model alone. An overlay is one ledger in a file of the user's choice,
 * replaced whole at each commit, and perhaps a data file beside it. */
#ifndef GGUF_STORE_OVERLAY_H
#define GGUF_STORE_OVERLAY_H

#include "gguf/store/backend.h"

extern const struct gguf_backend gguf_overlay_backend;

/* The model that the ledger makes of the one on disk. */
int gguf_overlay_snapshot(const struct gguf_store *store, const struct gguf_ledger *ledger,
                          const struct gguf_snapshot *original, bool salvage,
                          struct gguf_snapshot **out, struct gguf_error *err);
int gguf_overlay_write(struct gguf_source *file, const struct gguf_ledger *ledger,
                       struct gguf_error *err);
/* The ledger that an overlay had before it was applied. The caller clears `out` in any case. */
int gguf_overlay_unpack(const struct gguf_ledger *emptied, struct gguf_ledger *out,
                        struct gguf_error *err);

#endif
