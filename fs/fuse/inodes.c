/* The kernel does not ask for paths. It looks up one name in a directory, gets an id, and uses
 * that in later requests. The tree is the opposite: it has only paths, and a node is good for one
 * snapshot. So an inode here is a parent and a name, from which each request finds the node afresh.
 * It has three numbers:
 *
 *   id        what requests carry, FUSE's nodeid: its address, or FUSE_ROOT_ID
 *   number    st_ino, and FUSE's generation, since an address may be used again and this never is
 *   version   which bytes a binary file stands for; 0 for any other file
 *
 * The kernel caches pages by inode. When the bytes under a name change, as those of model.gguf do
 * at each commit, the name gets a new inode. An old mapping keeps its bytes, a new open sees the
 * new ones, and we never ask the kernel to invalidate its cache, which can deadlock with a request.
 *
 * Each reply that names an inode adds one to its lookup count, and FORGET takes those away.
 * Children, drafts, slots and FIFOs add to the same count, so an inode may outlive both its name
 * and the kernel's memory of it.
 *
 * An EXTRA is a name that the tree lacks: a scratch file, or a key or tensor before its first save.
 * No lookup could find it again, so the table holds a reference for as long as it is one. */
#include "fs/fuse/inodes.h"

#include <search.h>
#include <stdlib.h>

static int compare(const void *left, const void *right)
{
    const struct fs_inode *a = left, *b = right;
    if (a->parent != b->parent)
        return a->parent->number < b->parent->number ? -1 : 1;
    return strcmp(a->name, b->name);
}

uint64_t fs_node_version(const struct fs_node *node)
{
    if (node->kind->form != FS_BYTES)
        return 0;
    return node->kind->bytes.version ? node->kind->bytes.version(node) : node->snapshot->generation;
}

static struct fs_inode *allocate(struct fs_inodes *table, const struct fs_inode *dir,
                                 const struct fs_node *node)
{
    struct fs_inode *inode = malloc(sizeof *inode);
    if (!inode)
        return NULL;
    *inode = (struct fs_inode){
        .number = ++table->n_numbers,
        .form = node ? node->kind->form : FS_TEXT,
        .version = node ? fs_node_version(node) : 0,
        .n_refs = 1,
        .attr = fs_attr_of(node, dir ? &dir->attr : NULL),
    };
    if (node && inode->form == FS_BYTES && !node->kind->bytes.version)
        inode->held = fs_node_copy(node);
    LIST_INSERT_HEAD(&table->all, inode, among_all);
    return inode;
}

static void destroy(struct fs_inodes *table, struct fs_inode *inode)
{
    if (inode->is_named && inode->parent)
        tdelete(inode, &table->by_name, compare);
    LIST_REMOVE(inode, among_all);
    if (inode->scratch)
        table->free_scratch(inode->scratch);
    if (inode->transfer)
        table->free_transfer(inode->transfer);
    fs_node_release(&inode->held);
    free(inode->name);
    free(inode);
}

int fs_inodes_open(struct fs_inodes *table, struct fs_tree *tree, struct gguf_error *err)
{
    struct fs_node root = fs_node_root(tree);
    table->root = allocate(table, NULL, &root);
    fs_node_release(&root);
    if (!table->root)
        return gguf_fail_memory(err);
    table->root->is_named = true;
    return 0;
}

/* tdestroy has taken it out of the tree. */
static void mark_unnamed(void *inode)
{
    ((struct fs_inode *)inode)->is_named = false;
}

void fs_inodes_close(struct fs_inodes *table)
{
    tdestroy(table->by_name, mark_unnamed);
    for (struct fs_inode *inode = LIST_FIRST(&table->all), *next; inode; inode = next) {
        next = LIST_NEXT(inode, among_all);
        destroy(table, inode);
    }
}

struct fs_inode *fs_inode_find(struct fs_inodes *table, struct fs_inode *dir, const char *name)
{
    struct fs_inode wanted = {.parent = dir, .name = (char *)name};
    struct fs_inode **found = tfind(&wanted, &table->by_name, compare);
    return found ? *found : NULL;
}

void fs_inode_unref(struct fs_inodes *table, struct fs_inode *inode, uint64_t n_refs)
{
    while (inode && inode != table->root && (inode->n_refs -= n_refs) == 0) {
        struct fs_inode *parent = inode->parent;
        destroy(table, inode);
        inode = parent;
        n_refs = 1;
    }
}

void fs_inode_set_extra(struct fs_inodes *table, struct fs_inode *inode, bool is_extra)
{
    if (inode->is_extra == is_extra)
        return;
    inode->is_extra = is_extra;
    if (is_extra) {
        LIST_INSERT_HEAD(&table->extras, inode, among_extras);
        table->n_extras++;
        inode->n_refs++;
    } else {
        LIST_REMOVE(inode, among_extras);
        table->n_extras--;
        fs_inode_unref(table, inode, 1);
    }
}

void fs_inode_unname(struct fs_inodes *table, struct fs_inode *inode)
{
    if (!inode || !inode->is_named)
        return;
    tdelete(inode, &table->by_name, compare);
    inode->is_named = false;
    fs_inode_set_extra(table, inode, false);
}

/* Without memory it ends up with no name, and the next lookup makes another inode. */
void fs_inode_move(struct fs_inodes *table, struct fs_inode *inode, struct fs_inode *dir,
                   const char *name)
{
    char *copy = strdup(name);
    if (!copy) {
        fs_inode_unname(table, inode);
        return;
    }
    if (inode->is_named)
        tdelete(inode, &table->by_name, compare);
    dir->n_refs++;
    fs_inode_unname(table, fs_inode_find(table, dir, name));
    fs_inode_unref(table, inode->parent, 1);
    free(inode->name);
    inode->parent = dir;
    inode->name = copy;
    inode->is_named = tsearch(inode, &table->by_name, compare) != NULL;
}

struct fs_inode *fs_inode_new(struct fs_inodes *table, struct fs_inode *dir, const char *name,
                              const struct fs_node *node)
{
    struct fs_inode *inode = allocate(table, dir, node);
    if (!inode)
        return NULL;
    fs_inode_move(table, inode, dir, name);
    if (inode->is_named)
        return inode;
    fs_inode_unref(table, inode, 1);
    return NULL;
}

struct fs_inode *fs_inode_new_private(struct fs_inodes *table, struct fs_inode *dir,
                                      const char *name, const struct fs_node *node)
{
    char *copy = strdup(name);
    struct fs_inode *inode = copy ? allocate(table, dir, node) : NULL;
    if (!inode) {
        free(copy);
        return NULL;
    }
    inode->held = fs_node_copy(node);
    inode->is_private = true;
    inode->name = copy;
    inode->parent = dir;
    dir->n_refs++;
    return inode;
}

void fs_inode_put_path(const struct fs_inode *inode, struct gguf_buf *path)
{
    if (!inode->parent)
        return;
    fs_inode_put_path(inode->parent, path);
    gguf_buf_printf(path, "%s%s", path->n_bytes ? "/" : "", inode->name);
}

void fs_inodes_prune(struct fs_inodes *table)
{
    for (struct fs_inode *inode = LIST_FIRST(&table->extras), *next; inode; inode = next) {
        next = LIST_NEXT(inode, among_extras);
        const struct fs_inode *dir = inode->parent;
        while (dir && dir->is_named)
            dir = dir->parent;
        if (dir)
            fs_inode_unname(table, inode);
    }
}
