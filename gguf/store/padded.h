/* A head is all that a file has before its tensor data: the header and its padding. Here heads are
 * made from outlines, with __SPARE sized so that the data starts where it should. */
#ifndef GGUF_STORE_PADDED_H
#define GGUF_STORE_PADDED_H

#include "gguf/snapshot.h"

/* Owns its parts; {0} is empty. */
struct gguf_head {
    struct gguf_header *header;
    bool is_odd; /* the padding is the following, and not zeros up to the data offset */
    struct gguf_buf padding;
};

void gguf_head_clear(struct gguf_head *head);
int gguf_head_copy(const struct gguf_head *head, struct gguf_head *out, struct gguf_error *err);
/* Say what follows the header. */
int gguf_head_set_padding(struct gguf_head *head, struct gguf_str padding, struct gguf_error *err);
bool gguf_head_equal(const struct gguf_head *a, const struct gguf_head *b);
uint64_t gguf_head_size(const struct gguf_head *head);
int gguf_head_put(const struct gguf_head *head, struct gguf_buf *out, struct gguf_error *err);
/* The shard with this head in place of its own; it borrows from both. */
struct gguf_shard gguf_head_shard(const struct gguf_head *head, struct gguf_shard shard);

/* Encode an outline as it is, and parse the result again. */
int gguf_head_encode(const struct gguf_outline *outline, struct gguf_head *out,
                     struct gguf_error *err);

/* The encoded length without __SPARE, and what the shortest __SPARE adds to it. */
uint64_t gguf_head_bare_size(const struct gguf_outline *outline);
#define GGUF_SPARE_OVERHEAD (8 + sizeof GGUF_KEY_SPARE - 1 + 4 + 8)
bool gguf_head_has_spare(const struct gguf_outline *outline);
/* Encode with a __SPARE that makes the header n_bytes long, or with none if that is 0. */
int gguf_head_encode_spare(const struct gguf_outline *outline, uint64_t n_bytes,
                           struct gguf_head *out, struct gguf_error *err);

#endif
