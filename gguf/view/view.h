/* A file that exists only as a list of extents: memory, zeros, stored bytes, and stored blocks that
 * pass through a transform as they are read. export.h and npy.h make views of a model.
 *
 * A view holds its snapshot and sources. Once built it never changes, and any thread may read it.
 */
#ifndef GGUF_VIEW_VIEW_H
#define GGUF_VIEW_VIEW_H

#include "gguf/snapshot.h"
#include "gguf/view/transform.h"

struct gguf_bypass;
struct gguf_view;

uint64_t gguf_view_size(const struct gguf_view *view);
/* All of the range, which must lie within the view, or an error. */
int gguf_view_read(const struct gguf_view *view, uint64_t offset, void *bytes, size_t n_bytes,
                   struct gguf_error *err);
/* If the whole range is unchanged bytes of one source, return that source and where they start in
 * its data, so that the caller can splice them. Otherwise return NULL. */
struct gguf_source *gguf_view_locate(const struct gguf_view *view, uint64_t offset, size_t n_bytes,
                                     uint64_t *data_offset);
/* Before the first read: have it read its sources through `bypass`, which may be NULL. */
void gguf_view_set_bypass(struct gguf_view *view, struct gguf_bypass *bypass);
void gguf_view_free(struct gguf_view *view);

/* Building. Each call appends; a failed allocation is remembered and reported by
 * gguf_view_finish, so `view` may be NULL throughout. */
struct gguf_view *gguf_view_new(struct gguf_snapshot *snapshot);
/* Takes the buffer over, and leaves it empty. */
void gguf_view_add_memory(struct gguf_view *view, struct gguf_buf *bytes);
/* The bytes must live as long as the snapshot. */
void gguf_view_add_borrowed(struct gguf_view *view, struct gguf_str bytes);
/* Zeros up to the next multiple of `alignment`. */
void gguf_view_add_padding(struct gguf_view *view, uint64_t alignment);
void gguf_view_add_stored(struct gguf_view *view, size_t shard, uint64_t data_offset,
                          uint64_t n_bytes);
/* A tensor's blocks in `order`. Its type must be known unless that is the stored order. */
void gguf_view_add_tensor(struct gguf_view *view, const struct gguf_tensor *tensor,
                          enum gguf_order order);
/* The tensor's size must be a multiple of what the transform takes at a time. */
void gguf_view_add_transformed(struct gguf_view *view, const struct gguf_tensor *tensor,
                               struct gguf_transform transform);
/* Hands the view to *out, or frees it if that or `rc` is a failure. */
int gguf_view_finish(struct gguf_view *view, int rc, struct gguf_view **out,
                     struct gguf_error *err);

#endif
