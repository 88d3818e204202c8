/* The files of a repository, and which of them is the model that was asked for. */
#ifndef GGUF_REMOTE_LISTING_H
#define GGUF_REMOTE_LISTING_H

#include "gguf/base/error.h"

#define GGUF_MAX_LISTED_FILES 100000
#define GGUF_MAX_LISTED_PATH 1024

struct gguf_listed {
    char *path; /* from a server: never to be used as a path here */
    uint64_t n_bytes;
    char digest[65]; /* 40 or 64 hexadecimal digits, or none */
};

/* Start from {0}. */
struct gguf_listing {
    struct gguf_buf files; /* of struct gguf_listed */
};

static inline size_t gguf_listing_count(const struct gguf_listing *listing)
{
    return listing->files.n_bytes / sizeof(struct gguf_listed);
}

static inline struct gguf_listed *gguf_listing_at(const struct gguf_listing *listing, size_t index)
{
    return (struct gguf_listed *)listing->files.bytes + index;
}

/* Whether it is just so many hexadecimal digits, and so can be part of a path. */
bool gguf_is_hex(struct gguf_str text, size_t n_digits);

/* Anything else than a digest counts as none. Messages here go on from the repository's name. */
int gguf_listing_add(struct gguf_listing *listing, struct gguf_str path, uint64_t n_bytes,
                     struct gguf_str digest, struct gguf_error *err);
/* One page of the hub's answer to /api/models/OWNER/REPO/tree. */
int gguf_listing_add_page(struct gguf_listing *listing, struct gguf_str json,
                          struct gguf_error *err);
/* By the bytes of the paths, as the hub has them. The two after it need that. */
void gguf_listing_sort(struct gguf_listing *listing);
const struct gguf_listed *gguf_listing_find(const struct gguf_listing *listing, const char *path);
/* The GGUF under `prefix` that llama.cpp takes for the tag, which may be empty. *out is NULL if
 * there is no GGUF of a model at all. */
int gguf_listing_choose(const struct gguf_listing *listing, const char *prefix, const char *tag,
                        const struct gguf_listed **out, struct gguf_error *err);
void gguf_listing_free(struct gguf_listing *listing);

#endif
