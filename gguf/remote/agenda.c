/* A file's own order would not do: safetensors are stored by name, and are read layer by layer. */
#include "gguf/remote/agenda.h"

#include "gguf/base/waiting.h"

#define STEP_BYTES ((uint64_t)4 << 20)
/* What has not been read after so long a pause belongs to work that was given up. */
#define PAUSE_NS (10 * GGUF_NANOSECONDS)

struct entry {
    struct gguf_ahead *file;
    uint64_t offset, end;
};

void gguf_agenda_add(struct gguf_agenda *agenda, struct gguf_ahead *file, uint64_t offset,
                     uint64_t n_bytes)
{
    int64_t now = gguf_now_ns();
    if (agenda->n_read == agenda->n_announced || now - agenda->active_ns > PAUSE_NS)
        agenda->n_read = agenda->n_announced = 0;
    agenda->active_ns = now;
    agenda->n_announced += gguf_ahead_announce(file, offset, n_bytes);
    gguf_buf_append(&agenda->entries, &(struct entry){file, offset, offset + n_bytes},
                    sizeof(struct entry));
}

bool gguf_agenda_advance(struct gguf_agenda *agenda)
{
    if (agenda->first == agenda->entries.n_bytes / sizeof(struct entry)) {
        gguf_agenda_clear(agenda);
        return false;
    }
    struct entry *entry = (struct entry *)agenda->entries.bytes + agenda->first;
    uint64_t n_bytes = GGUF_MIN(entry->end - entry->offset, STEP_BYTES);
    if (!gguf_ahead_prepare(entry->file, entry->offset, n_bytes))
        return false;
    entry->offset += n_bytes;
    agenda->first += entry->offset == entry->end;
    return true;
}

void gguf_agenda_count_read(struct gguf_agenda *agenda, uint64_t n_bytes)
{
    agenda->n_read = GGUF_MIN(agenda->n_read + n_bytes, agenda->n_announced);
    if (n_bytes > 0)
        agenda->active_ns = gguf_now_ns();
}

void gguf_agenda_clear(struct gguf_agenda *agenda)
{
    gguf_buf_free(&agenda->entries);
    agenda->first = 0;
}
