/* Metadata values. In memory every value has one form, that of a little-endian v3 file, whatever
 * the file and the host; only the header's parser and encoder know other forms. */
#ifndef GGUF_VALUE_H
#define GGUF_VALUE_H

#include "gguf/base/error.h"

/* The ids that files use. */
enum gguf_value_type {
    GGUF_VALUE_U8,
    GGUF_VALUE_I8,
    GGUF_VALUE_U16,
    GGUF_VALUE_I16,
    GGUF_VALUE_U32,
    GGUF_VALUE_I32,
    GGUF_VALUE_F32,
    GGUF_VALUE_BOOL,
    GGUF_VALUE_STRING,
    GGUF_VALUE_ARRAY,
    GGUF_VALUE_U64,
    GGUF_VALUE_I64,
    GGUF_VALUE_F64,
    GGUF_N_VALUE_TYPES,
};

enum gguf_value_kind {
    GGUF_KIND_UNSIGNED,
    GGUF_KIND_SIGNED,
    GGUF_KIND_FLOAT,
    GGUF_KIND_BOOL,
    GGUF_KIND_STRING,
    GGUF_KIND_ARRAY,
};

struct gguf_value_traits {
    const char *name; /* "u32", "string", "array" */
    enum gguf_value_kind kind;
    size_t width; /* 0 for strings and arrays */
};
extern const struct gguf_value_traits gguf_value_traits[GGUF_N_VALUE_TYPES];

/* A well-formed value in borrowed memory. `payload` is what follows the type id in a file. */
struct gguf_value {
    enum gguf_value_type type;
    struct gguf_str payload;
};

struct gguf_key {
    struct gguf_str name;
    struct gguf_value value;
};

bool gguf_value_equal(const struct gguf_value *a, const struct gguf_value *b);

/* The stored bits of a number or boolean, zero-extended. */
uint64_t gguf_value_bits(const struct gguf_value *value);

/* Each of these returns false, and leaves *out alone, if `value` is NULL or is not of that kind.
 * Any integer type that can hold the number will do, and for a float any number. */
bool gguf_value_uint(const struct gguf_value *value, uint64_t *out);
bool gguf_value_int(const struct gguf_value *value, int64_t *out);
bool gguf_value_float(const struct gguf_value *value, double *out);
bool gguf_value_bool(const struct gguf_value *value, bool *out);
bool gguf_value_string(const struct gguf_value *value, struct gguf_str *out);

/* Walks an array from its first element. */
struct gguf_array {
    enum gguf_value_type element_type;
    uint64_t n_elements;
    struct gguf_str rest;
};
bool gguf_value_array(const struct gguf_value *value, struct gguf_array *out);
bool gguf_array_next(struct gguf_array *array, struct gguf_value *element);

/* Building a payload. An array's start is followed by the payloads of its elements. */
void gguf_put_bits(struct gguf_buf *payload, enum gguf_value_type type, uint64_t bits);
void gguf_put_string(struct gguf_buf *payload, struct gguf_str text);
void gguf_put_array_start(struct gguf_buf *payload, enum gguf_value_type element_type,
                          uint64_t n_elements);
/* A key with an integer, which is written to `payload`. */
struct gguf_key gguf_number_key(const char *name, enum gguf_value_type type, uint64_t number,
                                char *payload);

#endif
