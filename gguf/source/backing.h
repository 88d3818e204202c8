/* One regular file on disk, known by its real folder and name, and by a stamp (identity, size and
 * time) that tells whether another program has changed it. Any thread may use it.
 * Its descriptor is opened on demand, and only a few idle ones stay open in the process. */
#ifndef GGUF_SOURCE_BACKING_H
#define GGUF_SOURCE_BACKING_H

#include <sys/stat.h>

#include "gguf/base/error.h"

struct gguf_backing;

/* Follows symlinks now, and walks no path later. */
int gguf_backing_open(const char *path, struct gguf_backing **out, struct gguf_error *err);
void gguf_backing_close(struct gguf_backing *backing);

/* Absolute and without symlinks; its last component; an O_PATH descriptor of the rest. */
const char *gguf_backing_path(const struct gguf_backing *backing);
const char *gguf_backing_name(const struct gguf_backing *backing);
int gguf_backing_folder(const struct gguf_backing *backing);
uint64_t gguf_backing_size(struct gguf_backing *backing);
/* Of its last change, in nanoseconds since 1970. */
int64_t gguf_backing_time(struct gguf_backing *backing);

/* Return a descriptor that stays open until the release, or -EIO. */
int gguf_backing_acquire(struct gguf_backing *backing, struct gguf_error *err);
void gguf_backing_release(struct gguf_backing *backing);
/* While acquired: -EIO if another program has changed the bytes. */
int gguf_backing_check(struct gguf_backing *backing, struct gguf_error *err);
/* -ESTALE unless its name still leads to the same, unchanged file. */
int gguf_backing_check_name(struct gguf_backing *backing, struct gguf_error *err);

/* The rest is for the one thread that writes. */

/* Keep other writers out, waiting a moment for one that is leaving; else -EBUSY. */
int gguf_backing_lock(struct gguf_backing *backing, struct gguf_error *err);
void gguf_backing_unlock(struct gguf_backing *backing);

/* Changes between these two are our own. */
void gguf_backing_begin_change(struct gguf_backing *backing);
void gguf_backing_end_change(struct gguf_backing *backing);

/* While acquired, and while nobody reads: make the descriptor, under its number, a writable one. */
int gguf_backing_make_writable(struct gguf_backing *backing, struct gguf_error *err);
/* Extend the lock, if it is held, to a file that is about to take this one's name. */
int gguf_backing_share_lock(struct gguf_backing *backing, int fd, struct gguf_error *err);
/* While acquired, within a change, and while nobody reads: take over the file that now has the
 * name, which is open as `fd` and had `status` before its rename. Returns the old descriptor, for
 * the caller to close once readers go on, since that can take long. */
int gguf_backing_adopt(struct gguf_backing *backing, int fd, const struct stat *status);

#endif
