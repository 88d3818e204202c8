/* One padded header written as ranges of another's header and literal bytes. Small edits are small
 * to keep, however large the vocabulary around and between them. */
#ifndef GGUF_STORE_DELTA_H
#define GGUF_STORE_DELTA_H

#include "gguf/store/padded.h"

/* Append what leads from one to the other. */
int gguf_delta_make(const struct gguf_header *from, const struct gguf_padded_header *to,
                    struct gguf_buf *out, struct gguf_error *err);
/* Fails with -EBADMSG and "is damaged" unless it gives a header of the same byte order and
 * alignment. */
int gguf_delta_apply(struct gguf_str delta, const struct gguf_header *from,
                     struct gguf_padded_header *out, struct gguf_error *err);

#endif
