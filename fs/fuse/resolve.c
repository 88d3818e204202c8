/* Resolving a path. Every request that looks at the tree comes through here, so this is where the
 * FIFOs are drained. */
#include "fs/fuse/resolve.h"

#include "fs/fuse/fifos.h"

int fs_inode_resolve(struct fs_mount *mount, const struct fs_inode *inode, const char *name,
                     struct fs_node *node, struct gguf_error *err)
{
    fs_fifos_drain(mount);
    struct gguf_buf path = {0};
    int rc = fs_inode_get_path(mount, inode, name, &path) ? gguf_buf_check(&path, err) : -ENOENT;
    *node = fs_node_root(mount->tree);
    for (char *rest = path.bytes; rc == 0 && rest;)
        rc = fs_node_descend(node, strsep(&rest, "/"), err);
    if (rc < 0)
        fs_node_release(node);
    gguf_buf_free(&path);
    return rc;
}
