/* Extended attributes. */
#include <sys/xattr.h>

#include "fs/fuse/inodes.h"
#include "fs/fuse/ops.h"
#include "gguf/store/store.h"

/* A file that the tree does not have has none. The caller releases the node. */
static const struct fs_attribute *attributes_of(fuse_req_t req, fuse_ino_t id, struct fs_node *node)
{
    static const struct fs_attribute none = {0};
    int rc = fs_inode_resolve(fs_mount_of(req), fs_inode_of(req, id), NULL, node, NULL);
    return rc == 0 && node->kind->attributes ? node->kind->attributes : &none;
}

static const struct fs_attribute *find(fuse_req_t req, fuse_ino_t id, const char *name,
                                       struct fs_node *node)
{
    const struct fs_attribute *attribute = attributes_of(req, id, node);
    while (attribute->name && strcmp(attribute->name, name) != 0)
        attribute++;
    return attribute->name ? attribute : NULL;
}

static void reply_and_free(fuse_req_t req, struct gguf_buf *value, size_t max_bytes)
{
    if (value->failed)
        fuse_reply_err(req, ENOMEM);
    else if (max_bytes == 0)
        fuse_reply_xattr(req, value->n_bytes);
    else if (max_bytes < value->n_bytes)
        fuse_reply_err(req, ERANGE);
    else
        fuse_reply_buf(req, value->bytes, value->n_bytes);
    gguf_buf_free(value);
}

void fs_op_listxattr(fuse_req_t req, fuse_ino_t id, size_t max_bytes)
{
    struct fs_node node;
    struct gguf_buf names = {0};
    for (const struct fs_attribute *row = attributes_of(req, id, &node); row->name; row++)
        gguf_buf_append(&names, row->name, strlen(row->name) + 1);
    fs_node_release(&node);
    reply_and_free(req, &names, max_bytes);
}

void fs_op_getxattr(fuse_req_t req, fuse_ino_t id, const char *name, size_t max_bytes)
{
    struct fs_node node;
    const struct fs_attribute *attribute = find(req, id, name, &node);
    if (attribute) {
        struct gguf_buf value = {0};
        attribute->get(&node, &value);
        reply_and_free(req, &value, max_bytes);
    } else {
        fuse_reply_err(req, ENODATA);
    }
    fs_node_release(&node);
}

static int set(const struct fs_node *node, const struct fs_attribute *attribute,
               struct gguf_str value, int flags, struct gguf_error *err)
{
    /* No message: tools that copy attributes and ACLs try this on every save, and carry on. */
    if (!attribute)
        return -ENOTSUP;
    if (flags & XATTR_CREATE)
        return -EEXIST;
    if (!attribute->set)
        return gguf_fail(err, -EPERM, "%s can only be read", attribute->name);
    int rc = node->kind->edits_model ? gguf_store_check_writable(node->tree->store, err) : 0;
    return rc < 0 ? rc : attribute->set(node, value, err);
}

void fs_op_setxattr(fuse_req_t req, fuse_ino_t id, const char *name, const char *value,
                    size_t n_bytes, int flags)
{
    struct fs_mount *mount = fs_mount_of(req);
    struct fs_inode *inode = fs_inode_of(req, id);
    struct gguf_error err = {""};
    struct fs_node node;
    bool is_locked = fs_edit_begin(mount, inode);
    const struct fs_attribute *attribute = find(req, id, name, &node);
    int rc = set(&node, attribute, (struct gguf_str){value, n_bytes}, flags, &err);
    fs_edit_end(mount, is_locked);
    fs_node_release(&node);
    fs_reply_outcome(req, inode, NULL, rc, &err);
}

void fs_op_removexattr(fuse_req_t req, fuse_ino_t id, const char *name)
{
    struct fs_node node;
    fuse_reply_err(req, find(req, id, name, &node) ? EPERM : ENODATA);
    fs_node_release(&node);
}
