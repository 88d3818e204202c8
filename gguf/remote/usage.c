/* The file `usage` is the writers' lock, and holds a count that is never too low: bytes are added
 * before they are written. Only when it passes the limit is the folder measured. */
#include "gguf/remote/usage.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#include "gguf/base/io.h"
#include "gguf/base/record.h"
#include "gguf/base/waiting.h"

#define NAME "usage"
#define MAGIC "ggufs-us"
#define VERSION 1
#define KEY_DIGITS 32
/* A process that was stopped with Ctrl-Z may hold the lock for days. */
#define PATIENCE_NS (2 * GGUF_NANOSECONDS)
/* The user's own files come first: this much of the disk, or a twentieth, is left to them. */
#define SPARED_BYTES ((uint64_t)1 << 30)

struct entry {
    char name[64];
    uint64_t n_bytes;
    int64_t time;
};

/* Segments before notes, which are small and needed for any segment to be of use offline. */
static int compare_worth(const void *first, const void *second)
{
    const struct entry *a = first, *b = second;
    int order = gguf_str_ends(gguf_str_of(a->name), GGUF_NOTE_SUFFIX) -
                gguf_str_ends(gguf_str_of(b->name), GGUF_NOTE_SUFFIX);
    return order ? order : (a->time > b->time) - (a->time < b->time);
}

/* Only files with names such as we give. */
static int list_entries(int folder, struct gguf_buf *entries)
{
    struct dirent **names;
    int n_names = scandirat(folder, ".", &names, NULL, NULL);
    if (n_names < 0)
        return -1;
    for (int i = 0; i < n_names; free(names[i++])) {
        const char *name = names[i]->d_name;
        struct stat status;
        struct entry entry;
        if (strspn(name, "0123456789abcdef") != KEY_DIGITS || name[KEY_DIGITS] != '.' ||
            strlen(name) >= sizeof entry.name ||
            fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        entry = (struct entry){"", (uint64_t)status.st_blocks * 512,
                               status.st_mtim.tv_sec * GGUF_NANOSECONDS + status.st_mtim.tv_nsec};
        memcpy(entry.name, name, strlen(name));
        gguf_buf_append(entries, &entry, sizeof entry);
    }
    free((void *)names);
    errno = ENOMEM;
    return entries->failed ? -1 : 0;
}

/* Measure it, and if n_wanted more would pass the limit, remove what is least worth keeping. */
static int trim(int folder, uint64_t max_bytes, uint64_t n_free, uint64_t n_wanted,
                uint64_t *n_used)
{
    struct gguf_buf list = {0};
    int rc = list_entries(folder, &list);
    struct entry *entries = (struct entry *)list.bytes;
    size_t n_entries = rc < 0 ? 0 : list.n_bytes / sizeof *entries;
    *n_used = 0;
    for (size_t i = 0; i < n_entries; i++)
        *n_used += entries[i].n_bytes;
    uint64_t limit = GGUF_MIN(max_bytes, *n_used + n_free);
    if (rc == 0 && n_wanted > limit) {
        errno = ENOSPC;
        rc = -1;
    } else if (n_entries > 0 && *n_used + n_wanted > limit) {
        qsort(entries, n_entries, sizeof *entries, compare_worth);
        for (size_t i = 0; i<n_entries && * n_used + n_wanted> gguf_usage_kept(limit); i++)
            if (gguf_io.remove(folder, entries[i].name) == 0)
                *n_used -= entries[i].n_bytes;
    }
    gguf_buf_free(&list);
    return rc;
}

static uint64_t free_bytes(int folder)
{
    struct statvfs disk;
    if (fstatvfs(folder, &disk) < 0 || disk.f_blocks == 0)
        return UINT64_MAX / 2;
    uint64_t n_free = (uint64_t)disk.f_bavail * disk.f_frsize;
    uint64_t n_spared = GGUF_MIN(SPARED_BYTES, (uint64_t)disk.f_blocks * disk.f_frsize / 20);
    return n_free - GGUF_MIN(n_free, n_spared);
}

static int add(int folder, int lock, uint64_t max_bytes, uint64_t n_bytes)
{
    char stored[GGUF_RECORD_MAGIC_BYTES + 3 * sizeof(uint64_t)];
    struct gguf_record_reader reader;
    bool is_known = gguf_io_read(lock, 0, stored, sizeof stored) == 0 &&
                    gguf_record_open((struct gguf_str){stored, sizeof stored}, MAGIC, VERSION,
                                     &reader, NULL) == 0;
    uint64_t n_used = is_known ? gguf_record_get_number(&reader) : 0, n_free = free_bytes(folder);
    if ((!is_known || n_used > max_bytes - n_bytes || n_bytes > n_free) &&
        trim(folder, max_bytes, n_free, n_bytes, &n_used) < 0)
        return -1;
    struct gguf_buf record = {0};
    gguf_record_start(&record, MAGIC, VERSION);
    gguf_record_put_number(&record, n_used + n_bytes);
    int rc =
        gguf_record_seal(&record, NULL) < 0 ? -1 : gguf_io_write(lock, 0, gguf_buf_str(&record));
    gguf_buf_free(&record);
    return rc;
}

int gguf_usage_reserve(int folder, uint64_t max_bytes, uint64_t n_bytes)
{
    errno = EFBIG;
    /* Opened anew, since threads that shared a descriptor would share its lock. */
    int lock = n_bytes > gguf_usage_kept(max_bytes)
                   ? -1
                   : openat(folder, NAME, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, DEFFILEMODE);
    if (lock < 0)
        return -1;
    int rc;
    for (int64_t deadline = gguf_now_ns() + PATIENCE_NS;
         (rc = flock(lock, LOCK_EX | LOCK_NB)) < 0 && errno == EAGAIN && gguf_now_ns() < deadline;)
        nanosleep(&(struct timespec){0, GGUF_NANOSECONDS / 1000}, NULL);
    if (rc == 0 && add(folder, lock, max_bytes, n_bytes) == 0)
        return lock;
    close(lock);
    return -1;
}
