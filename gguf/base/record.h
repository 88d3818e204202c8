/* The envelope of every file that ggufs keeps: a magic of 8 bytes, a version, fields, and a
 * checksum of all that. Numbers are little-endian u64; a string is its length and its bytes. */
#ifndef GGUF_BASE_RECORD_H
#define GGUF_BASE_RECORD_H

#include "gguf/base/error.h"

#define GGUF_RECORD_MAGIC_BYTES 8
#define GGUF_RECORD_MAX_BYTES ((uint64_t)1 << 32)

uint64_t gguf_hash(struct gguf_str bytes, uint64_t seed);
uint64_t gguf_random(void);

void gguf_record_start(struct gguf_buf *out, const char *magic, uint64_t version);
void gguf_record_put_number(struct gguf_buf *out, uint64_t number);
void gguf_record_put_string(struct gguf_buf *out, struct gguf_str string);
int gguf_record_seal(struct gguf_buf *out, struct gguf_error *err);

/* Reading past the end sets `failed` and gives zeros, so callers check once. */
struct gguf_record_reader {
    struct gguf_str rest;
    bool failed;
    uint64_t version;
};
/* It takes every version up to the newest. Messages go on from the file's name: "is damaged". */
int gguf_record_open(struct gguf_str bytes, const char *magic, uint64_t newest_version,
                     struct gguf_record_reader *out, struct gguf_error *err);
uint64_t gguf_record_get_number(struct gguf_record_reader *reader);
struct gguf_str gguf_record_get_string(struct gguf_record_reader *reader);

#define gguf_fail_damaged(err) gguf_fail(err, -EBADMSG, "is damaged")

#endif
