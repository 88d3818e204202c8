/* The text of drafts and scratch files. It counts against one limit, and is shared until it is
 * written, so that any number of programs can read a large metadata.json. Any thread. */
#ifndef FS_FUSE_SAVING_BUFFER_H
#define FS_FUSE_SAVING_BUFFER_H

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "fs/tree/node.h"

struct fs_buffer;

/* Those of one mount. */
struct fs_buffers {
    pthread_mutex_t lock;
    LIST_HEAD(, fs_buffer) renderings;
    atomic_size_t n_bytes;
};

/* The text of a node, or an empty one if that is {0}. */
int fs_buffer_new(struct fs_buffers *all, const struct fs_node *node, struct fs_buffer **out,
                  struct gguf_error *err);
struct fs_buffer *fs_buffer_ref(struct fs_buffer *buffer);
void fs_buffer_unref(struct fs_buffer *buffer);
struct gguf_str fs_buffer_text(const struct fs_buffer *buffer);

/* These replace a buffer that is shared with a copy. */
int fs_buffer_resize(struct fs_buffer **buffer, uint64_t n_bytes, struct gguf_error *err);
int fs_buffer_write(struct fs_buffer **buffer, uint64_t offset, struct gguf_str bytes,
                    struct gguf_error *err);

#endif
