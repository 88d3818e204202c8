/* Every system call that changes a disk goes through this table, so that tests can record and fail
 * each one. The helpers behave as system calls do: -1 and errno. */
#ifndef GGUF_BASE_IO_H
#define GGUF_BASE_IO_H

#include <sys/types.h>

#include "gguf/base/bytes.h"

struct gguf_io {
    /* A new file, open for reading and writing; it never follows or reuses a name. */
    int (*create)(int folder, const char *name, mode_t mode);
    ssize_t (*write)(int fd, const void *bytes, size_t n_bytes, off_t offset);
    int (*sync)(int fd);
    int (*truncate)(int fd, off_t n_bytes);
    int (*fallocate)(int fd, int mode, off_t offset, off_t n_bytes);
    /* Share the blocks of `from`; 0 bytes means up to its end. */
    int (*clone)(int from, off_t from_offset, int to, off_t to_offset, off_t n_bytes);
    int (*rename)(int folder, const char *from, const char *to);
    int (*link)(int folder, const char *from, const char *to);
    int (*remove)(int folder, const char *name);
};
extern struct gguf_io gguf_io;

/* All of it. A file that ends too soon gives ENODATA. */
int gguf_io_read(int fd, uint64_t offset, void *bytes, size_t n_bytes);
int gguf_io_write(int fd, uint64_t offset, struct gguf_str bytes);

/* Append a whole regular file; EFBIG if it is longer than max_bytes. */
int gguf_io_read_file(int folder, const char *name, uint64_t max_bytes, struct gguf_buf *out);
/* Write and sync a new file, in place of any leftover of that name. A failure leaves none. */
int gguf_io_write_file(int folder, const char *name, mode_t mode, struct gguf_str bytes);
/* As mkdir -p, durably and for this user alone. Returns a descriptor. */
int gguf_io_make_folder(const char *path);
/* Make a folder's names durable. `folder` may be an O_PATH descriptor. */
int gguf_io_sync_folder(int folder);
/* Remove a file if it is there, and keep errno. */
void gguf_io_discard(int folder, const char *name);

#endif
