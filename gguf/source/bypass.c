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
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    WINDOW_BYTES = 1 << 19,
    N_WINDOWS = 48,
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
    char *buffer;      /* [WINDOW_BYTES + SECTOR_BYTES], or NULL */
    const char *bytes; /* within the buffer */
};

struct gguf_bypass {
    pthread_mutex_t lock;
    pthread_cond_t progress; /* a window is no longer being fetched */
    uint64_t n_uses;
    struct window windows[N_WINDOWS];
};

struct gguf_bypass *gguf_bypass_new(void)
{
    struct gguf_bypass *bypass = malloc(sizeof *bypass);
    if (bypass)
        *bypass = (struct gguf_bypass){.lock = PTHREAD_MUTEX_INITIALIZER,
                                       .progress = PTHREAD_COND_INITIALIZER};
    return bypass;
}

void gguf_bypass_free(struct gguf_bypass *bypass)
{
    for (size_t i = 0; bypass && i < N_WINDOWS; i++) {
        gguf_source_unref(bypass->windows[i].source);
        free(bypass->windows[i].buffer);
    }
    free(bypass);
}

/* ---- The disk ---- */

/* Whether mincore says so of the range, or of as much of it as a window holds. */
static bool seems_cached(int fd, uint64_t offset, size_t n_bytes)
{
    unsigned char pages[WINDOW_BYTES / SECTOR_BYTES + 1];
    size_t page_bytes = getpagesize(), skip = offset % page_bytes;
    n_bytes = skip + GGUF_MIN(n_bytes, WINDOW_BYTES);
    void *map = mmap(NULL, n_bytes, PROT_NONE, MAP_PRIVATE, fd, (off_t)(offset - skip));
    if (map == MAP_FAILED)
        return false;
    bool is_cached = mincore(map, n_bytes, pages) == 0;
    for (size_t i = 0; is_cached && i * page_bytes < n_bytes; i++)
        is_cached = pages[i] & 1;
    munmap(map, n_bytes);
    return is_cached;
}

bool gguf_pin_is_cached(const struct gguf_pin *pin, size_t n_bytes)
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
static const char *read_direct(const struct gguf_pin *pin, char *buffer, size_t n_bytes)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", pin->fd);
    int fd = open(path, O_RDONLY | O_DIRECT | O_CLOEXEC);
    if (fd < 0)
        return NULL;
    size_t skip = pin->file_offset % SECTOR_BYTES;
    ssize_t n_read = pread(fd, buffer, gguf_round_up(skip + n_bytes, SECTOR_BYTES),
                           (off_t)(pin->file_offset - skip));
    close(fd);
    return n_read >= (ssize_t)(skip + n_bytes) ? buffer + skip : NULL;
}

static bool fill(struct window *window)
{
    struct gguf_source *source = window->source;
    uint64_t offset = window->index * WINDOW_BYTES;
    size_t n_bytes = GGUF_MIN(WINDOW_BYTES, source->data_bytes - offset);
    if (!window->buffer)
        window->buffer = aligned_alloc(SECTOR_BYTES, WINDOW_BYTES + SECTOR_BYTES);
    struct gguf_pin pin;
    if (!window->buffer || gguf_source_pin(source, offset, n_bytes, &pin, NULL) < 0)
        return false;
    bool is_declined = source->is_leased || gguf_pin_is_cached(&pin, n_bytes);
    window->bytes = is_declined ? NULL : read_direct(&pin, window->buffer, n_bytes);
    gguf_source_unpin(source, &pin);
    /* Pinning checks that no other program has changed the file, which vouches for the bytes. */
    if (!window->bytes || gguf_source_pin(source, offset, n_bytes, &pin, NULL) < 0)
        return false;
    gguf_source_unpin(source, &pin);
    return true;
}

/* ---- The windows. The caller of the static functions holds the lock. ---- */

/* The lock is let go meanwhile. */
static void fetch(struct gguf_bypass *bypass, struct window *window)
{
    window->state = FETCHING;
    pthread_mutex_unlock(&bypass->lock);
    bool is_filled = fill(window);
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
        *found = (struct window){WANTED, source->id, index, gguf_source_ref(source),
                                 .buffer = oldest->buffer};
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
    for (uint64_t i = 1; i <= GGUF_MIN(n_before, MAX_AHEAD); i++)
        if ((window->index + i) * WINDOW_BYTES < source->data_bytes)
            want(bypass, source, window->index + i);
}

/* Copy a range that lies within one window, unless that is declined. This one takes the lock. */
static bool copy(struct gguf_bypass *bypass, struct gguf_source *source, uint64_t offset,
                 char *bytes, size_t n_bytes)
{
    pthread_mutex_lock(&bypass->lock);
    struct window *window = want(bypass, source, offset / WINDOW_BYTES);
    if (!window) {
        pthread_mutex_unlock(&bypass->lock);
        return false;
    }
    window->n_readers++;
    if (window->n_in_row == 0)
        look_ahead(bypass, source, window);
    if (window->state == WANTED)
        fetch(bypass, window);
    while (window->state == FETCHING)
        pthread_cond_wait(&bypass->progress, &bypass->lock);
    bool is_fetched = window->state == FETCHED;
    pthread_mutex_unlock(&bypass->lock);
    if (is_fetched)
        memcpy(bytes, window->bytes + offset % WINDOW_BYTES, n_bytes);
    pthread_mutex_lock(&bypass->lock);
    window->n_readers--;
    pthread_mutex_unlock(&bypass->lock);
    return is_fetched;
}

int gguf_bypass_read(struct gguf_bypass *bypass, struct gguf_source *source, uint64_t offset,
                     void *bytes, size_t n_bytes, struct gguf_error *err)
{
    if (!bypass || offset + n_bytes > source->data_bytes)
        return gguf_source_read(source, offset, bytes, n_bytes, err);
    int rc = 0;
    for (size_t done = 0, n_here; rc >= 0 && done < n_bytes; done += n_here) {
        n_here = GGUF_MIN(n_bytes - done, WINDOW_BYTES - (offset + done) % WINDOW_BYTES);
        if (!copy(bypass, source, offset + done, (char *)bytes + done, n_here))
            rc = gguf_source_read(source, offset + done, (char *)bytes + done, n_here, err);
    }
    return rc;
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
