/* How any two models differ, by their keys and the values of their tensors. Shards, byte order,
 * format version and the order of keys and tensors are no difference. */
#ifndef GGUF_COMPARE_COMPARE_H
#define GGUF_COMPARE_COMPARE_H

#include "gguf/diff.h"
#include "gguf/snapshot.h"

enum gguf_outcome {
    GGUF_SAME_DATA, /* one type, and the same bytes if both are put in one order */
    GGUF_MEASURED,
    /* The rest have no error. */
    GGUF_NO_PARTNER,
    GGUF_OTHER_SIZE,
    GGUF_OTHER_BYTES, /* of one type that we cannot decode */
    GGUF_UNDECODABLE,
    GGUF_CUT_OFF,
};

/* The tensors of one name in A and in B. */
struct gguf_tensor_pair {
    const struct gguf_tensor *a, *b; /* one may be NULL */
    enum gguf_outcome outcome;
    /* |B - A| / |A| by Euclidean length, in the order of storage. Infinite if A is all zeros and B
     * is not, or if a count below is not 0. */
    double error;
    uint64_t n_nonfinite[2]; /* values that are NaN or infinite in A, in B, unlike in the other */
};

/* Called on any thread, perhaps on several at once. */
typedef void gguf_compare_progress_fn(uint64_t n_bytes_done, uint64_t n_bytes_total);

/* Start from {0} and the first four fields. It borrows from the snapshots. */
struct gguf_comparison {
    const struct gguf_snapshot *a, *b;
    bool share_files; /* so that what lies in one place of them need not be read */
    gguf_compare_progress_fn *on_progress;

    size_t n_keys;
    struct gguf_difference *keys; /* only those that differ */
    size_t n_tensors;
    struct gguf_tensor_pair *tensors; /* all: in B's order, and then those that only A has */
};

/* Reads the tensors on all threads, a few MB at a time. Free the comparison either way. */
int gguf_compare(struct gguf_comparison *comparison, struct gguf_error *err);
void gguf_comparison_free(struct gguf_comparison *comparison);

bool gguf_comparison_is_equal(const struct gguf_comparison *comparison);

enum gguf_tensor_change {
    GGUF_EQUAL,
    GGUF_CHANGED,
    GGUF_RETYPED,
    GGUF_RESHAPED, /* and perhaps retyped */
    GGUF_ADDED,
    GGUF_REMOVED,
    GGUF_NOT_COMPARED, /* its type and shape are the same */
    GGUF_N_CHANGES,
};
enum gguf_tensor_change gguf_pair_change(const struct gguf_tensor_pair *pair);

static inline struct gguf_str gguf_pair_name(const struct gguf_tensor_pair *pair)
{
    return (pair->a ? pair->a : pair->b)->info.name;
}

static inline bool gguf_pair_has_error(const struct gguf_tensor_pair *pair)
{
    return pair->outcome <= GGUF_MEASURED;
}

#endif
