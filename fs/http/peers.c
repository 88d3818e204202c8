/* libmicrohttpd's own timeout starts anew with every byte, so a byte now and then would hold a
 * connection for ever, and it also counts the time that the engine takes. Here each peer has a
 * deadline instead, and a guard thread shuts down the sockets that are past theirs. */
#include "fs/http/peers.h"

#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <sys/socket.h>

#include "gguf/base/waiting.h"

#define MIN_BYTES_A_SECOND 8192
#define NEVER INT64_MAX

struct fs_peer {
    struct fs_peers *peers;
    int fd;
    bool is_surplus;
    _Atomic int64_t deadline_ns; /* only the connection's thread sets it */
    LIST_ENTRY(fs_peer) link;
};

struct fs_peers {
    int64_t idle_ns;
    pthread_t guard;
    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    LIST_HEAD(, fs_peer) all;
    size_t n_places; /* that are free */
    bool is_ending;
};

/* A clock that starts later cannot run out within the idle time, so nobody need wake us for it. */
static void *guard(void *context)
{
    struct fs_peers *peers = context;
    pthread_mutex_lock(&peers->lock);
    while (!peers->is_ending) {
        int64_t now_ns = gguf_now_ns(), next_ns = now_ns + peers->idle_ns;
        struct fs_peer *peer;
        LIST_FOREACH(peer, &peers->all, link)
        {
            int64_t deadline_ns = peer->deadline_ns;
            if (deadline_ns <= now_ns)
                shutdown(peer->fd, SHUT_RDWR);
            else
                next_ns = GGUF_MIN(next_ns, deadline_ns);
        }
        gguf_wait_until(&peers->changed, &peers->lock, next_ns);
    }
    pthread_mutex_unlock(&peers->lock);
    return NULL;
}

int fs_peers_new(size_t max_peers, unsigned idle_seconds, struct fs_peers **out,
                 struct gguf_error *err)
{
    struct fs_peers *peers = malloc(sizeof *peers);
    if (!peers)
        return gguf_fail_memory(err);
    *peers = (struct fs_peers){
        .idle_ns = idle_seconds * GGUF_NANOSECONDS,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .n_places = max_peers,
    };
    int code = pthread_create(&peers->guard, NULL, guard, peers);
    if (code != 0) {
        free(peers);
        return gguf_fail(err, -code, "cannot start the server's threads: %s", strerror(code));
    }
    *out = peers;
    return 0;
}

void fs_peers_free(struct fs_peers *peers)
{
    if (!peers)
        return;
    pthread_mutex_lock(&peers->lock);
    peers->is_ending = true;
    pthread_cond_signal(&peers->changed);
    pthread_mutex_unlock(&peers->lock);
    pthread_join(peers->guard, NULL);
    free(peers);
}

struct fs_peer *fs_peer_new(struct fs_peers *peers, int fd)
{
    struct fs_peer *peer = malloc(sizeof *peer);
    if (!peer)
        return NULL;
    *peer = (struct fs_peer){.peers = peers, .fd = fd};
    fs_peer_start_clock(peer);
    pthread_mutex_lock(&peers->lock);
    LIST_INSERT_HEAD(&peers->all, peer, link);
    peer->is_surplus = peers->n_places == 0;
    peers->n_places -= !peer->is_surplus;
    pthread_mutex_unlock(&peers->lock);
    return peer;
}

void fs_peer_free(struct fs_peer *peer)
{
    if (!peer)
        return;
    pthread_mutex_lock(&peer->peers->lock);
    LIST_REMOVE(peer, link);
    peer->peers->n_places += !peer->is_surplus;
    pthread_mutex_unlock(&peer->peers->lock);
    free(peer);
}

bool fs_peer_is_surplus(const struct fs_peer *peer)
{
    return peer->is_surplus;
}

void fs_peer_start_clock(struct fs_peer *peer)
{
    peer->deadline_ns = gguf_now_ns() + peer->peers->idle_ns;
}

void fs_peer_stop_clock(struct fs_peer *peer)
{
    peer->deadline_ns = NEVER;
}

void fs_peer_credit(struct fs_peer *peer, size_t n_bytes)
{
    int64_t earned_ns =
        peer->deadline_ns + (int64_t)n_bytes * GGUF_NANOSECONDS / MIN_BYTES_A_SECOND;
    int64_t latest_ns = gguf_now_ns() + peer->peers->idle_ns;
    peer->deadline_ns = GGUF_MIN(earned_ns, latest_ns);
}

bool fs_peer_has_left(const struct fs_peer *peer)
{
    return poll(&(struct pollfd){.fd = peer->fd, .events = POLLRDHUP}, 1, 0) > 0;
}
