/* Reading an architecture's own keys, such as llama.block_count. The first failure sticks, and
 * every call gives a value within its range all the same, so that callers check once. */
#ifndef INFER_MODEL_FIELDS_H
#define INFER_MODEL_FIELDS_H

#include "gguf/snapshot.h"

/* As a fallback: the key must be there. */
#define INFER_REQUIRED SIZE_MAX

#define INFER_USE_ANOTHER "give model.gguf to a program that can, such as llama.cpp"

struct infer_fields {
    const struct gguf_snapshot *snapshot;
    const char *architecture;
    struct gguf_error *err;
    int rc;
};

struct infer_range {
    size_t least;
    size_t most;
};

/* NULL if it is missing. */
const struct gguf_value *infer_field(const struct infer_fields *fields, const char *field);
/* Fail with "key NAME `complaint`" and the remedy. */
void infer_field_refuse(struct infer_fields *fields, const char *field, const char *complaint);
/* Fail for a sound key that asks for a `feature` that we lack. */
void infer_field_decline(struct infer_fields *fields, const char *field, const char *feature);

size_t infer_field_count(struct infer_fields *fields, const char *field, size_t fallback,
                         struct infer_range range);
/* The same for a key that may have an element for each layer. Booleans count as 0 and 1. */
size_t infer_field_of_layer(struct infer_fields *fields, const char *field, size_t layer,
                            size_t fallback, struct infer_range range);
/* The same where all layers that ask must get one value, *common, which is 0 before the first. */
void infer_field_in_common(struct infer_fields *fields, const char *field, size_t layer,
                           size_t fallback, struct infer_range range, size_t *common);
/* Finite and not negative. A fallback of NAN means that the key must be there. */
float infer_field_float(struct infer_fields *fields, const char *field, float fallback);
/* The same, where 0 also stands for the fallback. */
float infer_field_factor(struct infer_fields *fields, const char *field, float fallback);

#endif
