/* Extended attributes. */
#include "fs/fuse/xattrs.h"

#include <sys/xattr.h>

#include "fs/fuse/resolve.h"
#include "fs/fuse/saving/saving.h"
#include "fs/fuse/saving/transfer.h"
#include "gguf/text/lines.h"

/* It is {0} for a file that the tree does not have. The caller releases it. */
static struct fs_node node_of(fuse_req_t req, fuse_ino_t id)
{
    struct fs_node node;
    fs_inode_resolve(fs_mount_of(req), fs_inode_of(req, id), NULL, &node, NULL);
    return node;
}

static struct gguf_quoted waiting_type(fuse_req_t req, fuse_ino_t id)
{
    return fs_saving_waiting_type(fs_mount_of(req), fs_inode_of(req, id));
}

static void reply(fuse_req_t req, const struct gguf_buf *value, size_t max_bytes)
{
    if (value->failed)
        fuse_reply_err(req, ENOMEM);
    else if (max_bytes == 0)
        fuse_reply_xattr(req, value->n_bytes);
    else if (max_bytes < value->n_bytes)
        fuse_reply_err(req, ERANGE);
    else
        fuse_reply_buf(req, value->bytes, value->n_bytes);
}

void fs_op_listxattr(fuse_req_t req, fuse_ino_t id, size_t max_bytes)
{
    struct fs_node node = node_of(req, id);
    struct gguf_buf names = {0};
    for (const struct fs_attribute *row = node.kind ? node.kind->attributes : NULL;
         row && row->name; row++)
        gguf_buf_append(&names, row->name, strlen(row->name) + 1);
    if (!node.kind && waiting_type(req, id).text[0])
        gguf_buf_append(&names, FS_TYPE_ATTRIBUTE, sizeof FS_TYPE_ATTRIBUTE);
    fs_node_release(&node);
    reply(req, &names, max_bytes);
    gguf_buf_free(&names);
}

void fs_op_getxattr(fuse_req_t req, fuse_ino_t id, const char *name, size_t max_bytes)
{
    /* Told ENODATA, ls would ask again for the ACL and the security label of every file. */
    if (!gguf_str_starts(gguf_str_of(name), "user.")) {
        fuse_reply_err(req, ENOTSUP);
        return;
    }
    struct fs_node node = node_of(req, id);
    const struct fs_attribute *attribute = fs_node_attribute(&node, name);
    struct gguf_buf value = {0};
    if (strcmp(name, FS_TYPE_ATTRIBUTE) == 0)
        gguf_buf_puts(&value, waiting_type(req, id).text);
    if (attribute && value.n_bytes == 0)
        attribute->get(&node, &value);
    if (attribute || value.n_bytes > 0)
        reply(req, &value, max_bytes);
    else
        fuse_reply_err(req, ENODATA);
    gguf_buf_free(&value);
    fs_node_release(&node);
}

void fs_op_setxattr(fuse_req_t req, fuse_ino_t id, const char *name, const char *value,
                    size_t n_bytes, int flags)
{
    struct fs_inode *inode = fs_inode_of(req, id);
    struct gguf_error err = {""};
    struct fs_node node = node_of(req, id);
    const struct fs_attribute *attribute = fs_node_attribute(&node, name);
    fs_node_release(&node);
    struct gguf_str text = gguf_skip_mark((struct gguf_str){value, n_bytes});
    /* No message: tools that copy attributes and ACLs try this on every save, and carry on. */
    int rc = -ENOTSUP;
    if (attribute && (flags & XATTR_CREATE))
        rc = -EEXIST;
    else if (inode->form == FS_BYTES)
        rc = fs_transfer_set_attribute(fs_mount_of(req), inode, name, text, &err);
    else if (inode->form == FS_TEXT && strcmp(name, FS_TYPE_ATTRIBUTE) == 0)
        rc = fs_saving_set_type(fs_mount_of(req), inode, text, &err);
    fs_reply_outcome(req, inode, NULL, rc, &err);
}

void fs_op_removexattr(fuse_req_t req, fuse_ino_t id, const char *name)
{
    struct fs_node node = node_of(req, id);
    fuse_reply_err(req, fs_node_attribute(&node, name) ? EPERM : ENODATA);
    fs_node_release(&node);
}
