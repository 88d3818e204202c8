/* A file of tensors/ or npy/ that is being written, and becomes its tensor when it is saved. For
 * one thread at a time. */
#ifndef FS_TREE_UPLOAD_H
#define FS_TREE_UPLOAD_H

#include "fs/tree/node.h"

struct fs_upload;

/* An empty one for a directory whose items take uploads, as yet for no name. */
int fs_upload_new(const struct fs_node *dir, struct fs_upload **out, struct gguf_error *err);
/* Say which file of that directory it is to be. `former` is what had that name until a moment ago,
 * with the undo step that removed it; or {0}. */
int fs_upload_aim(struct fs_upload *upload, const struct fs_node *dir, const char *file_name,
                  const struct fs_node *former, struct gguf_error *err);
/* One for a file that exists. It starts with that file's bytes, unless `truncates`. */
int fs_upload_open(const struct fs_node *file, bool truncates, struct fs_upload **out,
                   struct gguf_error *err);
void fs_upload_free(struct fs_upload *upload);

uint64_t fs_upload_size(const struct fs_upload *upload);
int fs_upload_read(struct fs_upload *upload, uint64_t offset, void *bytes, size_t n_bytes,
                   struct gguf_error *err);
/* These refuse what no further bytes could mend. Do not save after that. */
int fs_upload_write(struct fs_upload *upload, uint64_t offset, struct gguf_str bytes,
                    struct gguf_error *err);
int fs_upload_resize(struct fs_upload *upload, uint64_t n_bytes, struct gguf_error *err);
/* Take a tensor's extended attribute for the next save. Returns 1 if it edits the tensor in place,
 * so that the attribute is the tensor's. */
int fs_upload_declare(struct fs_upload *upload, const char *attribute, struct gguf_str value,
                      struct gguf_error *err);

/* Fails with -ENODATA if it is too short. It may be written further and saved again. */
int fs_upload_save(struct fs_upload *upload, struct gguf_error *err);
/* Its save has failed: bring back a `former` file, unless that name exists again. */
int fs_upload_give_up(struct fs_upload *upload, struct gguf_error *err);

#endif
