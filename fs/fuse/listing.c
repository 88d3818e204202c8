/* A listing is made whole at its start, so that removing entries meanwhile skips none. The handle
 * keeps it as records, each a byte of d_type and a name with its NUL, and offsets count their
 * bytes.
 *
 * A request for each entry would make `ls -l` of a large directory take many seconds. So there
 * READDIRPLUS LENDS the kernel the entries with their attributes, for the moment that ls needs to
 * use them. An edit waits until the loans have run out, so none is ever stale, and none has to be
 * called back, which can deadlock. */
#include "fs/fuse/listing.h"

#include <dirent.h>

#include "fs/fuse/handles.h"
#include "fs/fuse/lookup.h"
#include "fs/fuse/resolve.h"
#include "fs/fuse/saving/slot.h"
#include "fs/fuse/status.h"

/* Fewer are looked up in less time than a loan would cost the next edit. */
#define MIN_LENT_ITEMS 2000

static void add_record(struct gguf_buf *records, const char *name, mode_t type)
{
    gguf_buf_putc(records, IFTODT(type));
    gguf_buf_append(records, name, strlen(name) + 1);
}

static void add_records(struct fs_mount *mount, struct fs_inode *dir,
                        const struct fs_listing *listing, struct gguf_buf *records)
{
    add_record(records, ".", S_IFDIR);
    add_record(records, "..", S_IFDIR);
    pthread_mutex_lock(&mount->lock);
    const char *name = listing->names.bytes;
    for (size_t i = 0; i < listing->forms.n_bytes; i++, name += strlen(name) + 1) {
        const struct fs_inode *inode = fs_inode_find(&mount->inodes, dir, name);
        if (!(inode && inode->is_extra) && !fs_slot_is_hidden(mount, dir, name))
            add_record(records, name, fs_form_type(listing->forms.bytes[i]));
    }
    for (const struct fs_inode *extra = LIST_FIRST(&mount->inodes.extras); extra;
         extra = LIST_NEXT(extra, among_extras))
        if (extra->parent == dir)
            add_record(records, extra->name, S_IFREG);
    pthread_mutex_unlock(&mount->lock);
}

static int list(struct fs_mount *mount, struct fs_inode *dir, struct gguf_buf *records,
                struct gguf_error *err)
{
    struct fs_node node;
    struct fs_listing listing = {0};
    gguf_buf_free(records);
    int rc = fs_inode_resolve(mount, dir, NULL, &node, err);
    if (rc == 0)
        rc = fs_node_list(&node, &listing, err);
    if (rc == 0)
        add_records(mount, dir, &listing, records);
    fs_listing_free(&listing);
    fs_node_release(&node);
    return rc < 0 ? rc : gguf_buf_check(records, err);
}

/* One reply in the making. */
struct batch {
    fuse_req_t req;
    struct fs_inode *dir;
    bool is_plus;
    struct fs_node lender; /* the directory's node, or {0} if nothing is lent */
    struct gguf_buf lent;  /* of struct fs_inode *, each with the kernel's reference, or NULL */
    struct gguf_buf reply;
};

/* Only items are lent, since nothing but an edit changes them. */
static void begin_loans(struct batch *batch)
{
    struct fs_mount *mount = fs_mount_of(batch->req);
    struct fs_node *node = &batch->lender;
    if (!fs_saving_begin_loans(mount))
        return;
    if (fs_inode_resolve(mount, batch->dir, NULL, node, NULL) == 0 &&
        node->kind->directory.n_items && node->kind->directory.n_items(node) >= MIN_LENT_ITEMS)
        return;
    fs_node_release(node);
    fs_saving_end_loans(mount, false);
}

/* Leaves `entry` as it is if the name is not lent. */
static void lend(struct batch *batch, const char *name, struct fuse_entry_param *entry)
{
    struct fs_mount *mount = fs_mount_of(batch->req);
    struct fs_node node = fs_node_copy(&batch->lender);
    struct fs_inode *inode, **noted;
    if (fs_node_descend(&node, name, NULL) == 0 &&
        (noted = gguf_buf_grow(&batch->lent, sizeof(struct fs_inode *))) &&
        fs_inode_get(mount, batch->dir, name, &node, &inode) == 0) {
        *entry = fs_inode_stat(mount, inode, &node);
        entry->entry_timeout = (double)FS_LOAN_NS / GGUF_NANOSECONDS;
        entry->attr_timeout = GGUF_MAX(entry->attr_timeout, entry->entry_timeout);
        *noted = inode;
    }
    fs_node_release(&node);
}

static void add_entries(struct batch *batch, struct gguf_str records, size_t offset,
                        size_t max_bytes)
{
    fuse_req_t req = batch->req;
    while (offset + 1 < records.n_bytes) {
        const char *name = records.bytes + offset + 1;
        /* Numbers are given at lookup; this one means "unknown". */
        struct fuse_entry_param entry = {
            .attr = {.st_ino = UINT32_MAX, .st_mode = DTTOIF(records.bytes[offset] & 15)}};
        offset += strlen(name) + 2;
        size_t n_bytes = batch->is_plus ? fuse_add_direntry_plus(req, NULL, 0, name, NULL, 0)
                                        : fuse_add_direntry(req, NULL, 0, name, NULL, 0);
        char *room = n_bytes <= max_bytes - batch->reply.n_bytes
                         ? gguf_buf_grow(&batch->reply, n_bytes)
                         : NULL;
        if (!room)
            return;
        if (batch->lender.kind)
            lend(batch, name, &entry);
        if (batch->is_plus)
            fuse_add_direntry_plus(req, room, n_bytes, name, &entry, (off_t)offset);
        else
            fuse_add_direntry(req, room, n_bytes, name, &entry.attr, (off_t)offset);
    }
}

static void send_batch(struct batch *batch, struct gguf_str records, size_t offset,
                       size_t max_bytes)
{
    struct fs_mount *mount = fs_mount_of(batch->req);
    if (batch->is_plus)
        begin_loans(batch);
    add_entries(batch, records, offset, max_bytes);
    /* No entries at all would mean the end. */
    int rc = batch->reply.failed && batch->reply.n_bytes == 0
                 ? fuse_reply_err(batch->req, ENOMEM)
                 : fuse_reply_buf(batch->req, batch->reply.bytes, batch->reply.n_bytes);
    struct fs_inode **lent = (struct fs_inode **)batch->lent.bytes;
    size_t n_lent = batch->lent.n_bytes / sizeof(struct fs_inode *);
    for (size_t i = 0; rc != 0 && i < n_lent; i++)
        fs_mount_unref_inode(mount, lent[i], 1);
    if (batch->lender.kind)
        fs_saving_end_loans(mount, n_lent > 0);
    fs_node_release(&batch->lender);
    gguf_buf_free(&batch->lent);
    gguf_buf_free(&batch->reply);
}

static void read_directory(fuse_req_t req, fuse_ino_t id, size_t max_bytes, off_t offset,
                           const struct fuse_file_info *file, bool is_plus)
{
    struct batch batch = {.req = req, .dir = fs_inode_of(req, id), .is_plus = is_plus};
    struct fs_mount *mount = fs_mount_of(req);
    struct fs_handle *handle = fs_handle_of(file);
    struct gguf_buf *records = &handle->entries;
    handle->n_refs++;
    struct gguf_error err = {""};
    int rc = offset == 0 || records->n_bytes == 0 ? list(mount, batch.dir, records, &err) : 0;
    if (rc < 0)
        fs_reply_outcome(req, batch.dir, NULL, rc, &err);
    else
        send_batch(&batch, gguf_buf_str(records), offset, max_bytes);
    fs_handle_unref(mount, handle);
}

void fs_op_readdir(fuse_req_t req, fuse_ino_t id, size_t max_bytes, off_t offset,
                   struct fuse_file_info *file)
{
    read_directory(req, id, max_bytes, offset, file, false);
}

void fs_op_readdirplus(fuse_req_t req, fuse_ino_t id, size_t max_bytes, off_t offset,
                       struct fuse_file_info *file)
{
    read_directory(req, id, max_bytes, offset, file, true);
}
