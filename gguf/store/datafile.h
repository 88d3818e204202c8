/* An overlay's FILE.data, which holds the tensor bytes that were saved. It only grows, so a
 * position means the same bytes for good: to undo steps, to open files and to other processes. */
#ifndef GGUF_STORE_DATAFILE_H
#define GGUF_STORE_DATAFILE_H

#include "gguf/store/ledger.h"

/* All but `overlay` start as {0}. After opening, it is for the thread that commits. */
struct gguf_datafile {
    struct gguf_source *overlay; /* borrowed */
    struct gguf_source *source;  /* NULL until it is needed */
    struct gguf_data_end end;    /* of what is synced */

    bool is_appending;
    int fd;
    uint64_t start, n_bytes; /* its size before the appending, and now */
    uint64_t mark;
};

/* Open it if a ledger with this end needs it. */
int gguf_datafile_open(struct gguf_datafile *file, struct gguf_data_end end,
                       struct gguf_error *err);
void gguf_datafile_close(struct gguf_datafile *file);
int gguf_datafile_fail_damaged(const struct gguf_datafile *file, struct gguf_error *err);

/* Creates the file if need be. The last bytes before a sync must be a record with a nonce. */
int gguf_datafile_append(struct gguf_datafile *file, struct gguf_str bytes, uint64_t *position,
                         struct gguf_error *err);
int gguf_datafile_sync(struct gguf_datafile *file, struct gguf_error *err);
/* End the appending, and take it back unless a ledger with this end needs it. */
void gguf_datafile_settle(struct gguf_datafile *file, struct gguf_data_end needed);
/* Once no ledger needs it. Those who have it open go on reading. */
void gguf_datafile_remove(struct gguf_datafile *file);

/* A descriptor of a new file without a name, on the same disk. */
int gguf_datafile_open_spool(const struct gguf_datafile *file, struct gguf_error *err);

#endif
