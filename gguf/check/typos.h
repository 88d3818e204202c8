/* Keys that are one slip away from a known one. llama.cpp passes over them in silence. */
#ifndef GGUF_CHECK_TYPOS_H
#define GGUF_CHECK_TYPOS_H

#include "gguf/snapshot.h"

struct gguf_guess {
    char name[160]; /* the first known key that is so near */
    size_t n_near;  /* 0 if there is none, or if the name is itself known */
};

struct gguf_guess gguf_guess_key(const struct gguf_snapshot *snapshot, struct gguf_str name);

#endif
