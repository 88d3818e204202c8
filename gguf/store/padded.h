/* All that a file has before its tensor data: the header and its padding. Undo restores both, so
 * that the file is again the same to the byte. The key __SPARE fills a header up to a chosen size,
 * which lets other keys grow and shrink while the data stays where it is. */
#ifndef GGUF_STORE_PADDED_H
#define GGUF_STORE_PADDED_H

#include "gguf/snapshot.h"

/* Owns its parts; {0} is empty. */
struct gguf_padded_header {
    struct gguf_header *header;
    bool is_odd; /* the padding is the following, and not zeros up to the data offset */
    struct gguf_buf padding;
};

void gguf_padded_clear(struct gguf_padded_header *padded);
int gguf_padded_copy(const struct gguf_padded_header *padded, struct gguf_padded_header *out,
                     struct gguf_error *err);
/* Say what follows the header. */
int gguf_padded_set_padding(struct gguf_padded_header *padded, struct gguf_str padding,
                            struct gguf_error *err);
bool gguf_padded_equal(const struct gguf_padded_header *a, const struct gguf_padded_header *b);
uint64_t gguf_padded_size(const struct gguf_padded_header *padded);
int gguf_padded_put(const struct gguf_padded_header *padded, struct gguf_buf *out,
                    struct gguf_error *err);
/* The shard's own. */
int gguf_padded_of(const struct gguf_shard *shard, struct gguf_padded_header *out,
                   struct gguf_error *err);
/* The model of these shards, where those from `first` on have these padded headers in place of
 * their own, unless they are empty. */
int gguf_padded_snapshot(const struct gguf_shard *shards, size_t n_shards,
                         const struct gguf_padded_header *headers, size_t first, size_t n_headers,
                         bool salvage, const struct gguf_amendment *amendment,
                         struct gguf_snapshot **out, struct gguf_error *err);

/* Encode the fields as they are, and parse the result again. */
int gguf_padded_encode(const struct gguf_header_fields *fields, struct gguf_padded_header *out,
                       struct gguf_error *err);

/* The encoded length without __SPARE, and what the shortest __SPARE adds to it. */
uint64_t gguf_padded_bare_size(const struct gguf_header_fields *fields);
#define GGUF_SPARE_OVERHEAD (8 + sizeof GGUF_KEY_SPARE - 1 + 4 + 8)
bool gguf_padded_has_spare(const struct gguf_header_fields *fields);
/* Encode with a __SPARE that makes the header n_bytes long, or with none if that is 0. */
int gguf_padded_encode_spare(const struct gguf_header_fields *fields, uint64_t n_bytes,
                             struct gguf_padded_header *out, struct gguf_error *err);

#endif
