/* Views of a model as GGUF: a tensor, the whole, its vocabulary, or a set of shards.
 * Each fails with -ENOTSUP rather than pass on a tensor that it cannot put in `order`. */
#ifndef GGUF_VIEW_EXPORT_H
#define GGUF_VIEW_EXPORT_H

#include "gguf/view/view.h"

/* Fails if shards are missing. */
int gguf_export_check_complete(const struct gguf_snapshot *snapshot, struct gguf_error *err);
/* A file with the order and keys of `fields`, and their count of tensors from `tensors`. */
int gguf_export_packed(struct gguf_snapshot *snapshot, struct gguf_header_fields fields,
                       const struct gguf_tensor *tensors, struct gguf_view **out,
                       struct gguf_error *err);

int gguf_export_tensor(struct gguf_snapshot *snapshot, const struct gguf_tensor *tensor,
                       enum gguf_order order, struct gguf_view **out, struct gguf_error *err);

/* The model as one file, laid out as snapshot->whole says. One v2 or v3 file in its own order is
 * that file byte for byte. */
int gguf_export_model(struct gguf_snapshot *snapshot, enum gguf_order order, struct gguf_view **out,
                      struct gguf_error *err);

/* The same, but always with the usual magic and a true general.data_offset. */
int gguf_export_converted(struct gguf_snapshot *snapshot, enum gguf_order order,
                          struct gguf_view **out, struct gguf_error *err);

/* The keys and no tensors. */
int gguf_export_vocabulary(struct gguf_snapshot *snapshot, enum gguf_order order,
                           struct gguf_view **out, struct gguf_error *err);

/* How many shards llama-gguf-split would make with at most shard_bytes of tensor data in each.
 * A larger tensor gets a shard to itself. This and the next are quick if the thread last asked
 * about the same snapshot and size, and goes through the shards in order. */
size_t gguf_export_n_shards(const struct gguf_snapshot *snapshot, uint64_t shard_bytes);
/* One of them, counted from 0. */
int gguf_export_shard(struct gguf_snapshot *snapshot, uint64_t shard_bytes, size_t index,
                      enum gguf_order order, struct gguf_view **out, struct gguf_error *err);

#endif
