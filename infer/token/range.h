/* A range of bytes within a text: how a rendered template tells the tokenizer what is quoted. */
#ifndef INFER_TOKEN_RANGE_H
#define INFER_TOKEN_RANGE_H

#include <stddef.h>

struct infer_text_range {
    size_t start;
    size_t end; /* one past the last byte */
};

#endif
