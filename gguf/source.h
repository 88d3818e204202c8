/* The bytes of one GGUF file, wherever they lie. Counted; any thread may use a source.
 *
 * A kind of source says how to read a range. Everything else is the same for all kinds, and is
 * here: bounds, slices, and where the tensor data starts. Once the header is loaded, offsets count
 * from that start. So they keep meaning the same bytes when the store grows the header and moves
 * the data under open files. */
#ifndef GGUF_SOURCE_H
#define GGUF_SOURCE_H

#include <pthread.h>
#include <stdatomic.h>

#include "gguf/base/error.h"

struct gguf_source;
struct gguf_split;

/* Bytes as a place on disk, for splice. */
struct gguf_pin {
    int fd;
    uint64_t file_offset;
    void (*release)(void *holder);
    void *holder;
};

/* Offsets here are from the start of the file, and within it. Messages name the file. */
struct gguf_source_kind {
    /* Release the source, which starts the kind's own struct, and that struct. */
    void (*free)(struct gguf_source *source);
    /* All of the range, as it was when the source was opened. -EIO says that those bytes are gone
     * for good: the store then loads the model anew, or stops writing. A failure that may pass
     * needs another code, which only reaches the reader. */
    int (*read)(struct gguf_source *source, uint64_t offset, void *bytes, size_t n_bytes,
                struct gguf_error *err);
    /* Write the address of shard `index` of the set in which the source is `own`, and return
     * whether it exists. Write nothing if the source's name does not lead to the others. */
    bool (*find_shard)(const struct gguf_source *source, const struct gguf_split *own,
                       uint64_t index, struct gguf_buf *address);
    /* Open what that has found. A kind that has `expect` gets several such calls at once. */
    int (*open_shard)(const struct gguf_source *source, const char *address,
                      struct gguf_source **out, struct gguf_error *err);

    /* The rest are optional. */

    /* Fails with -ENOTSUP unless the range is one run of one file on disk. */
    int (*pin)(struct gguf_source *source, uint64_t offset, size_t n_bytes, struct gguf_pin *pin,
               struct gguf_error *err);
    /* These bytes are about to be read. A kind that is slow to start fetches them ahead, and for
     * their sake nothing else; one that reads other sources passes it on. It never waits. */
    void (*expect)(struct gguf_source *source, uint64_t offset, uint64_t n_bytes);
    bool reads_ahead; /* of reads that follow one another, unannounced */
    /* The model goes on past the end: fail with the cause, or return 0 to leave it at that. */
    int (*explain_cut)(const struct gguf_source *source, bool salvages, struct gguf_error *err);
};

/* Where the data lies. A shift that was cut off leaves its first n_early_bytes at early_offset,
 * and the rest where it would be if the data began at `offset`. */
struct gguf_placement {
    uint64_t offset;
    uint64_t n_early_bytes;
    uint64_t early_offset;
};

struct gguf_source {
    /* The kind sets these as it opens the source, and keeps the strings alive. */
    const struct gguf_source_kind *kind;
    const char *address;   /* for messages: as it was given, or that of the first piece */
    const char *canonical; /* the same from any folder and through any link */
    uint64_t n_bytes;      /* this and the time are as they were then */
    int64_t time;          /* in nanoseconds since 1970 */
    size_t n_pieces;       /* more than 1 if it was cut at arbitrary bytes */
    /* Why no commit may write it, going on from its address: "is shards joined by cat". NULL only
     * for one whole local file. */
    const char *why_unwritable;

    uint64_t id; /* different for every source of this process */
    bool is_slice;
    uint64_t data_bytes; /* from the start of the data to the end; no edit changes it */

    atomic_size_t n_references;
    pthread_rwlock_t lock;
    struct gguf_placement placement; /* the one thread that commits may read it without the lock */
    /* A commit holds a lease on the file, which opening it again would break. It is set during a
     * pause, so what is opened and closed within one pin never meets the lease. */
    atomic_bool is_leased;
};

/* For kinds: set up the fields that are not theirs, with one reference. */
void gguf_source_init(struct gguf_source *source);
/* The same for all fields of a source that is only one tensor's data, and has no header. */
void gguf_source_init_computed(struct gguf_source *source, const struct gguf_source_kind *kind,
                               const char *address, uint64_t n_bytes);
struct gguf_source *gguf_source_ref(struct gguf_source *source);
void gguf_source_unref(struct gguf_source *source);

/* The last component of the address. */
const char *gguf_source_name(const struct gguf_source *source);

/* Read from `offset` within the data: all of it, or fail. It may wait a moment for a commit. */
int gguf_source_read(struct gguf_source *source, uint64_t offset, void *bytes, size_t n_bytes,
                     struct gguf_error *err);
/* Announce reads within the data, or within the file. Every byte of the range should follow. */
void gguf_source_expect(struct gguf_source *source, uint64_t offset, uint64_t n_bytes);
void gguf_source_expect_absolute(struct gguf_source *source, uint64_t offset, uint64_t n_bytes);
/* Pin n_bytes from `offset` within the data. After -ENOTSUP, read them instead. Commits wait for a
 * pin, so unpin soon, and do not use the source in any other way in between. */
int gguf_source_pin(struct gguf_source *source, uint64_t offset, size_t n_bytes,
                    struct gguf_pin *pin, struct gguf_error *err);
void gguf_source_unpin(struct gguf_source *source, struct gguf_pin *pin);

/* ---- For loading only, since edits change the header and the size ---- */

/* A gguf_read_fn. */
int gguf_source_read_absolute(void *source, uint64_t offset, void *bytes, size_t n_bytes,
                              struct gguf_error *err);
/* One of the shards that cat joined into `whole`, as a source of its own with the same name. */
int gguf_source_slice(struct gguf_source *whole, uint64_t start, uint64_t n_bytes,
                      struct gguf_source **out, struct gguf_error *err);
/* Say where the data starts, once, after parsing the header. It may lie past the end. */
void gguf_source_set_data_offset(struct gguf_source *source, uint64_t data_offset);
/* The same for a file whose size does not tell how much data it has. */
void gguf_source_set_data(struct gguf_source *source, struct gguf_placement placement,
                          uint64_t n_bytes);

/* ---- For commits ---- */

/* Wait for the readers and keep new ones out; then let them in, with the data at `placement`. */
void gguf_source_pause(struct gguf_source *source);
void gguf_source_resume(struct gguf_source *source, struct gguf_placement placement);

#endif
