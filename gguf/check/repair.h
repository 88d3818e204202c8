/* Carrying out the changes that findings hold. */
#ifndef GGUF_CHECK_REPAIR_H
#define GGUF_CHECK_REPAIR_H

#include "gguf/check/findings.h"
#include "gguf/store/store.h"

/* Commit, in `group`, what mends the findings of `snapshot`, which is the store's newest. Append a
 * line to `done` for each that was mended, and return how many. Some are left for a fresh
 * diagnosis: those that change a name which another has changed, and tensors without an overlay. */
int gguf_repair(struct gguf_store *store, struct gguf_snapshot *snapshot,
                const struct gguf_findings *findings, uint64_t group, struct gguf_buf *done,
                struct gguf_error *err);

#endif
