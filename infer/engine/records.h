/* The text of a job that answers a program is a list of records, in the order in which they arose.
 * Each has a kind and some bytes. A job's text grows by whole records. */
#ifndef INFER_ENGINE_RECORDS_H
#define INFER_ENGINE_RECORDS_H

#include "infer/chat/reply.h"

/* The kinds are these, and those of enum infer_reply_part. */
enum {
    INFER_LOGPROB = INFER_CALL_ARGUMENTS + 1, /* one token's, as OpenAI's JSON object */
    INFER_VECTOR,                             /* floats in the host's order, not aligned */
};

/* The kind in one byte, then the length. */
#define INFER_RECORD_LENGTH_BYTES 4
#define INFER_RECORD_HEAD_BYTES (1 + INFER_RECORD_LENGTH_BYTES)

/* Between these two, append the bytes. */
static inline size_t infer_record_begin(struct gguf_buf *text, int kind)
{
    gguf_buf_putc(text, (char)kind);
    gguf_buf_grow(text, INFER_RECORD_LENGTH_BYTES);
    return text->n_bytes;
}

static inline void infer_record_end(struct gguf_buf *text, size_t start)
{
    if (!text->failed)
        gguf_store_uint(text->bytes + start - INFER_RECORD_LENGTH_BYTES, text->n_bytes - start,
                        INFER_RECORD_LENGTH_BYTES, GGUF_LITTLE);
}

static inline void infer_record_put(struct gguf_buf *text, int kind, struct gguf_str bytes)
{
    size_t start = infer_record_begin(text, kind);
    gguf_buf_put(text, bytes);
    infer_record_end(text, start);
}

/* The newline that ends every job's text is too short to be one. */
static inline bool infer_record_next(struct gguf_str *rest, int *kind, struct gguf_str *bytes)
{
    if (rest->n_bytes < INFER_RECORD_HEAD_BYTES)
        return false;
    *kind = (unsigned char)rest->bytes[0];
    *bytes =
        (struct gguf_str){rest->bytes + INFER_RECORD_HEAD_BYTES,
                          gguf_load_uint(rest->bytes + 1, INFER_RECORD_LENGTH_BYTES, GGUF_LITTLE)};
    *rest = (struct gguf_str){bytes->bytes + bytes->n_bytes,
                              rest->n_bytes - INFER_RECORD_HEAD_BYTES - bytes->n_bytes};
    return true;
}

#endif
