/* How one header differs from another of the same file, by keys and tensors. gguf/compare/ does
 * that for any two models. */
#ifndef GGUF_DIFF_H
#define GGUF_DIFF_H

#include "gguf/header.h"

struct gguf_difference {
    /* "added", "changed" or "removed" for a key. For a tensor also "renamed", and then " tensor".
     */
    const char *what;
    struct gguf_str name;
    const struct gguf_value *old, *new;                     /* of a key; NULL where it is absent */
    const struct gguf_str *old_name;                        /* of a renamed tensor, else NULL */
    const struct gguf_tensor_info *old_tensor, *new_tensor; /* of one that was changed or added */
};
typedef void gguf_difference_fn(void *context, const struct gguf_difference *difference);

/* Keys come first. __SPARE and the order of keys are no difference. */
int gguf_diff(const struct gguf_header *old, const struct gguf_header *new,
              gguf_difference_fn *report, void *context, struct gguf_error *err);

/* The same for keys alone, which may be those of any two models. */
int gguf_diff_keys(const struct gguf_header_fields *old, const struct gguf_header_fields *new,
                   gguf_difference_fn *report, void *context, struct gguf_error *err);

/* Structs that each start with their name, as keys and tensors do. */
struct gguf_named {
    const void *items;
    size_t count, item_bytes;
};
#define GGUF_UNPAIRED SIZE_MAX
typedef void gguf_pair_fn(void *context, size_t old_index, size_t new_index);
/* Report each new item with the old one of its name, and then the old ones that are left. Repeated
 * names pair up in their order. */
int gguf_pair_names(struct gguf_named old, struct gguf_named new, gguf_pair_fn *report,
                    void *context, struct gguf_error *err);

/* Append the first few differences in words: "changed a.b, removed c.d and 7 more". */
int gguf_diff_summarize(const struct gguf_header *old, const struct gguf_header *new,
                        struct gguf_buf *out, struct gguf_error *err);

#endif
