/* O_DIRECT, with the readahead that it lacks. The other way, to drop pages after reading them,
 * must know which were there before, and the kernel tells that only to those who own the file or
 * may write it.
 *
 * A source's data is fetched in WINDOWS, of which the latest few are kept. An offset in the data
 * always means the same bytes, so no commit outdates one. A window that is in the page cache
 * already, or that cannot be fetched for any reason, is left to gguf_source_read. */
#include "gguf/source/bypass.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    WINDOW_BYTES = 1 << 19,
    N_WINDOWS = 64,
    MAX_AHEAD = 4,          /* windows for each reader */
    SECTOR_BYTES = 1 << 12, /* what O_DIRECT aligns to, and the least size of a page */
    FAR_BYTES = 1 << 25,    /* more than the kernel reads ahead */
};

struct window {
    enum {
        DECLINED,
        WANTED,
        FETCHING,
        FETCHED
    } state;
    uint64_t source_id;
    uint64_t index;
    struct gguf_source *source; /* with a reference, until it is fetched or declined */
    size_t n_readers;
    size_t n_in_row; /* how many windows up to this one were read in turn; 0 until it is read */
    uint64_t last_use;
    char *bytes; /* within its buffer */
};

struct gguf_bypass {
    pthread_mutex_t lock;
    pthread_cond_t progress; /* a window is no longer being fetched */
    uint64_t n_uses;
    struct window windows[N_WINDOWS];
    _Alignas(SECTOR_BYTES) char buffers[N_WINDOWS][WINDOW_BYTES + SECTOR_BYTES];
};

struct gguf_bypass *gguf_bypass_new(void)
{
    struct gguf_bypass *bypass =
        mmap(NULL, sizeof *bypass, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (bypass == MAP_FAILED)
        return NULL;
    pthread_mutex_init(&bypass->lock, NULL);
    pthread_cond_init(&bypass->progress, NULL);
    /* A disk fills whole runs of memory faster, and must not write pages that a fork has shared. */
    madvise(bypass, sizeof *bypass, MADV_HUGEPAGE);
    madvise(bypass, sizeof *bypass, MADV_DONTFORK);
    return bypass;
}

void gguf_bypass_free(struct gguf_bypass *bypass)
{
    if (!bypass)
        return;
    for (size_t i = 0; i < N_WINDOWS; i++)
        gguf_source_unref(bypass->windows[i].source);
    munmap(bypass, sizeof *bypass);
}

/* ---- The disk ---- */

/* Whether mincore says so of a range that is no longer than a window. */
static bool seems_cached(int fd, uint64_t offset, size_t n_bytes)
{
    unsigned char pages[WINDOW_BYTES / SECTOR_BYTES + 1];
    size_t page_bytes = getpagesize(), skip = offset % page_bytes;
    n_bytes += skip;
    void *map = mmap(NULL, n_bytes, PROT_NONE, MAP_PRIVATE, fd, (off_t)(offset - skip));
    if (map == MAP_FAILED)
        return false;
    bool is_in = mincore(map, n_bytes, pages) == 0;
    for (size_t i = 0; is_in && i * page_bytes < n_bytes; i++)
        is_in = pages[i] & 1;
    munmap(map, n_bytes);
    return is_in;
}

/* Whether an ordinary read of the range is known to add no pages. */
static bool is_cached(const struct gguf_pin *pin, size_t n_bytes)
{
    struct stat status;
    if (!seems_cached(pin->fd, pin->file_offset, n_bytes) || fstat(pin->fd, &status) < 0)
        return false;
    /* Near the end of a cached run a read makes the kernel read ahead. That would lengthen the run,
     * and so on through the whole file. */
    uint64_t far = GGUF_MIN(pin->file_offset + FAR_BYTES, (uint64_t)status.st_size - 1);
    /* To those whom it does not tell, mincore says yes even past the end. */
    return seems_cached(pin->fd, far, 1) && !seems_cached(pin->fd, status.st_size + FAR_BYTES, 1);
}

/* Returns where the bytes start in `buffer`, or NULL. The descriptor is a new one, since the flag
 * would hold for every user of the pin's. */
static char *read_direct(const struct gguf_pin *pin, char *buffer, size_t n_bytes)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", pin->fd);
    int fd = open(path, O_RDONLY | O_DIRECT | O_CLOEXEC);
    if (fd < 0)
        return NULL;
    size_t skip = pin->file_offset % SECTOR_BYTES;
    /* btrfs reads through the cache after all if the buffer's pages are yet to be touched. */
    for (size_t at = 0; at < skip + n_bytes; at += SECTOR_BYTES)
        buffer[at] = 0;
    ssize_t n_read = pread(fd, buffer, gguf_round_up(skip + n_bytes, SECTOR_BYTES),
                           (off_t)(pin->file_offset - skip));
    close(fd);
    return n_read >= (ssize_t)(skip + n_bytes) ? buffer + skip : NULL;
}

static bool fill(struct window *window, char *buffer)
{
    struct gguf_source *source = window->source;
    uint64_t offset = window->index * WINDOW_BYTES;
    size_t n_bytes = GGUF_MIN(WINDOW_BYTES, source->data_bytes - offset);
    struct gguf_pin pin;
    if (gguf_source_pin(source, offset, n_bytes, &pin, NULL) < 0)
        return false;
    bool is_declined = source->is_leased || is_cached(&pin, n_bytes);
    window->bytes = is_declined ? NULL : read_direct(&pin, buffer, n_bytes);
    gguf_source_unpin(source, &pin);
    /* Pinning checks that no other program has changed the file, which vouches for the bytes. */
    if (!window->bytes || gguf_source_pin(source, offset, n_bytes, &pin, NULL) < 0)
        return false;
    gguf_source_unpin(source, &pin);
    return true;
}

/* ---- The windows. Up to hold, the caller has the lock. ---- */

/* The lock is let go meanwhile. */
static void fetch(struct gguf_bypass *bypass, struct window *window)
{
    window->state = FETCHING;
    pthread_mutex_unlock(&bypass->lock);
    bool is_filled = fill(window, bypass->buffers[window - bypass->windows]);
    gguf_source_unref(window->source);
    pthread_mutex_lock(&bypass->lock);
    window->source = NULL;
    window->state = is_filled ? FETCHED : DECLINED;
    pthread_cond_broadcast(&bypass->progress);
}

static struct window *find(struct gguf_bypass *bypass, const struct gguf_source *source,
                           uint64_t index)
{
    for (struct window *window = bypass->windows; window < bypass->windows + N_WINDOWS; window++)
        if (window->source_id == source->id && window->index == index)
            return window;
    return NULL;
}

/* Find it, or put it in place of the one that has been idle longest. NULL if all are busy. */
static struct window *want(struct gguf_bypass *bypass, struct gguf_source *source, uint64_t index)
{
    struct window *found = find(bypass, source, index), *oldest = NULL;
    for (struct window *at = bypass->windows; !found && at < bypass->windows + N_WINDOWS; at++)
        if (!at->source && at->n_readers == 0 && (!oldest || at->last_use < oldest->last_use))
            oldest = at;
    if (oldest) {
        found = oldest;
        *found = (struct window){WANTED, source->id, index, .source = gguf_source_ref(source)};
    }
    if (found)
        found->last_use = ++bypass->n_uses;
    return found;
}

/* The longer a reader has gone straight on, the more is fetched ahead of it. */
static void look_ahead(struct gguf_bypass *bypass, struct gguf_source *source,
                       struct window *window)
{
    const struct window *before = find(bypass, source, window->index - 1);
    size_t n_before = before ? before->n_in_row : 0;
    window->n_in_row = n_before + 1;
    /* Many readers would otherwise push out each other's windows before their use. */
    size_t n_unread = 0;
    for (const struct window *at = bypass->windows; at < bypass->windows + N_WINDOWS; at++)
        n_unread += at->last_use > 0 && at->n_in_row == 0;
    for (uint64_t i = 1; n_unread < N_WINDOWS / 4 && i <= GGUF_MIN(n_before, MAX_AHEAD); i++)
        if ((window->index + i) * WINDOW_BYTES < source->data_bytes)
            want(bypass, source, window->index + i);
}

/* Returns it with one more reader, or NULL if it is declined. */
static struct window *hold(struct gguf_bypass *bypass, struct gguf_source *source, uint64_t index)
{
    struct window *window = want(bypass, source, index);
    if (!window)
        return NULL;
    window->n_readers++;
    if (window->n_in_row == 0)
        look_ahead(bypass, source, window);
    if (window->state == WANTED)
        fetch(bypass, window);
    while (window->state == FETCHING)
        pthread_cond_wait(&bypass->progress, &bypass->lock);
    if (window->state == FETCHED)
        return window;
    window->n_readers--;
    return NULL;
}

bool gguf_bypass_show(struct gguf_bypass *bypass, struct gguf_source *source, uint64_t offset,
                      size_t n_bytes, gguf_parts_fn *take, void *context)
{
    if (!bypass || offset + n_bytes > source->data_bytes)
        return false;
    struct window *held[2];
    struct iovec parts[2];
    size_t n_parts = 0;
    pthread_mutex_lock(&bypass->lock);
    while (n_bytes > 0 && n_parts < GGUF_COUNT(parts) &&
           (held[n_parts] = hold(bypass, source, offset / WINDOW_BYTES))) {
        size_t skip = offset % WINDOW_BYTES, n_here = GGUF_MIN(n_bytes, WINDOW_BYTES - skip);
        parts[n_parts] = (struct iovec){held[n_parts]->bytes + skip, n_here};
        n_parts++;
        offset += n_here;
        n_bytes -= n_here;
    }
    pthread_mutex_unlock(&bypass->lock);
    if (n_bytes == 0)
        take(context, parts, n_parts);
    pthread_mutex_lock(&bypass->lock);
    for (size_t i = 0; i < n_parts; i++)
        held[i]->n_readers--;
    pthread_mutex_unlock(&bypass->lock);
    return n_bytes == 0;
}

static void copy_parts(void *bytes, const struct iovec *parts, size_t n_parts)
{
    for (size_t i = 0; i < n_parts; i++)
        bytes = mempcpy(bytes, parts[i].iov_base, parts[i].iov_len);
}

int gguf_bypass_read(struct gguf_bypass *bypass, struct gguf_source *source, uint64_t offset,
                     void *bytes, size_t n_bytes, struct gguf_error *err)
{
    return gguf_bypass_show(bypass, source, offset, n_bytes, copy_parts, bytes)
               ? 0
               : gguf_source_read(source, offset, bytes, n_bytes, err);
}

/* In the order in which they were wanted, which spares a disk the seeks. */
static struct window *first_wanted(struct gguf_bypass *bypass)
{
    struct window *first = NULL;
    for (struct window *at = bypass->windows; at < bypass->windows + N_WINDOWS; at++)
        if (at->state == WANTED && (!first || at->last_use < first->last_use))
            first = at;
    return first;
}

void gguf_bypass_read_ahead(struct gguf_bypass *bypass)
{
    if (!bypass)
        return;
    pthread_mutex_lock(&bypass->lock);
    for (struct window *window; (window = first_wanted(bypass));)
        fetch(bypass, window);
    pthread_mutex_unlock(&bypass->lock);
}
