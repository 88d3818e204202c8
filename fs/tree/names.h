/* File names for keys and tensors, whose own names may hold any bytes and may repeat. */
#ifndef FS_TREE_NAMES_H
#define FS_TREE_NAMES_H

#include "fs/tree/node.h"

/* The entries of a directory. Start from {0}. */
struct fs_listing {
    struct gguf_buf names; /* each with its NUL */
    struct gguf_buf forms; /* a byte each */
};
void fs_listing_free(struct fs_listing *listing);

/* Append the name that a file name stands for. A '%' without two hex digits stands for itself. */
void fs_name_unescape(const char *file_name, struct gguf_buf *name);

/* Remembers the file names of each directory's items until the snapshot changes. Any thread. */
struct fs_names *fs_names_new(void);
void fs_names_free(struct fs_names *names);

/* Fails with -ENOENT, and no message, if no item has that file name. */
int fs_names_find(const struct fs_node *dir, const char *file_name, size_t *index,
                  struct gguf_error *err);
int fs_names_list(const struct fs_node *dir, struct fs_listing *listing, struct gguf_error *err);

#endif
