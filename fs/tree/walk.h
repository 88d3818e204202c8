/* Finding nodes and changing them, for the mount and for the commands. */
#ifndef FS_TREE_WALK_H
#define FS_TREE_WALK_H

#include "fs/tree/names.h"
#include "fs/tree/tree.h"

/* The root, on the newest snapshot. */
struct fs_node fs_node_root(struct fs_tree *tree);
struct fs_node fs_node_copy(const struct fs_node *node);
/* Leaves {0}, which may be released again. */
void fs_node_release(struct fs_node *node);

/* Turn a directory into its entry. On failure it is unchanged; -ENOENT and -ENOTDIR set no
 * message. */
int fs_node_descend(struct fs_node *node, const char *name, struct gguf_error *err);
/* The caller frees the listing, also after a failure. */
int fs_node_list(const struct fs_node *dir, struct fs_listing *listing, struct gguf_error *err);

/* Whether a file of this kind takes writes, at least while the model does. */
bool fs_kind_takes_writes(const struct fs_kind *kind);
/* Whether it is a tensor's file, or the directory of such files. */
bool fs_kind_takes_uploads(const struct fs_kind *kind);
/* Whether it is text that can be saved; false for {0}. */
bool fs_node_is_editable(const struct fs_node *node);
/* Its extended attribute of that name, or NULL, as for {0}. */
const struct fs_attribute *fs_node_attribute(const struct fs_node *node, const char *name);
/* Its user.gguf.type; empty if it has none. */
struct gguf_quoted fs_node_type(const struct fs_node *node);
/* Say at the open why writing a file of this kind would fail: shells ignore a failed close. */
int fs_tree_check_writable(struct fs_tree *tree, const struct fs_kind *kind,
                           struct gguf_error *err);

/* Give each line of `text` to a control file, until one fails. */
int fs_node_control(const struct fs_node *node, struct gguf_str text, struct gguf_error *err);
int fs_node_remove(const struct fs_node *node, struct gguf_error *err);
int fs_node_rename(const struct fs_node *node, const char *file_name, struct gguf_error *err);
/* Make a text file, or check the text so far. These fill in the name of `file`. */
int fs_node_make_file(const struct fs_node *dir, const char *file_name, struct fs_new_file file,
                      struct gguf_str text, struct gguf_error *err);
int fs_node_check_file(const struct fs_node *dir, const char *file_name, struct fs_new_file file,
                       struct gguf_str draft, size_t n_checked, struct gguf_error *err);

/* For kinds that edit the model: the edit in which the node gathers, or else a new one. Ending a
 * new one commits it, unless `rc` is a failure, and frees it. */
int fs_node_begin_edit(const struct fs_node *node, struct gguf_edit **out, struct gguf_error *err);
int fs_node_end_edit(const struct fs_node *node, struct gguf_edit *edit, int rc,
                     struct gguf_error *err);

#endif
