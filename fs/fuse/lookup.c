/* A directory shows the tree's names, less those that a save in progress hides, and with the extras
 * that only the table of inodes has. LOOKUP applies that rule to one name and listing.c to all.
 *
 * The kernel may keep the entries of fixed directories, and for a moment those that listing.c lends
 * it. Every other step of a path comes here. Names come and go through ctl and metadata.json
 * without its knowledge, and model.gguf is a new inode after each commit. Above all, opening a FIFO
 * sends no OPEN, so its lookup is our chance to end the last writer's message before the next
 * writer adds to it. */
#include "fs/fuse/lookup.h"

#include <limits.h>

#include "fs/fuse/fifos.h"
#include "fs/fuse/resolve.h"
#include "fs/fuse/saving/scratch.h"
#include "fs/fuse/saving/transfer.h"
#include "fs/fuse/status.h"

int fs_inode_get(struct fs_mount *mount, struct fs_inode *dir, const char *name,
                 const struct fs_node *node, struct fs_inode **out)
{
    int rc = 0;
    pthread_mutex_lock(&mount->lock);
    struct fs_inode *inode = fs_inode_find(&mount->inodes, dir, name);
    if (!node->kind ? !inode || !inode->is_extra : fs_slot_is_hidden(mount, dir, name))
        rc = -ENOENT;
    else if (!node->kind || (inode && !inode->scratch && inode->version == fs_node_version(node)))
        inode->n_refs++;
    else if (!(inode = fs_inode_new(&mount->inodes, dir, name, node)))
        rc = -ENOMEM;
    if (rc == 0 && inode->scratch)
        inode->scratch->is_set_aside = false;
    pthread_mutex_unlock(&mount->lock);
    *out = inode;
    return rc;
}

static bool is_extra(struct fs_mount *mount, struct fs_inode *dir, const char *name)
{
    pthread_mutex_lock(&mount->lock);
    const struct fs_inode *inode = fs_inode_find(&mount->inodes, dir, name);
    bool result = inode && inode->is_extra;
    pthread_mutex_unlock(&mount->lock);
    return result;
}

static int find(fuse_req_t req, struct fs_inode *dir, const char *name, struct fs_node *node,
                struct fs_inode **out, struct gguf_error *err)
{
    struct fs_mount *mount = fs_mount_of(req);
    int rc = fs_inode_resolve(mount, dir, name, node, err);
    if (rc == 0 && node->kind->form == FS_BYTES && node->kind->bytes.upload) {
        pthread_mutex_lock(&mount->lock);
        bool is_private = fs_transfer_is_awaited(mount, fuse_req_ctx(req)->pid);
        *out = is_private ? fs_inode_new_private(&mount->inodes, dir, name, node) : NULL;
        pthread_mutex_unlock(&mount->lock);
        if (is_private)
            return *out ? 0 : -ENOMEM;
    }
    return rc == 0 || rc == -ENOENT ? fs_inode_get(mount, dir, name, node, out) : rc;
}

static void reply_entry(fuse_req_t req, struct fs_inode *inode,
                        const struct fuse_entry_param *entry)
{
    struct fs_mount *mount = fs_mount_of(req);
    if (fuse_reply_entry(req, entry) != 0)
        fs_mount_unref_inode(mount, inode, 1);
}

void fs_op_lookup(fuse_req_t req, fuse_ino_t dir_id, const char *name)
{
    struct fs_mount *mount = fs_mount_of(req);
    struct fs_inode *dir = fs_inode_of(req, dir_id);
    struct fs_inode *inode = dir == mount->inodes.root ? fs_fifos_find_alias(mount, name) : NULL;
    if (inode) {
        struct fuse_entry_param entry = fs_inode_stat(mount, inode, NULL);
        reply_entry(req, inode, &entry);
        return;
    }
    struct gguf_error err = {""};
    struct fs_node node = {0};
    bool was_extra = is_extra(mount, dir, name);
    int rc = strlen(name) > NAME_MAX ? -ENAMETOOLONG : find(req, dir, name, &node, &inode, &err);
    /* A new key may have had its first save between the look at the tree and at the extras. */
    if (rc == -ENOENT && !node.kind && was_extra)
        rc = find(req, dir, name, &node, &inode, &err);
    if (rc == 0 && inode->form == FS_FIFO && (rc = fs_fifos_attach(mount, inode, &node, &err)) < 0)
        fs_mount_unref_inode(mount, inode, 1);
    if (rc == 0) {
        struct fuse_entry_param entry = fs_inode_stat(mount, inode, node.kind ? &node : NULL);
        reply_entry(req, inode, &entry);
    } else {
        fs_reply_outcome(req, dir, name, rc, &err);
    }
    fs_node_release(&node);
}

void fs_op_forget(fuse_req_t req, fuse_ino_t id, uint64_t n_lookups)
{
    fs_mount_unref_inode(fs_mount_of(req), fs_inode_of(req, id), n_lookups);
    fuse_reply_none(req);
}

/* A FIFO that is a symlink: whoever follows it is about to write. */
void fs_op_readlink(fuse_req_t req, fuse_ino_t id)
{
    char path[PATH_MAX];
    fs_fifos_drain(fs_mount_of(req));
    fs_fifos_link_path(fs_mount_of(req), fs_inode_of(req, id), path);
    fuse_reply_readlink(req, path);
}
