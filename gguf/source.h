/* The bytes of one backing GGUF: a whole file, byte-cut pieces, or one part of shards that were
 * joined by cat. Counted; any thread may use it.
 *
 * The object outlives edits: when the store moves the tensor data or replaces the file, offsets
 * from the start of the data keep meaning the same bytes. Descriptors are opened on demand and few
 * stay open, so thousands of files fit the usual limit. If another program cuts or overwrites the
 * file, or it must be reopened and is no longer the same one, reads fail with -EIO. */
#ifndef GGUF_SOURCE_FILE_H
#define GGUF_SOURCE_FILE_H

#include "gguf/base/error.h"

struct gguf_file;

/* Open the concatenation of n_paths regular files, usually one. Symlinks are followed now and no
 * path is walked later, so a mount may cover the directory afterwards. Messages name the file. */
int gguf_file_open(const char *const *paths, size_t n_paths, struct gguf_file **out,
                   struct gguf_error *err);
/* The n_bytes of `whole` from `start`, as a file of its own with the same name. */
int gguf_file_slice(struct gguf_file *whole, uint64_t start, uint64_t n_bytes,
                    struct gguf_file **out, struct gguf_error *err);
struct gguf_file *gguf_file_ref(struct gguf_file *file);
void gguf_file_unref(struct gguf_file *file);

/* The first path as it was given, and its last component. */
const char *gguf_file_path(const struct gguf_file *file);
const char *gguf_file_name(const struct gguf_file *file);
size_t gguf_file_n_pieces(const struct gguf_file *file);
bool gguf_file_is_slice(const struct gguf_file *file);

/* For loading only, since edits change the header and the size. The read is a gguf_read_fn. */
uint64_t gguf_file_size(struct gguf_file *file);
int gguf_file_read_absolute(void *file, uint64_t offset, void *bytes, size_t n_bytes,
                            struct gguf_error *err);
/* Say where the data starts, once, after parsing the header. It may lie past the end. */
void gguf_file_set_data_offset(struct gguf_file *file, uint64_t data_offset);

/* From the start of the data to the end of the file; it never changes. */
uint64_t gguf_file_data_size(const struct gguf_file *file);
/* Read from `offset` within the data: all of it, or -EIO. It may wait a moment for a commit. */
int gguf_file_read(struct gguf_file *file, uint64_t offset, void *bytes, size_t n_bytes,
                   struct gguf_error *err);

/* Data as a place on disk, for splice. Commits wait for it, so unpin soon, and do not use the file
 * in any other way in between. */
struct gguf_pin {
    int fd;
    uint64_t file_offset;
    struct gguf_backing *backing; /* private */
};
/* Pin n_bytes from `offset` within the data, having checked that the file is unchanged.
 * Fails with -ENOTSUP if they are not one run of one file: read them instead. */
int gguf_file_pin(struct gguf_file *file, uint64_t offset, size_t n_bytes, struct gguf_pin *span,
                  struct gguf_error *err);
void gguf_file_unpin(struct gguf_file *file, struct gguf_pin *span);

/* The rest is for the store. */

/* The file on disk, or the first piece. */
struct gguf_backing *gguf_file_backing(const struct gguf_file *file);

/* Where the data lies. A shift that was cut off leaves its first n_early_bytes at early_offset,
 * and the rest where it would be if the data began at `offset`. */
struct gguf_placement {
    uint64_t offset;
    uint64_t n_early_bytes;
    uint64_t early_offset;
};
/* In place of gguf_file_set_data_offset, for a file whose size does not tell. */
void gguf_file_set_data(struct gguf_file *file, struct gguf_placement placement, uint64_t n_bytes);
struct gguf_placement gguf_file_placement(const struct gguf_file *file);

/* Wait for the readers and keep new ones out; then let them in, with the data at `placement`. */
void gguf_file_pause(struct gguf_file *file);
void gguf_file_resume(struct gguf_file *file, struct gguf_placement placement);

#endif
