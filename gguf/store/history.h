/* Ledgers under $XDG_STATE_HOME/ggufs, one for each edited model.
 *
 * A ledger's name says which state of which model at which path it describes. The next one is
 * written before a commit and the last one removed after it, so whichever state a crash leaves
 * finds its own. */
#ifndef GGUF_STORE_HISTORY_H
#define GGUF_STORE_HISTORY_H

#include "gguf/store/ledger.h"

struct gguf_history {
    int folder; /* or -1 */
    struct gguf_buf path;
};

/* Close it in any case. Without `create`, a folder that is missing holds no history. */
int gguf_history_open(struct gguf_history *history, bool create, struct gguf_error *err);
void gguf_history_close(struct gguf_history *history);

/* The ledger of the model at `path`, or else that of the same edited model at a path that is gone.
 * `out` stays empty if there is none; tensor data is read only if there may be one. */
int gguf_history_find(const struct gguf_history *history, const struct gguf_snapshot *snapshot,
                      const char *path, struct gguf_ledger *out, struct gguf_error *err);
int gguf_history_write(const struct gguf_history *history, const struct gguf_ledger *ledger,
                       struct gguf_error *err);
/* Remove a ledger's file, unless `kept`, which may be NULL, has the same one. */
void gguf_history_drop(const struct gguf_history *history, const struct gguf_ledger *ledger,
                       const struct gguf_ledger *kept);
/* Go on from a message such as "is damaged" about this ledger. */
int gguf_history_fail(const struct gguf_history *history, const struct gguf_ledger *ledger,
                      int code, struct gguf_error *err);

#endif
