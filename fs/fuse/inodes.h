/* The table of the names that the kernel knows. The caller holds the mount's lock. */
#ifndef FS_FUSE_INODES_H
#define FS_FUSE_INODES_H

#include <sys/queue.h>

#include "fs/fuse/attr.h"

struct fs_inode {
    /* These never change. */
    uint64_t number;
    enum fs_form form;
    uint64_t version;
    struct fs_node held; /* bytes that follow the snapshot keep theirs; else {0} */
    bool is_private;     /* it is one writer's, and holds its node; see saving/transfer.h */

    /* A directory keeps its parent and name. */
    struct fs_inode *parent;
    char *name;
    bool is_named; /* it has not been unlinked or replaced */
    bool is_extra;
    uint64_t n_refs; /* the kernel's lookups, and ours */
    size_t n_drafts; /* how many of ours are open text files */
    LIST_ENTRY(fs_inode) among_all, among_extras;

    /* These only live and die with it. */
    struct fs_attr attr;
    struct fs_scratch *scratch;   /* or NULL; see saving/scratch.h */
    struct fs_transfer *transfer; /* or NULL */
    bool is_written;              /* it has had one, so the kernel's pages of it are no tensor's */
};

struct fs_inodes {
    struct fs_inode *root;
    void *by_name; /* a tsearch tree, by parent and name */
    uint64_t n_numbers;
    LIST_HEAD(, fs_inode) all;
    LIST_HEAD(, fs_inode) extras;
    size_t n_extras;
    /* A scratch file that was unlinked lives until its inode is freed. */
    void (*free_scratch)(struct fs_scratch *scratch);
    void (*free_transfer)(struct fs_transfer *transfer);
};

int fs_inodes_open(struct fs_inodes *table, struct fs_tree *tree, struct gguf_error *err);
void fs_inodes_close(struct fs_inodes *table);

uint64_t fs_node_version(const struct fs_node *node);

struct fs_inode *fs_inode_find(struct fs_inodes *table, struct fs_inode *dir, const char *name);
/* With one reference, in place of whatever had the name; NULL without memory. A NULL `node` makes
 * a text file that the tree does not have. */
struct fs_inode *fs_inode_new(struct fs_inodes *table, struct fs_inode *dir, const char *name,
                              const struct fs_node *node);
/* The same, but it leaves the name to whatever has it. */
struct fs_inode *fs_inode_new_private(struct fs_inodes *table, struct fs_inode *dir,
                                      const char *name, const struct fs_node *node);
/* Give it another name, in place of whatever had that. */
void fs_inode_move(struct fs_inodes *table, struct fs_inode *inode, struct fs_inode *dir,
                   const char *name);
/* Take its name away, which may free it. It accepts NULL. */
void fs_inode_unname(struct fs_inodes *table, struct fs_inode *inode);
/* Clearing it may free the inode. */
void fs_inode_set_extra(struct fs_inodes *table, struct fs_inode *inode, bool is_extra);
/* It accepts NULL. */
void fs_inode_unref(struct fs_inodes *table, struct fs_inode *inode, uint64_t n_refs);
/* Unname the extras below directories that were removed. */
void fs_inodes_prune(struct fs_inodes *table);
void fs_inode_put_path(const struct fs_inode *inode, struct gguf_buf *path);

#endif
