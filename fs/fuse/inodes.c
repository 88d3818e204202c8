/* Inodes. The kernel's id of one is its address. */
#include "fs/fuse/inodes.h"

#include <search.h>
#include <stdlib.h>

#include "fs/fuse/fifos.h"
#include "fs/fuse/saving/saving.h"

static int compare(const void *left, const void *right)
{
    const struct fs_inode *a = left, *b = right;
    if (a->parent != b->parent)
        return a->parent->number < b->parent->number ? -1 : 1;
    return strcmp(a->name, b->name);
}

struct fs_inode *fs_inode_of(fuse_req_t req, fuse_ino_t id)
{
    return id == FUSE_ROOT_ID ? fs_mount_of(req)->root : (struct fs_inode *)(uintptr_t)id;
}

uint64_t fs_node_version(const struct fs_node *node)
{
    if (node->kind->form != FS_BYTES)
        return 0;
    return node->kind->bytes.version ? node->kind->bytes.version(node) : node->snapshot->generation;
}

static bool leads_to_edits(const struct fs_kind *kind)
{
    if (kind->form != FS_DIRECTORY)
        return kind->edits_model;
    for (const struct fs_row *row = kind->directory.rows; row && row->name; row++)
        if (row->kind->edits_model)
            return true;
    return kind->directory.item_kind && kind->directory.item_kind->edits_model;
}

static struct fs_inode *allocate(struct fs_mount *mount, const struct fs_node *node)
{
    struct fs_inode *inode = malloc(sizeof *inode);
    if (!inode)
        return NULL;
    *inode = (struct fs_inode){
        .number = ++mount->n_numbers,
        .form = node ? node->kind->form : FS_TEXT,
        .version = node ? fs_node_version(node) : 0,
        .n_refs = 1,
        .takes_writes = !node || fs_kind_takes_writes(node->kind),
        .edits_model = node && leads_to_edits(node->kind),
    };
    if (node && inode->form == FS_BYTES && !node->kind->bytes.version)
        inode->held = fs_node_copy(node);
    LIST_INSERT_HEAD(&mount->inodes, inode, among_all);
    return inode;
}

static void destroy(struct fs_mount *mount, struct fs_inode *inode)
{
    if (inode->is_named && inode->parent)
        tdelete(inode, &mount->named, compare);
    LIST_REMOVE(inode, among_all);
    fs_scratch_free(inode->scratch);
    fs_node_release(&inode->held);
    free(inode->name);
    free(inode);
}

int fs_inodes_open(struct fs_mount *mount, struct gguf_error *err)
{
    struct fs_node root = fs_node_root(mount->tree);
    mount->root = allocate(mount, &root);
    fs_node_release(&root);
    if (!mount->root)
        return gguf_fail_memory(err);
    mount->root->is_named = true;
    return 0;
}

static void keep(void *inode)
{
    ((struct fs_inode *)inode)->is_named = false;
}

void fs_inodes_close(struct fs_mount *mount)
{
    tdestroy(mount->named, keep);
    for (struct fs_inode *inode = LIST_FIRST(&mount->inodes), *next; inode; inode = next) {
        next = LIST_NEXT(inode, among_all);
        destroy(mount, inode);
    }
}

struct fs_inode *fs_inode_find(struct fs_mount *mount, struct fs_inode *dir, const char *name)
{
    struct fs_inode wanted = {.parent = dir, .name = (char *)name};
    struct fs_inode **found = tfind(&wanted, &mount->named, compare);
    return found ? *found : NULL;
}

void fs_inode_unref_locked(struct fs_mount *mount, struct fs_inode *inode, uint64_t n_refs)
{
    while (inode && inode != mount->root && (inode->n_refs -= n_refs) == 0) {
        struct fs_inode *parent = inode->parent;
        destroy(mount, inode);
        inode = parent;
        n_refs = 1;
    }
}

void fs_inode_unref(struct fs_mount *mount, struct fs_inode *inode, uint64_t n_refs)
{
    pthread_mutex_lock(&mount->lock);
    fs_inode_unref_locked(mount, inode, n_refs);
    pthread_mutex_unlock(&mount->lock);
}

void fs_inode_set_extra(struct fs_mount *mount, struct fs_inode *inode, bool is_extra)
{
    if (inode->is_extra == is_extra)
        return;
    inode->is_extra = is_extra;
    if (is_extra) {
        LIST_INSERT_HEAD(&mount->extras, inode, among_extras);
        mount->n_extras++;
        inode->n_refs++;
    } else {
        LIST_REMOVE(inode, among_extras);
        mount->n_extras--;
        fs_inode_unref_locked(mount, inode, 1);
    }
}

void fs_inode_unname(struct fs_mount *mount, struct fs_inode *inode)
{
    if (!inode || !inode->is_named)
        return;
    tdelete(inode, &mount->named, compare);
    inode->is_named = false;
    fs_inode_set_extra(mount, inode, false);
}

/* Without memory it ends up with no name, and the next lookup makes another inode. */
void fs_inode_move(struct fs_mount *mount, struct fs_inode *inode, struct fs_inode *dir,
                   const char *name)
{
    char *copy = strdup(name);
    if (!copy) {
        fs_inode_unname(mount, inode);
        return;
    }
    if (inode->is_named)
        tdelete(inode, &mount->named, compare);
    dir->n_refs++;
    fs_inode_unname(mount, fs_inode_find(mount, dir, name));
    fs_inode_unref_locked(mount, inode->parent, 1);
    free(inode->name);
    inode->parent = dir;
    inode->name = copy;
    inode->is_named = tsearch(inode, &mount->named, compare) != NULL;
}

struct fs_inode *fs_inode_new(struct fs_mount *mount, struct fs_inode *dir, const char *name,
                              const struct fs_node *node)
{
    struct fs_inode *inode = allocate(mount, node);
    if (!inode)
        return NULL;
    inode->edits_model |= !node && dir->edits_model;
    fs_inode_move(mount, inode, dir, name);
    if (inode->is_named)
        return inode;
    fs_inode_unref_locked(mount, inode, 1);
    return NULL;
}

void fs_inode_touch(struct fs_inode *inode)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    inode->time = now.tv_sec * GGUF_NANOSECONDS + now.tv_nsec;
    inode->is_touched = true;
}

void fs_inode_put_path(const struct fs_inode *inode, struct gguf_buf *path)
{
    if (!inode->parent)
        return;
    fs_inode_put_path(inode->parent, path);
    gguf_buf_printf(path, "%s%s", path->n_bytes ? "/" : "", inode->name);
}

/* Returns false if the path leads through a directory that was removed. */
static bool get_path(struct fs_mount *mount, const struct fs_inode *inode, const char *name,
                     struct gguf_buf *path)
{
    bool is_there = true;
    pthread_mutex_lock(&mount->lock);
    fs_inode_put_path(inode, path);
    for (; inode; inode = inode->parent)
        is_there &= inode->is_named || inode->form != FS_DIRECTORY;
    pthread_mutex_unlock(&mount->lock);
    if (name)
        gguf_buf_printf(path, "%s%s", path->n_bytes ? "/" : "", name);
    return is_there;
}

int fs_inode_resolve(struct fs_mount *mount, const struct fs_inode *inode, const char *name,
                     struct fs_node *node, struct gguf_error *err)
{
    fs_fifos_drain(mount);
    struct gguf_buf path = {0};
    int rc = get_path(mount, inode, name, &path) ? gguf_buf_check(&path, err) : -ENOENT;
    *node = fs_node_root(mount->tree);
    for (char *rest = path.bytes; rc == 0 && rest;)
        rc = fs_node_descend(node, strsep(&rest, "/"), err);
    if (rc < 0)
        fs_node_release(node);
    gguf_buf_free(&path);
    return rc;
}

void fs_inode_report(struct fs_mount *mount, const struct fs_inode *inode, const char *name,
                     const struct gguf_error *err)
{
    if (!err->message[0])
        return;
    struct gguf_buf path = {0};
    get_path(mount, inode, name, &path);
    fs_tree_report(mount->tree, "%s: %s", gguf_buf_str(&path).bytes, err->message);
    gguf_buf_free(&path);
}

void fs_reply_outcome(fuse_req_t req, const struct fs_inode *inode, const char *name, int rc,
                      const struct gguf_error *err)
{
    if (rc < 0)
        fs_inode_report(fs_mount_of(req), inode, name, err);
    /* The kernel would take ENOSYS to mean that it need never ask again. */
    fuse_reply_err(req, rc == -ENOSYS ? EIO : -rc);
}
