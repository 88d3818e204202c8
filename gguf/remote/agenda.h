/* The announced reads of all of a model's files, in the order in which they will come, and how far
 * they have. Start from {0}. For one thread at a time. */
#ifndef GGUF_REMOTE_AGENDA_H
#define GGUF_REMOTE_AGENDA_H

#include "gguf/source/ahead.h"

struct gguf_agenda {
    struct gguf_buf entries; /* those from `first` on are yet to be requested */
    size_t first;
    uint64_t n_announced, n_read; /* since they were last equal */
    int64_t active_ns;
};

void gguf_agenda_add(struct gguf_agenda *agenda, struct gguf_ahead *file, uint64_t offset,
                     uint64_t n_bytes);
/* Request the next part. Returns false if there is none, or no room for it. */
bool gguf_agenda_advance(struct gguf_agenda *agenda);
void gguf_agenda_count_read(struct gguf_agenda *agenda, uint64_t n_bytes);
/* Request nothing more of what is on it. That is also how it is freed. */
void gguf_agenda_clear(struct gguf_agenda *agenda);

#endif
