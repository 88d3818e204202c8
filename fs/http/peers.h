/* The open connections, and a thread that ends those that keep the server waiting. */
#ifndef FS_HTTP_PEERS_H
#define FS_HTTP_PEERS_H

#include "gguf/base/error.h"

struct fs_peers;
struct fs_peer;

int fs_peers_new(size_t max_peers, unsigned idle_seconds, struct fs_peers **out,
                 struct gguf_error *err);
/* Every peer must have been freed. */
void fs_peers_free(struct fs_peers *peers);

/* Its clock runs from now. The socket must stay open until the peer is freed. NULL for no memory.
 */
struct fs_peer *fs_peer_new(struct fs_peers *peers, int fd);
void fs_peer_free(struct fs_peer *peer);
/* Whether it came when max_peers others were there. */
bool fs_peer_is_surplus(const struct fs_peer *peer);

/* We wait for the peer, which has the whole idle time from now. */
void fs_peer_start_clock(struct fs_peer *peer);
/* The peer waits for us, which may take any time. */
void fs_peer_stop_clock(struct fs_peer *peer);
/* Give it the time that those bytes would take at the least rate, up to the whole idle time. */
void fs_peer_credit(struct fs_peer *peer, size_t n_bytes);
/* Whether it has closed its end, or we have ours. */
bool fs_peer_has_left(const struct fs_peer *peer);

#endif
