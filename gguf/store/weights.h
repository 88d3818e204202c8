/* Saving a tensor's new content in an overlay. */
#ifndef GGUF_STORE_WEIGHTS_H
#define GGUF_STORE_WEIGHTS_H

#include "gguf/store/changes.h"
#include "gguf/store/state.h"

/* With commit_lock held: append what the data file lacks of it, and give the offset for the header.
 */
int gguf_weights_write(struct gguf_store *store, const struct gguf_put *put, uint64_t *offset,
                       struct gguf_error *err);

#endif
