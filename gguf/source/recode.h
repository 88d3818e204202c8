/* A source that is a tensor's values in another type, computed as they are read. It serves
 * quantised exports, merged adapters and changes of type alike. */
#ifndef GGUF_SOURCE_RECODE_H
#define GGUF_SOURCE_RECODE_H

#include "gguf/source/imatrix.h"

struct gguf_recoding {
    uint32_t type_id; /* it has an encoder, and the tensor's rows are whole blocks of it */
    enum gguf_order order;
    struct gguf_importance importance; /* {0} for none */
    /* Terms to add to the values. They are copied. */
    size_t n_terms;
    const struct gguf_term *terms;
};

/* Give a copy of `tensor`, whose type is known, that has such a source. The caller unrefs
 * out->source. Its name and shape are borrowed from the tensor's snapshot, which must outlive the
 * source. A read fails with -ERANGE at a value that the type cannot hold. */
int gguf_recode(const struct gguf_tensor *tensor, const struct gguf_recoding *recoding,
                struct gguf_tensor *out, struct gguf_error *err);

#endif
