/* A file is kept in SEGMENTS: sparse files whose first page has a checksum for each block that is
 * there. A block counts only if it matches that, so nothing is synced, readers take no lock, and a
 * crash costs only what it tore. Writers take turns, to keep the count of bytes in use. */
#include "gguf/remote/cache.h"

#include <fcntl.h>
#include <inttypes.h>
#include <pwd.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include <nettle/base16.h>
#include <nettle/sha2.h>

#include "gguf/base/io.h"
#include "gguf/base/record.h"
#include "gguf/remote/usage.h"

#define SEGMENT_MAGIC "ggufs-sg"
#define NOTE_MAGIC "ggufs-nt"
#define VERSION 1
#define SEGMENT_BLOCKS 256
#define SEGMENT_BYTES (SEGMENT_BLOCKS * GGUF_BLOCK_BYTES)
#define PAGE_BYTES 4096
#define MAX_NOTE_BYTES ((uint64_t)1 << 28)

/* Little-endian. A block that is not there has the sum 0. */
struct table {
    char magic[GGUF_RECORD_MAGIC_BYTES];
    char version[8];
    char sums[SEGMENT_BLOCKS][8];
};

struct name {
    char text[64];
};

struct gguf_cache_key gguf_cache_key(const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int n_bytes = vasprintf(&text, format, arguments);
    va_end(arguments);
    struct gguf_cache_key key = {""};
    /* Without memory, a key that finds nothing. */
    uint64_t digest[2] = {gguf_random(), gguf_random()};
    if (n_bytes >= 0) {
        struct sha256_ctx hash;
        sha256_init(&hash);
        sha256_update(&hash, n_bytes, (const uint8_t *)text);
        sha256_digest(&hash, sizeof digest, (uint8_t *)digest);
        free(text);
    }
    base16_encode_update(key.text, sizeof digest, (const uint8_t *)digest);
    return key;
}

static void complain(struct gguf_cache *cache)
{
    if (!atomic_exchange(&cache->has_complained, true))
        gguf_remote_notice(cache->options,
                           "cannot keep what is fetched in %s: %s; name another folder with -o "
                           "cache=DIR, or do without by -o cache=none",
                           gguf_buf_str(&cache->path).bytes, strerror(errno));
}

/* mount(8) and services may pass no HOME. Without an account, a path where nothing can be made. */
static const char *account_home(void)
{
    const struct passwd *account = getpwuid(geteuid());
    return account ? account->pw_dir : "/dev/null";
}

void gguf_put_cache_home(struct gguf_buf *path)
{
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (cache && cache[0] == '/')
        gguf_buf_puts(path, cache);
    else
        gguf_buf_printf(path, "%s/.cache", home && home[0] ? home : account_home());
}

void gguf_cache_open(struct gguf_cache *cache, const struct gguf_remote_options *options)
{
    *cache = (struct gguf_cache){options, .folder = -1};
    if (options->cache_bytes == 0)
        return;
    if (!options->cache_folder)
        gguf_put_cache_home(&cache->path);
    gguf_buf_printf(&cache->path, "%s/ranges",
                    options->cache_folder ? options->cache_folder : "/ggufs");
    errno = ENOMEM;
    if (cache->path.failed || (cache->folder = gguf_io_make_folder(cache->path.bytes)) < 0)
        complain(cache);
}

void gguf_cache_close(struct gguf_cache *cache)
{
    if (cache->folder >= 0)
        close(cache->folder);
    gguf_buf_free(&cache->path);
}

uint64_t gguf_cache_capacity(const struct gguf_cache *cache)
{
    return cache->folder < 0 ? 0 : gguf_usage_kept(cache->options->cache_bytes);
}

/* ---- Segments ---- */

static struct name name_of(const struct gguf_cached *file, uint64_t offset)
{
    struct name name;
    snprintf(name.text, sizeof name.text, "%s.%" PRIu64, file->key.text, offset / SEGMENT_BYTES);
    return name;
}

bool gguf_cached_is_kept(const struct gguf_cached *file)
{
    return file->cache && file->cache->folder >= 0;
}

/* The end of the range, or of its first segment. */
static uint64_t segment_end(uint64_t offset, uint64_t end)
{
    return GGUF_MIN(end, gguf_round_up(offset + 1, SEGMENT_BYTES));
}

static size_t block_bytes(const struct gguf_cached *file, uint64_t start)
{
    return GGUF_MIN(GGUF_BLOCK_BYTES, file->n_bytes - start);
}

static char *sum_at(struct table *table, uint64_t offset)
{
    return table->sums[offset % SEGMENT_BYTES / GGUF_BLOCK_BYTES];
}

/* It covers the block's place too. */
static uint64_t sum_of(const struct gguf_cached *file, uint64_t start, const char *block)
{
    uint64_t seed = gguf_hash(gguf_str_of(file->key.text), start);
    return gguf_hash((struct gguf_str){block, block_bytes(file, start)}, seed) | 1;
}

/* One that is missing, torn or of another version gives an empty table. */
static int open_segment(const struct gguf_cached *file, uint64_t offset, int flags,
                        struct table *table)
{
    int fd = openat(file->cache->folder, name_of(file, offset).text,
                    flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, DEFFILEMODE);
    struct table empty = {SEGMENT_MAGIC, {VERSION}, {{0}}};
    if (fd < 0 || gguf_io_read(fd, 0, table, sizeof *table) < 0 ||
        memcmp(table, &empty, offsetof(struct table, sums)) != 0)
        *table = empty;
    return fd;
}

static size_t read_segment(const struct gguf_cached *file, uint64_t offset, uint64_t end,
                           char *bytes)
{
    struct table table;
    char edge[GGUF_BLOCK_BYTES];
    int fd = open_segment(file, offset, O_RDONLY, &table);
    uint64_t at = offset;
    while (at < end) {
        uint64_t start = at - at % GGUF_BLOCK_BYTES,
                 sum = gguf_load_uint(sum_at(&table, at), 8, GGUF_LITTLE);
        size_t n_block = block_bytes(file, start), n_wanted = GGUF_MIN(end, start + n_block) - at;
        char *block = n_wanted == n_block ? bytes + (at - offset) : edge;
        if (sum == 0 || gguf_io_read(fd, PAGE_BYTES + start % SEGMENT_BYTES, block, n_block) < 0 ||
            sum_of(file, start, block) != sum)
            break;
        if (block == edge)
            memcpy(bytes + (at - offset), edge + (at - start), n_wanted);
        at += n_wanted;
    }
    if (at > offset)
        futimens(fd, NULL); /* those that were used longest ago go first */
    if (fd >= 0)
        close(fd);
    return at - offset;
}

size_t gguf_cached_read(const struct gguf_cached *file, uint64_t offset, void *bytes,
                        size_t n_bytes)
{
    uint64_t at = offset, end = offset;
    while (gguf_cached_is_kept(file) && at == end && at < offset + n_bytes) {
        end = segment_end(at, offset + n_bytes);
        at += read_segment(file, at, end, (char *)bytes + (at - offset));
    }
    return at - offset;
}

static int write_segment(const struct gguf_cached *file, uint64_t offset, struct gguf_str bytes)
{
    struct table table;
    int fd = open_segment(file, offset, O_RDWR | O_CREAT, &table);
    if (fd < 0)
        return -1;
    for (size_t at = 0; at < bytes.n_bytes; at += GGUF_BLOCK_BYTES)
        gguf_store_uint(sum_at(&table, offset + at), sum_of(file, offset + at, bytes.bytes + at), 8,
                        GGUF_LITTLE);
    int rc = gguf_io_write(fd, PAGE_BYTES + offset % SEGMENT_BYTES, bytes);
    if (rc == 0)
        rc = gguf_io_write(fd, 0, (struct gguf_str){(char *)&table, sizeof table});
    close(fd);
    return rc;
}

/* Returns the lock, or -1 if it is not to be written. */
static int reserve(struct gguf_cache *cache, uint64_t n_bytes)
{
    uint64_t n_on_disk = gguf_round_up(n_bytes, PAGE_BYTES) + PAGE_BYTES;
    int lock = gguf_usage_reserve(cache->folder, cache->options->cache_bytes, n_on_disk);
    if (lock < 0 && errno != EFBIG)
        complain(cache);
    return lock;
}

void gguf_cached_write(const struct gguf_cached *file, uint64_t offset, struct gguf_str bytes)
{
    for (uint64_t at = offset, end; gguf_cached_is_kept(file) && at < offset + bytes.n_bytes;
         at = end) {
        end = segment_end(at, offset + bytes.n_bytes);
        int lock = reserve(file->cache, end - at);
        if (lock < 0)
            return;
        if (write_segment(file, at, (struct gguf_str){bytes.bytes + (at - offset), end - at}) < 0)
            complain(file->cache);
        close(lock);
    }
}

uint64_t gguf_cached_count(const struct gguf_cached *file, uint64_t offset, uint64_t n_bytes)
{
    uint64_t n_there = 0;
    for (uint64_t at = offset, end; gguf_cached_is_kept(file) && at < offset + n_bytes; at = end) {
        end = segment_end(at, offset + n_bytes);
        struct table table;
        int fd = open_segment(file, at, O_RDONLY, &table);
        if (fd < 0)
            continue;
        for (; at < end; at += GGUF_BLOCK_BYTES)
            n_there += *sum_at(&table, at) ? block_bytes(file, at) : 0;
        close(fd);
    }
    return n_there;
}

void gguf_cached_drop(const struct gguf_cached *file)
{
    for (uint64_t at = 0; gguf_cached_is_kept(file) && at < file->n_bytes; at += SEGMENT_BYTES)
        gguf_io_discard(file->cache->folder, name_of(file, at).text);
}

/* ---- Notes ---- */

static struct name note_name(struct gguf_cache_key key, const char *suffix)
{
    struct name name;
    snprintf(name.text, sizeof name.text, "%s%s", key.text, suffix);
    return name;
}

bool gguf_cache_get_note(struct gguf_cache *cache, struct gguf_cache_key key, struct gguf_buf *out)
{
    struct gguf_buf record = {0};
    struct gguf_record_reader reader;
    struct name name = note_name(key, GGUF_NOTE_SUFFIX);
    bool is_there =
        cache->folder >= 0 &&
        gguf_io_read_file(cache->folder, name.text, MAX_NOTE_BYTES, &record) == 0 &&
        gguf_record_open(gguf_buf_str(&record), NOTE_MAGIC, VERSION, &reader, NULL) == 0;
    gguf_buf_free(out);
    if (is_there) {
        gguf_buf_put(out, gguf_record_get_string(&reader));
        utimensat(cache->folder, name.text, NULL, AT_SYMLINK_NOFOLLOW);
    }
    gguf_buf_free(&record);
    return is_there && !out->failed;
}

void gguf_cache_put_note(struct gguf_cache *cache, struct gguf_cache_key key, struct gguf_str text)
{
    struct gguf_buf record = {0};
    if (cache->folder < 0 ||
        (gguf_cache_get_note(cache, key, &record) && gguf_str_equal(gguf_buf_str(&record), text)))
        goto out;
    gguf_buf_free(&record);
    gguf_record_start(&record, NOTE_MAGIC, VERSION);
    gguf_record_put_string(&record, text);
    int lock = gguf_record_seal(&record, NULL) < 0 ? -1 : reserve(cache, record.n_bytes);
    if (lock < 0)
        goto out;
    struct name draft = note_name(key, ".new");
    if (gguf_io_write_file(cache->folder, draft.text, DEFFILEMODE, gguf_buf_str(&record)) < 0 ||
        gguf_io.rename(cache->folder, draft.text, note_name(key, GGUF_NOTE_SUFFIX).text) < 0)
        complain(cache);
    close(lock);
out:
    gguf_buf_free(&record);
}
