/* What makes a change within a file safe: a journal beside it, and a marker over its first bytes
 * that names the journal and makes other programs refuse the file until the change is complete.
 *
 * Recovery never moves data. If the data has not moved it restores the old padded header, else it
 * writes the new one. */
#ifndef GGUF_STORE_JOURNAL_H
#define GGUF_STORE_JOURNAL_H

#include "gguf/header.h"
#include "gguf/source.h"

/* No header is shorter, and it lies within one sector, which a disk writes whole. */
#define GGUF_MARKER_BYTES 24

/* Strings are borrowed. */
struct gguf_journal {
    uint64_t owner; /* the file's identity, which also names the journal */
    uint64_t nonce;
    uint64_t data_bytes;
    uint64_t data_hash; /* of its two ends */
    /* The old padded header: its first bytes and one more range; the rest is still in the file. */
    uint64_t old_bytes;
    uint64_t old_hash;
    struct gguf_str old_opening;
    uint64_t patch_offset;
    struct gguf_str patch;
    /* Only for a shift: where blocks are inserted or removed, and the whole new padded header. */
    uint64_t shift_offset;
    struct gguf_str new_header;
};

struct gguf_marker {
    char bytes[GGUF_MARKER_BYTES];
};
struct gguf_marker gguf_journal_marker(const struct gguf_journal *journal);

/* Hidden files beside a model are named by its identity (inode and birth time), so that a
 * different file under its name never touches them. */
struct gguf_side_name {
    char text[48];
};
uint64_t gguf_side_owner(int fd);
struct gguf_side_name gguf_side_journal(uint64_t owner);
struct gguf_side_name gguf_side_copy(uint64_t owner);

int gguf_journal_hash_data(struct gguf_source *file, uint64_t *out, struct gguf_error *err);
int gguf_journal_encode(const struct gguf_journal *journal, struct gguf_buf *out,
                        struct gguf_error *err);

/* What a marked file amounts to. */
struct gguf_outcome {
    bool is_new;
    bool needs_copy; /* a shift stopped halfway, and the data is not behind either padded header */
    struct gguf_placement placement;
};
/* Fails with -EBADMSG, and no message, if the file cannot be the journal's. */
int gguf_journal_judge(const struct gguf_journal *journal, int fd, struct gguf_outcome *out);

/* Mark the file, write padded[from, to), and write its opening bytes, syncing after each.
 * Returns -1 and errno on failure. */
int gguf_journal_settle(const struct gguf_journal *journal, int fd, struct gguf_str padded,
                        uint64_t from, uint64_t to);

/* An interrupted edit, finished in memory. {0} is empty. */
struct gguf_recovery {
    struct gguf_buf record;
    struct gguf_journal journal;
    struct gguf_outcome outcome;
    struct gguf_buf padded;
    struct gguf_header *header;
};
/* Returns 0 if the file holds no interrupted edit, and leaves `err` alone; or 1, having set the
 * place of the file's data. Nothing is written. The caller clears `out` in any case. */
int gguf_recovery_read(struct gguf_source *file, struct gguf_recovery *out, struct gguf_error *err);
void gguf_recovery_clear(struct gguf_recovery *recovery);

#endif
