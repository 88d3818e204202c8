/* Counting, sharing and copying text. */
#include "fs/fuse/saving/buffer.h"

#include <stdlib.h>

#define MAX_TEXT_MEMORY ((size_t)512 << 20)

struct fs_buffer {
    struct fs_buffers *all;
    /* Under the lock of `all`. */
    size_t n_refs;
    const struct fs_kind *kind; /* while it is among the renderings, else NULL */
    size_t index;
    uint64_t generation;
    LIST_ENTRY(fs_buffer) among_renderings;

    pthread_mutex_t render_lock;
    bool is_rendered;
    struct gguf_buf text;
};

static int reserve(struct fs_buffers *all, size_t n_bytes, struct gguf_error *err)
{
    if (atomic_fetch_add(&all->n_bytes, n_bytes) + n_bytes <= MAX_TEXT_MEMORY)
        return 0;
    all->n_bytes -= n_bytes;
    return gguf_fail(err, -ENOSPC,
                     "open and scratch files may hold %zu MiB of text in all; close or remove some",
                     MAX_TEXT_MEMORY >> 20);
}

/* The caller of these two holds the lock. */
static struct fs_buffer *find_or_add(struct fs_buffers *all, const struct fs_node *node)
{
    bool is_shared = node->kind && node->kind->text.follows_snapshot;
    struct fs_buffer *buffer = is_shared ? LIST_FIRST(&all->renderings) : NULL;
    while (buffer && (buffer->kind != node->kind || buffer->index != node->index ||
                      buffer->generation != node->snapshot->generation))
        buffer = LIST_NEXT(buffer, among_renderings);
    if (buffer || !(buffer = malloc(sizeof *buffer)))
        return buffer;
    *buffer = (struct fs_buffer){.all = all, .render_lock = PTHREAD_MUTEX_INITIALIZER};
    if (is_shared) {
        buffer->kind = node->kind;
        buffer->index = node->index;
        buffer->generation = node->snapshot->generation;
        LIST_INSERT_HEAD(&all->renderings, buffer, among_renderings);
    }
    return buffer;
}

static void stop_offering(struct fs_buffer *buffer)
{
    if (buffer->kind)
        LIST_REMOVE(buffer, among_renderings);
    buffer->kind = NULL;
}

static int render_once(struct fs_buffer *buffer, const struct fs_node *node, struct gguf_error *err)
{
    int rc = 0;
    pthread_mutex_lock(&buffer->render_lock);
    if (!buffer->is_rendered && (rc = node->kind->text.render(node, &buffer->text, err)) == 0)
        rc = reserve(buffer->all, buffer->text.n_bytes, err);
    if (rc < 0)
        gguf_buf_free(&buffer->text);
    buffer->is_rendered = rc == 0;
    pthread_mutex_unlock(&buffer->render_lock);
    return rc;
}

int fs_buffer_new(struct fs_buffers *all, const struct fs_node *node, struct fs_buffer **out,
                  struct gguf_error *err)
{
    pthread_mutex_lock(&all->lock);
    struct fs_buffer *buffer = find_or_add(all, node);
    if (buffer)
        buffer->n_refs++;
    pthread_mutex_unlock(&all->lock);
    if (!buffer)
        return gguf_fail_memory(err);
    int rc = node->kind ? render_once(buffer, node, err) : 0;
    if (rc < 0)
        fs_buffer_unref(buffer);
    else
        *out = buffer;
    return rc;
}

struct fs_buffer *fs_buffer_ref(struct fs_buffer *buffer)
{
    pthread_mutex_lock(&buffer->all->lock);
    buffer->n_refs++;
    pthread_mutex_unlock(&buffer->all->lock);
    return buffer;
}

void fs_buffer_unref(struct fs_buffer *buffer)
{
    if (!buffer)
        return;
    pthread_mutex_lock(&buffer->all->lock);
    bool is_last = --buffer->n_refs == 0;
    if (is_last)
        stop_offering(buffer);
    pthread_mutex_unlock(&buffer->all->lock);
    if (!is_last)
        return;
    buffer->all->n_bytes -= buffer->text.n_bytes;
    gguf_buf_free(&buffer->text);
    free(buffer);
}

struct gguf_str fs_buffer_text(const struct fs_buffer *buffer)
{
    return gguf_buf_str(&buffer->text);
}

/* Of a copy, only the first n_wanted bytes are made. */
static int make_private(struct fs_buffer **buffer, uint64_t n_wanted, struct gguf_error *err)
{
    struct fs_buffer *shared = *buffer, *copy = NULL;
    pthread_mutex_lock(&shared->all->lock);
    bool is_alone = shared->n_refs == 1;
    if (is_alone)
        stop_offering(shared);
    pthread_mutex_unlock(&shared->all->lock);
    if (is_alone)
        return 0;
    struct gguf_str text = fs_buffer_text(shared);
    text.n_bytes = GGUF_MIN(text.n_bytes, n_wanted);
    int rc = fs_buffer_new(shared->all, &(struct fs_node){0}, &copy, err);
    if (rc == 0)
        rc = fs_buffer_write(&copy, 0, text, err);
    if (rc == 0)
        GGUF_SWAP(*buffer, copy);
    fs_buffer_unref(copy);
    return rc;
}

static void shrink(struct fs_buffer *buffer, size_t n_bytes)
{
    struct gguf_buf *text = &buffer->text;
    buffer->all->n_bytes -= text->n_bytes - n_bytes;
    gguf_buf_cut(text, n_bytes);
    /* Only the length is counted, so the rest must not stay allocated. */
    char *smaller = realloc(text->bytes, n_bytes + 1);
    if (smaller) {
        text->bytes = smaller;
        text->capacity = n_bytes + 1;
    }
}

static int grow(struct fs_buffer *buffer, uint64_t n_bytes, struct gguf_error *err)
{
    if (n_bytes > FS_MAX_TEXT_BYTES)
        return gguf_fail(err, -EFBIG,
                         "a file here holds at most %zu MiB; keep larger ones elsewhere",
                         FS_MAX_TEXT_BYTES >> 20);
    size_t n_more = n_bytes - buffer->text.n_bytes;
    int rc = reserve(buffer->all, n_more, err);
    if (rc < 0 || gguf_buf_grow(&buffer->text, n_more))
        return rc;
    buffer->all->n_bytes -= n_more;
    buffer->text.failed = false;
    return gguf_fail_memory(err);
}

int fs_buffer_resize(struct fs_buffer **buffer, uint64_t n_bytes, struct gguf_error *err)
{
    int rc = make_private(buffer, n_bytes, err);
    if (rc == 0 && n_bytes < (*buffer)->text.n_bytes)
        shrink(*buffer, n_bytes);
    return rc == 0 && n_bytes > (*buffer)->text.n_bytes ? grow(*buffer, n_bytes, err) : rc;
}

int fs_buffer_write(struct fs_buffer **buffer, uint64_t offset, struct gguf_str bytes,
                    struct gguf_error *err)
{
    if (bytes.n_bytes == 0)
        return 0;
    int rc =
        fs_buffer_resize(buffer, GGUF_MAX((*buffer)->text.n_bytes, offset + bytes.n_bytes), err);
    if (rc == 0)
        memcpy((*buffer)->text.bytes + offset, bytes.bytes, bytes.n_bytes);
    return rc;
}
