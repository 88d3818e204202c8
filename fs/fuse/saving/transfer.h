/* How the calls that programs make become saves of tensors. A TRANSFER is an upload (see
 * fs/tree/upload.h) that is open as a file.
 *
 * A shared mapping writes into the kernel's pages of its inode, which every reader of that inode
 * would see. So a writer gets a PRIVATE inode, which no name leads to. A lookup does not say that a
 * write will follow, so the first open fails with ESTALE; the kernel then looks the name up again
 * and opens it again, unknown to the program, and that lookup is known by its thread.
 *
 * What was written is saved at each flush and fsync, and at the last close. A failure leaves the
 * tensor as it was, and a refused write refuses all that follows.
 *
 * Locks are taken in the order: a transfer's, the model's save lock, the mount's. */
#ifndef FS_FUSE_SAVING_TRANSFER_H
#define FS_FUSE_SAVING_TRANSFER_H

#include "fs/fuse/mount.h"

struct fs_transfer;

/* For a lookup, with the mount's lock: whether the thread is opening a tensor for the second time.
 */
bool fs_transfer_is_awaited(const struct fs_mount *mount, pid_t thread);

/* `flags` are those of open. These two return 1, and no transfer, for a file that needs none. */
int fs_transfer_open(struct fs_mount *mount, struct fs_inode *inode, int flags, pid_t thread,
                     struct fs_transfer **out, struct gguf_error *err);
/* Gives a reference to the inode with the transfer. */
int fs_transfer_create(struct fs_mount *mount, struct fs_inode *dir, const char *name, int flags,
                       mode_t mode, pid_t thread, struct fs_inode **inode, struct fs_transfer **out,
                       struct gguf_error *err);
/* The last user saves it, and a failure goes to `errors`. It accepts NULL. */
void fs_transfer_close(struct fs_transfer *transfer);
/* For the inode's end, until which a scratch file keeps its transfer. */
void fs_transfer_free(struct fs_transfer *transfer);

int fs_transfer_read(struct fs_transfer *transfer, uint64_t offset, size_t max_bytes,
                     struct gguf_buf *part, struct gguf_error *err);
/* `thread` is 0 for the pages of a mapping. */
int fs_transfer_write(struct fs_transfer *transfer, uint64_t offset, struct gguf_str bytes,
                      pid_t thread, struct gguf_error *err);
int fs_transfer_resize(struct fs_transfer *transfer, uint64_t n_bytes, struct gguf_error *err);
/* For flush and fsync. */
int fs_transfer_flush(struct fs_transfer *transfer, pid_t thread, struct gguf_error *err);

/* Give an attribute to what is being written, or else to the tensor. */
int fs_transfer_set_attribute(struct fs_mount *mount, struct fs_inode *inode, const char *name,
                              struct gguf_str value, struct gguf_error *err);
/* Save a scratch file under a new name. Returns 1 if the old name is not a transfer's. */
int fs_transfer_rename(struct fs_mount *mount, struct fs_inode *dir, const char *name,
                       struct fs_inode *new_dir, const char *new_name, struct gguf_error *err);

#endif
