/* Finding the other pieces of a file that was cut at arbitrary bytes, as by `split`:
 * X.gguf.part1of2, X.gguf-split-a, X.gguf.a, X.gguf.part0, X.gguf.001, X-chunk-001-of-018.gguf. */
#ifndef GGUF_SOURCE_PIECES_H
#define GGUF_SOURCE_PIECES_H

#include "gguf/base/error.h"

#define GGUF_MAX_PIECES 65535

struct gguf_pieces {
    size_t n_paths; /* 0: the path is no piece */
    char **paths;   /* from the first, as far as none is missing */
    /* Whom to blame if the data ends too soon. */
    char *next_path;        /* the piece that would follow; NULL if the names say that none does */
    const char *short_path; /* a piece before the last that is smaller than another, or NULL */
};

/* `out` is to be freed whatever the result. Fails if the first piece is missing. */
int gguf_pieces_find(const char *path, struct gguf_pieces *out, struct gguf_error *err);
void gguf_pieces_free(struct gguf_pieces *pieces);

#endif
