/* The backend that edits the model's own files. */
#ifndef GGUF_STORE_FILE_H
#define GGUF_STORE_FILE_H

#include "gguf/store/backend.h"

extern const struct gguf_backend gguf_file_backend;

/* For a store that has its snapshot: lock the model if it may be written, and find its history.
 * Returns 1 instead if it finished an interrupted edit. */
int gguf_file_claim(struct gguf_store *store, const char *remedy, struct gguf_error *err);

#endif
