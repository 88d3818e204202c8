/* Each request is a CHUNK: whole blocks of one file, which a worker fetches into memory and then
 * puts in the cache. Readers take its bytes as they arrive. They never touch the network
 * themselves, so they can leave at any moment, and the one lock is never held across I/O. */
#include "gguf/remote/fetcher.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "gguf/base/waiting.h"
#include "gguf/remote/agenda.h"

/* Beyond the first number, connections are only for chunks that a reader waits for. */
#define AHEAD_CONNECTIONS 8
#define MAX_CONNECTIONS 16
#define POOL_BYTES (2 * GGUF_WINDOW_BYTES)
/* What has been read stays a little longer, since threads may read the same bytes in turn. */
#define SPENT_BYTES ((uint64_t)16 << 20)
/* Reading ahead does not push out what has lain unread for less than this. */
#define STALE_NS (5 * GGUF_NANOSECONDS)

enum state {
    QUEUED,
    RUNNING,
    DONE,
};

struct chunk {
    TAILQ_ENTRY(chunk) in_pool;
    struct gguf_fetched *file;
    uint64_t offset;
    size_t n_bytes, n_arrived, n_taken;
    char *bytes;
    enum state state;
    bool is_wanted; /* a reader has missed it in the cache */
    bool is_spent;  /* about as many bytes were taken as it has */
    bool is_storing;
    bool is_listed;
    size_t n_holders; /* readers and the worker; it is freed when neither listed nor held */
    int64_t used_ns;
    pthread_cond_t has_changed;
    int rc;
    struct gguf_error error;
};

struct gguf_fetcher {
    struct gguf_http *http;
    pthread_mutex_t lock; /* of all below, the chunks, and each file's `ahead` */
    pthread_cond_t has_work, has_stored;
    TAILQ_HEAD(, chunk) pool;               /* the oldest first */
    uint64_t n_unread_bytes, n_spent_bytes; /* of those */
    size_t n_queued, n_running, n_workers;
    pthread_t workers[MAX_CONNECTIONS];

    struct gguf_agenda agenda;
    int64_t shown_ns; /* 0 while no progress is being shown */
};

/* ---- Chunks. The caller has the lock. ---- */

static void free_if_unused(struct chunk *chunk)
{
    if (chunk->is_listed || chunk->n_holders > 0)
        return;
    pthread_cond_destroy(&chunk->has_changed);
    free(chunk->bytes);
    free(chunk);
}

static void unlist(struct chunk *chunk)
{
    struct gguf_fetcher *fetcher = chunk->file->fetcher;
    if (chunk->is_listed) {
        TAILQ_REMOVE(&fetcher->pool, chunk, in_pool);
        *(chunk->is_spent ? &fetcher->n_spent_bytes : &fetcher->n_unread_bytes) -= chunk->n_bytes;
    }
    if (chunk->state == QUEUED)
        fetcher->n_queued--;
    chunk->is_listed = false;
    chunk->state = DONE;
    free_if_unused(chunk);
}

static void spend(struct chunk *spent)
{
    struct gguf_fetcher *fetcher = spent->file->fetcher;
    spent->is_spent = true;
    TAILQ_REMOVE(&fetcher->pool, spent, in_pool);
    TAILQ_INSERT_TAIL(&fetcher->pool, spent, in_pool);
    fetcher->n_unread_bytes -= spent->n_bytes;
    fetcher->n_spent_bytes += spent->n_bytes;
    for (struct chunk *chunk = TAILQ_FIRST(&fetcher->pool), *next;
         chunk && fetcher->n_spent_bytes > SPENT_BYTES; chunk = next) {
        next = TAILQ_NEXT(chunk, in_pool);
        if (chunk->is_spent)
            unlist(chunk);
    }
}

static void let_go(struct chunk *chunk)
{
    /* The blocks at its ends may have bytes that nobody wants. */
    if (chunk->is_listed && !chunk->is_spent && chunk->state == DONE && chunk->n_taken > 0 &&
        chunk->n_taken + 2 * GGUF_BLOCK_BYTES >= chunk->n_bytes)
        spend(chunk);
    chunk->n_holders--;
    free_if_unused(chunk);
}

/* The chunk that has the byte, or else NULL and *end lowered to the start of the next. */
static struct chunk *find_chunk(const struct gguf_fetched *file, uint64_t offset, uint64_t *end)
{
    for (struct chunk *chunk = TAILQ_FIRST(&file->fetcher->pool); chunk;
         chunk = TAILQ_NEXT(chunk, in_pool)) {
        if (chunk->file != file || chunk->offset + chunk->n_bytes <= offset)
            continue;
        if (chunk->offset <= offset)
            return chunk;
        *end = GGUF_MIN(*end, chunk->offset);
    }
    return NULL;
}

/* Drop finished chunks that were last used before a time, until n_bytes more fit. */
static bool make_room(struct gguf_fetcher *fetcher, uint64_t n_bytes, int64_t before_ns)
{
    for (struct chunk *chunk = TAILQ_FIRST(&fetcher->pool), *next;
         chunk && fetcher->n_unread_bytes + n_bytes > POOL_BYTES; chunk = next) {
        next = TAILQ_NEXT(chunk, in_pool);
        if (chunk->state == DONE && !chunk->is_spent && chunk->used_ns < before_ns) {
            gguf_ahead_forget_requests(&chunk->file->ahead);
            unlist(chunk);
        }
    }
    return fetcher->n_unread_bytes + n_bytes <= POOL_BYTES;
}

/* Queue the blocks of the range that no chunk has, at most step_bytes in each. */
static bool queue(struct gguf_fetched *file, uint64_t offset, uint64_t n_bytes, uint64_t step_bytes)
{
    struct gguf_fetcher *fetcher = file->fetcher;
    uint64_t end = GGUF_MIN(gguf_round_up(offset + n_bytes, GGUF_BLOCK_BYTES), file->ahead.n_bytes);
    for (offset -= offset % GGUF_BLOCK_BYTES; offset < end;) {
        uint64_t chunk_end = offset + GGUF_MIN(step_bytes, end - offset);
        struct chunk *chunk = find_chunk(file, offset, &chunk_end);
        if (!chunk) {
            if (!(chunk = malloc(sizeof *chunk)))
                return false;
            *chunk = (struct chunk){.file = file,
                                    .offset = offset,
                                    .n_bytes = chunk_end - offset,
                                    .is_listed = true,
                                    .has_changed = PTHREAD_COND_INITIALIZER};
            TAILQ_INSERT_TAIL(&fetcher->pool, chunk, in_pool);
            fetcher->n_unread_bytes += chunk->n_bytes;
            fetcher->n_queued++;
        }
        offset = chunk->offset + chunk->n_bytes;
    }
    return true;
}

static bool request_ahead(void *context, uint64_t offset, uint64_t n_bytes)
{
    struct gguf_fetched *file = context;
    return make_room(file->fetcher, n_bytes, gguf_now_ns() - STALE_NS) &&
           queue(file, offset, n_bytes, UINT64_MAX);
}

/* Up to a window's worth, which leaves room for other reads. */
static void follow_agenda(struct gguf_fetcher *fetcher)
{
    while (make_room(fetcher, POOL_BYTES - GGUF_WINDOW_BYTES, gguf_now_ns() - STALE_NS) &&
           gguf_agenda_advance(&fetcher->agenda))
        continue;
}

/* ---- Workers ---- */

static void receive(void *context, struct gguf_str bytes)
{
    struct chunk *chunk = context;
    struct gguf_fetcher *fetcher = chunk->file->fetcher;
    memcpy(chunk->bytes + chunk->n_arrived, bytes.bytes, bytes.n_bytes);
    chunk->file->n_received += bytes.n_bytes;
    pthread_mutex_lock(&fetcher->lock);
    chunk->n_arrived += bytes.n_bytes;
    pthread_cond_broadcast(&chunk->has_changed);
    pthread_mutex_unlock(&fetcher->lock);
}

/* Without the lock. Returns 1 if readers can go to the cache for it. */
static int fetch(struct chunk *chunk, bool trusts_cache)
{
    struct gguf_fetched *file = chunk->file;
    const struct gguf_cached *cached = &file->cached;
    if (trusts_cache && gguf_cached_count(cached, chunk->offset, chunk->n_bytes) == chunk->n_bytes)
        return 1;
    if (!(chunk->bytes = malloc(chunk->n_bytes)))
        return gguf_fail_memory(&chunk->error);
    int rc = gguf_target_fetch(&file->target, chunk->offset, chunk->n_bytes, receive, chunk,
                               &chunk->error);
    pthread_mutex_lock(&file->fetcher->lock);
    chunk->is_storing = chunk->is_listed;
    pthread_mutex_unlock(&file->fetcher->lock);
    if (!chunk->is_storing)
        return rc;
    /* What came before a failure or the end of the process is worth keeping too. */
    size_t n_kept =
        rc < 0 ? chunk->n_arrived - chunk->n_arrived % GGUF_BLOCK_BYTES : chunk->n_bytes;
    gguf_cached_write(cached, chunk->offset, (struct gguf_str){chunk->bytes, n_kept});
    /* A small cache could drop it before the reader has come. */
    return rc < 0 ? rc
                  : cached->cache && gguf_cache_capacity(cached->cache) > 2 * POOL_BYTES &&
                        gguf_cached_count(cached, chunk->offset, n_kept) == n_kept;
}

static struct chunk *choose(struct gguf_fetcher *fetcher)
{
    struct chunk *oldest = NULL;
    for (struct chunk *chunk = TAILQ_FIRST(&fetcher->pool); chunk && fetcher->n_queued > 0;
         chunk = TAILQ_NEXT(chunk, in_pool)) {
        if (chunk->state == QUEUED && chunk->is_wanted)
            return chunk;
        if (chunk->state == QUEUED && !oldest)
            oldest = chunk;
    }
    return fetcher->n_running < AHEAD_CONNECTIONS ? oldest : NULL;
}

/* After a failure the others would only fail in turn, each after all its retries. */
static void drop_queued(struct gguf_fetcher *fetcher)
{
    gguf_agenda_clear(&fetcher->agenda);
    for (struct chunk *chunk = TAILQ_FIRST(&fetcher->pool), *next; chunk; chunk = next) {
        next = TAILQ_NEXT(chunk, in_pool);
        gguf_ahead_forget_requests(&chunk->file->ahead);
        if (chunk->state == QUEUED && !chunk->is_wanted)
            unlist(chunk);
    }
}

static void run(struct gguf_fetcher *fetcher, struct chunk *chunk)
{
    bool trusts_cache = !chunk->is_wanted;
    chunk->state = RUNNING;
    chunk->n_holders++;
    fetcher->n_queued--;
    fetcher->n_running++;
    pthread_mutex_unlock(&fetcher->lock);
    int rc = fetch(chunk, trusts_cache);
    pthread_mutex_lock(&fetcher->lock);
    fetcher->n_running--;
    pthread_cond_broadcast(&fetcher->has_stored);
    chunk->state = DONE;
    chunk->rc = GGUF_MIN(rc, 0);
    chunk->used_ns = gguf_now_ns();
    pthread_cond_broadcast(&chunk->has_changed);
    if (rc < 0)
        drop_queued(fetcher);
    if (rc != 0)
        unlist(chunk);
    let_go(chunk);
}

static void *work(void *context)
{
    struct gguf_fetcher *fetcher = context;
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    pthread_mutex_lock(&fetcher->lock);
    while (!fetcher->http->is_closing) {
        struct chunk *chunk = choose(fetcher);
        if (chunk)
            run(fetcher, chunk);
        else
            pthread_cond_wait(&fetcher->has_work, &fetcher->lock);
    }
    pthread_mutex_unlock(&fetcher->lock);
    return NULL;
}

static void wake_workers(struct gguf_fetcher *fetcher, size_t max_workers)
{
    if (fetcher->n_queued == 0 || fetcher->n_running >= max_workers)
        return;
    while (fetcher->n_workers < GGUF_MIN(fetcher->n_running + fetcher->n_queued, max_workers) &&
           pthread_create(&fetcher->workers[fetcher->n_workers], NULL, work, fetcher) == 0)
        fetcher->n_workers++;
    pthread_cond_broadcast(&fetcher->has_work);
}

struct gguf_fetcher *gguf_fetcher_new(struct gguf_http *http)
{
    struct gguf_fetcher *fetcher = malloc(sizeof *fetcher);
    if (fetcher)
        *fetcher = (struct gguf_fetcher){http, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
                                         PTHREAD_COND_INITIALIZER,
                                         .pool = TAILQ_HEAD_INITIALIZER(fetcher->pool)};
    return fetcher;
}

void gguf_fetcher_free(struct gguf_fetcher *fetcher)
{
    if (!fetcher)
        return;
    pthread_mutex_lock(&fetcher->lock);
    pthread_cond_broadcast(&fetcher->has_work);
    pthread_mutex_unlock(&fetcher->lock);
    for (size_t i = 0; i < fetcher->n_workers; i++)
        pthread_join(fetcher->workers[i], NULL);
    for (struct chunk *chunk = TAILQ_FIRST(&fetcher->pool), *next; chunk; chunk = next) {
        next = TAILQ_NEXT(chunk, in_pool);
        unlist(chunk);
    }
    gguf_agenda_clear(&fetcher->agenda);
    free(fetcher);
}

/* ---- Readers. These have the lock, and let go of it to copy and to wait. ---- */

struct reading {
    struct gguf_fetched *file;
    uint64_t offset, end;
    char *bytes;
    int64_t tick_ns; /* when to ask next whether the caller still waits; 0 until it has waited */
    struct gguf_error *err;
};

static void advance(struct reading *reading, size_t n_bytes)
{
    reading->offset += n_bytes;
    reading->bytes += n_bytes;
}

static bool take_arrived(struct reading *reading, struct chunk *chunk)
{
    pthread_mutex_t *lock = &reading->file->fetcher->lock;
    uint64_t end = GGUF_MIN(reading->end, chunk->offset + chunk->n_arrived);
    if (end <= reading->offset)
        return false;
    chunk->n_taken += end - reading->offset;
    chunk->used_ns = gguf_now_ns();
    pthread_mutex_unlock(lock);
    memcpy(reading->bytes, chunk->bytes + (reading->offset - chunk->offset), end - reading->offset);
    pthread_mutex_lock(lock);
    advance(reading, end - reading->offset);
    return true;
}

static bool take_cached(struct reading *reading)
{
    pthread_mutex_t *lock = &reading->file->fetcher->lock;
    pthread_mutex_unlock(lock);
    size_t n_bytes = gguf_cached_read(&reading->file->cached, reading->offset, reading->bytes,
                                      reading->end - reading->offset);
    pthread_mutex_lock(lock);
    advance(reading, n_bytes);
    return n_bytes > 0;
}

static int await_bytes(struct reading *reading, struct chunk *chunk)
{
    struct gguf_fetcher *fetcher = reading->file->fetcher;
    chunk->is_wanted = true;
    if (chunk->state == QUEUED)
        wake_workers(fetcher, MAX_CONNECTIONS);
    if (fetcher->n_workers == 0)
        return gguf_fail(reading->err, -ENOMEM,
                         "cannot start a thread to fetch %s; raise the limit "
                         "on processes or on memory",
                         reading->file->target.name);
    if (reading->tick_ns == 0)
        reading->tick_ns = gguf_now_ns() + GGUF_TICK_NS;
    while (!take_arrived(reading, chunk)) {
        if (chunk->state == DONE)
            return chunk->rc < 0 ? gguf_fail(reading->err, chunk->rc, "%s", chunk->error.message)
                                 : 0;
        gguf_wait_until(&chunk->has_changed, &fetcher->lock, reading->tick_ns);
        if (gguf_now_ns() < reading->tick_ns)
            continue;
        reading->tick_ns = gguf_now_ns() + GGUF_TICK_NS;
        pthread_mutex_unlock(&fetcher->lock);
        bool gives_up = gguf_http_is_stopping(fetcher->http) || gguf_caller_has_given_up();
        pthread_mutex_lock(&fetcher->lock);
        if (gives_up)
            return gguf_fail_interrupted(reading->err, reading->file->target.name);
    }
    return 0;
}

static struct chunk *hold_chunk(const struct reading *reading)
{
    struct chunk *chunk = find_chunk(reading->file, reading->offset, &(uint64_t){0});
    if (chunk)
        chunk->n_holders++;
    return chunk;
}

/* From memory, else from the cache, else from the server. */
static int read_some(struct reading *reading)
{
    struct gguf_fetched *file = reading->file;
    struct chunk *chunk = hold_chunk(reading);
    int rc = 0;
    if ((chunk && take_arrived(reading, chunk)) || take_cached(reading))
        goto out;
    if (!chunk) {
        uint64_t n_bytes = GGUF_MIN(reading->end - reading->offset, GGUF_WINDOW_BYTES);
        make_room(file->fetcher, n_bytes, INT64_MAX);
        queue(file, reading->offset, n_bytes, gguf_request_bytes(n_bytes));
        chunk = hold_chunk(reading);
    }
    rc = chunk ? await_bytes(reading, chunk) : gguf_fail_memory(reading->err);
out:
    if (chunk)
        let_go(chunk);
    return rc;
}

/* Count announced bytes as read, and let go of the lock. */
static void finish(struct gguf_fetcher *fetcher, uint64_t n_read, bool has_waited)
{
    gguf_agenda_count_read(&fetcher->agenda, n_read);
    uint64_t n_done = fetcher->agenda.n_read, n_total = fetcher->agenda.n_announced;
    int64_t now = has_waited ? gguf_now_ns() : 0;
    bool is_due =
        n_done == n_total ? fetcher->shown_ns > 0 : now > fetcher->shown_ns + GGUF_TICK_NS;
    if (is_due)
        fetcher->shown_ns = n_done == n_total ? 0 : now;
    pthread_mutex_unlock(&fetcher->lock);
    const struct gguf_remote_options *options = fetcher->http->options;
    if (is_due)
        options->on_progress(options->context, n_done, n_total);
}

int gguf_fetched_read(struct gguf_fetched *file, uint64_t offset, void *bytes, size_t n_bytes,
                      struct gguf_error *err)
{
    struct gguf_fetcher *fetcher = file->fetcher;
    struct reading reading = {file, offset, offset + n_bytes, bytes, .err = err};
    pthread_mutex_lock(&fetcher->lock);
    uint64_t n_announced = gguf_ahead_read(&file->ahead, offset, n_bytes);
    follow_agenda(fetcher);
    wake_workers(fetcher, AHEAD_CONNECTIONS);
    int rc = 0;
    while (rc == 0 && reading.offset < reading.end)
        rc = read_some(&reading);
    finish(fetcher, n_announced, reading.tick_ns > 0);
    return rc;
}

void gguf_fetched_expect(struct gguf_fetched *file, uint64_t offset, uint64_t n_bytes)
{
    struct gguf_fetcher *fetcher = file->fetcher;
    pthread_mutex_lock(&fetcher->lock);
    gguf_agenda_add(&fetcher->agenda, &file->ahead, offset, n_bytes);
    follow_agenda(fetcher);
    wake_workers(fetcher, AHEAD_CONNECTIONS);
    pthread_mutex_unlock(&fetcher->lock);
}

static bool is_storing(const struct gguf_fetcher *fetcher)
{
    const struct chunk *chunk = TAILQ_FIRST(&fetcher->pool);
    while (chunk &&
           !(chunk->state == RUNNING && (chunk->is_storing || chunk->n_arrived == chunk->n_bytes)))
        chunk = TAILQ_NEXT(chunk, in_pool);
    return chunk != NULL;
}

void gguf_fetcher_settle(struct gguf_fetcher *fetcher)
{
    pthread_mutex_lock(&fetcher->lock);
    while (is_storing(fetcher))
        pthread_cond_wait(&fetcher->has_stored, &fetcher->lock);
    for (struct chunk *chunk = TAILQ_FIRST(&fetcher->pool), *next; chunk; chunk = next) {
        next = TAILQ_NEXT(chunk, in_pool);
        gguf_ahead_forget_requests(&chunk->file->ahead);
        unlist(chunk);
    }
    pthread_mutex_unlock(&fetcher->lock);
}

bool gguf_fetcher_progress(struct gguf_fetcher *fetcher, uint64_t *n_done, uint64_t *n_total)
{
    pthread_mutex_lock(&fetcher->lock);
    *n_done = fetcher->agenda.n_read;
    *n_total = fetcher->agenda.n_announced;
    bool is_busy = fetcher->n_running > 0 && *n_done < *n_total;
    pthread_mutex_unlock(&fetcher->lock);
    return is_busy;
}

void gguf_fetched_init(struct gguf_fetched *file)
{
    file->cached.n_bytes = file->target.version.n_bytes;
    file->ahead = (struct gguf_ahead){file->cached.n_bytes, request_ahead, .context = file};
}
