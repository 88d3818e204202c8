/* Numbers and booleans as text. Every bit pattern has a text that reads back to it. */
#ifndef GGUF_TEXT_SCALAR_H
#define GGUF_TEXT_SCALAR_H

#include "gguf/value.h"

#define GGUF_MAX_SCALAR_BYTES 1024

struct gguf_scalar_text {
    char text[40];
};

/* `bits` are as gguf_value_bits gives them. */
struct gguf_scalar_text gguf_scalar_render(enum gguf_value_type type, uint64_t bits);

/* Fails with -EBADMSG if the text is no number or boolean, and with -ERANGE if it is a number that
 * the type cannot hold. */
int gguf_scalar_parse(enum gguf_value_type type, struct gguf_str text, uint64_t *bits,
                      struct gguf_error *err);

/* Whether text that does not parse stops partway through something that would: "-", "1e", "tr". */
bool gguf_scalar_is_unfinished(enum gguf_value_type type, struct gguf_str text);

/* The first of bool, u32, i32, u64, i64 and f32 that the text fits, or else string. */
enum gguf_value_type gguf_scalar_guess(struct gguf_str text);

/* Without the blanks that people type or paste around a number, no-break spaces among them. */
struct gguf_str gguf_scalar_trim(struct gguf_str text);

#endif
