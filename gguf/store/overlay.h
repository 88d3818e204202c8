/* An overlay: one ledger in a file of the user's choice, replaced whole at each commit. */
#ifndef GGUF_STORE_OVERLAY_H
#define GGUF_STORE_OVERLAY_H

#include "gguf/source.h"
#include "gguf/store/ledger.h"

/* Open and read the overlay of this model. If `writable` it is locked, and a file that is missing
 * or empty becomes one. The caller releases `file` and `ledger` in any case. */
int gguf_overlay_open(const char *path, bool writable, struct gguf_model_id model,
                      struct gguf_file **file, struct gguf_ledger *ledger, struct gguf_error *err);
int gguf_overlay_write(struct gguf_file *file, const struct gguf_ledger *ledger,
                       struct gguf_error *err);
/* The ledger that an overlay had before it was applied. The caller clears `out` in any case. */
int gguf_overlay_unpack(const struct gguf_ledger *emptied, struct gguf_ledger *out,
                        struct gguf_error *err);
/* Go on from a message such as "is damaged". */
int gguf_overlay_fail(const struct gguf_file *file, int code, struct gguf_error *err);

#endif
