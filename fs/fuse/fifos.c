/* The kernel serves a FIFO by itself: FUSE hears of its lookup, and of no open, read or write. So
 * the daemon must open it as any reader would, which ATTACHES it; outside.c does that at the first
 * lookup. Where it cannot, the name is a symlink to a FIFO in a private directory.
 *
 * A pipe has no bounds between messages, except that a read gives 0 once its last writer has
 * closed. That lasts only until the next writer opens it. So every request that resolves a path
 * first DRAINS the pipes: it reads what they have, and delivers each message that has ended. Two
 * echos in a row then stay two messages, and `echo > prompt; cat response` never gets the answer
 * before. The session's watcher drains too, for a message that no request follows. */
#include "fs/fuse/fifos.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "fs/fuse/outside.h"
#include "gguf/store/store.h"

struct fifo {
    LIST_ENTRY(fifo) among_all;
    /* With a reference: a forgotten inode would come back as another pipe. */
    struct fs_inode *inode;
    struct fs_node node; /* with no snapshot */
    int fd;
    bool is_skipping;  /* the rest of a message that was too long */
    uint64_t ended_in; /* the drain that saw the latest message end */
    struct gguf_buf message;
};

struct fs_fifos {
    int epoll_fd;
    /* Opened at the start: by the unmount no descriptor may be left. Without it, as without /proc,
     * nothing would tell us to let go of a true FIFO. */
    FILE *mount_table;
    pthread_mutex_t attach_lock;        /* one at a time; taken before the others */
    struct fs_inode *aliased;           /* under the mount's lock */
    char link_dir[PATH_MAX - NAME_MAX]; /* made when it is first needed */

    pthread_mutex_t lock; /* guards the rest; taken before the mount's */
    LIST_HEAD(, fifo) all;
    uint64_t n_drains;
    dev_t device; /* of the mount, once a true FIFO is held */
};

int fs_fifos_open(struct fs_mount *mount, struct gguf_error *err)
{
    struct fs_fifos *fifos = mount->fifos = malloc(sizeof *fifos);
    if (!fifos)
        return gguf_fail_memory(err);
    *fifos = (struct fs_fifos){.epoll_fd = epoll_create1(EPOLL_CLOEXEC),
                               .attach_lock = PTHREAD_MUTEX_INITIALIZER,
                               .lock = PTHREAD_MUTEX_INITIALIZER};
    if (fifos->epoll_fd < 0)
        return gguf_fail_errno(err, "cannot make an epoll descriptor");
    fifos->mount_table = fopen(FS_MOUNT_TABLE, "re");
    return 0;
}

int fs_fifos_table_descriptor(const struct fs_mount *mount)
{
    return mount->fifos->mount_table ? fileno(mount->fifos->mount_table) : -1;
}

int fs_fifos_descriptor(const struct fs_mount *mount)
{
    return mount->fifos->epoll_fd;
}

/* By edge, since a pipe whose writer has left would be ready for ever. */
static int watch(struct fs_fifos *fifos, struct fifo *fifo, int operation)
{
    struct epoll_event event = {.events = EPOLLIN | EPOLLET, .data.ptr = fifo};
    return epoll_ctl(fifos->epoll_fd, operation, fifo->fd, &event);
}

/* ---- Attaching ---- */

static struct gguf_quoted alias_of(const struct fs_inode *inode)
{
    struct gguf_quoted alias;
    snprintf(alias.text, sizeof alias.text, ".ggufs-fifo-%" PRIu64, inode->number);
    return alias;
}

struct fs_inode *fs_fifos_find_alias(struct fs_mount *mount, const char *name)
{
    pthread_mutex_lock(&mount->lock);
    struct fs_inode *inode = mount->fifos->aliased;
    if (inode && strcmp(name, alias_of(inode).text) == 0)
        inode->n_refs++;
    else
        inode = NULL;
    pthread_mutex_unlock(&mount->lock);
    return inode;
}

static void set_alias(struct fs_mount *mount, struct fs_inode *inode)
{
    pthread_mutex_lock(&mount->lock);
    mount->fifos->aliased = inode;
    pthread_mutex_unlock(&mount->lock);
}

/* The lookup of the FIFO's own name is waiting for this, and a second one would wait behind it. */
static int open_true(struct fs_mount *mount, struct fs_inode *inode, dev_t *device)
{
    struct gguf_buf path = {0};
    gguf_buf_printf(&path, "%s/%s", mount->mountpoint, alias_of(inode).text);
    set_alias(mount, inode);
    int fd = path.failed ? -ENOMEM : fs_outside_open(mount->fuse, path.bytes, device);
    set_alias(mount, NULL);
    gguf_buf_free(&path);
    return fd;
}

void fs_fifos_link_path(struct fs_mount *mount, const struct fs_inode *inode, char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s/%" PRIu64, mount->fifos->link_dir, inode->number);
}

static int open_linked(struct fs_mount *mount, const struct fs_inode *inode, struct gguf_error *err)
{
    struct fs_fifos *fifos = mount->fifos;
    if (!fifos->link_dir[0]) {
        const char *parent = getenv("XDG_RUNTIME_DIR");
        if (!parent || parent[0] != '/' || access(parent, W_OK) != 0)
            parent = P_tmpdir;
        snprintf(fifos->link_dir, sizeof fifos->link_dir, "%s/ggufs-XXXXXX", parent);
        if (!mkdtemp(fifos->link_dir)) {
            fifos->link_dir[0] = '\0';
            return gguf_fail_errno(err, "cannot make a directory for the FIFO in %s", parent);
        }
    }
    char path[PATH_MAX];
    fs_fifos_link_path(mount, inode, path);
    int fd = mkfifo(path, 0600) == 0 ? open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
    if (fd < 0) {
        int rc = gguf_fail_errno(err, "cannot make the FIFO %s", path);
        unlink(path);
        return rc;
    }
    fchmod(fd, S_IWUSR);
    return fd;
}

/* The caller holds the lock. The inode loses its name, so that a later lookup attaches another. */
static void drop(struct fs_mount *mount, struct fifo *fifo)
{
    LIST_REMOVE(fifo, among_all);
    watch(mount->fifos, fifo, EPOLL_CTL_DEL);
    close(fifo->fd);
    if (fifo->inode->attr.type == S_IFLNK) {
        char path[PATH_MAX];
        fs_fifos_link_path(mount, fifo->inode, path);
        unlink(path);
    }
    pthread_mutex_lock(&mount->lock);
    fs_inode_unname(&mount->inodes, fifo->inode);
    fs_inode_unref(&mount->inodes, fifo->inode, 1);
    pthread_mutex_unlock(&mount->lock);
    fs_node_release(&fifo->node);
    gguf_buf_free(&fifo->message);
    free(fifo);
}

static int add(struct fs_mount *mount, struct fs_inode *inode, const struct fs_node *node,
               struct gguf_error *err)
{
    struct fs_fifos *fifos = mount->fifos;
    struct fifo *fifo = calloc(1, sizeof *fifo);
    if (!fifo)
        return gguf_fail_memory(err);
    dev_t device = 0;
    int fd = fifos->mount_table ? open_true(mount, inode, &device) : -EPERM;
    bool is_link = fd < 0;
    if (fd == -EMFILE || fd == -ENFILE)
        gguf_error_set(err, "no descriptor is left for the FIFO; remove some conversations, or "
                            "raise ulimit -n and mount again");
    else if (is_link)
        fd = open_linked(mount, inode, err);
    if (fd < 0) {
        free(fifo);
        return fd;
    }
    struct fs_node bare = *node;
    bare.snapshot = NULL;
    fifo->node = fs_node_copy(&bare);
    fifo->inode = inode;
    fifo->fd = fd;

    pthread_mutex_lock(&fifos->lock);
    LIST_INSERT_HEAD(&fifos->all, fifo, among_all);
    if (!is_link)
        fifos->device = device;
    pthread_mutex_lock(&mount->lock);
    inode->n_refs++;
    inode->attr.type = is_link ? S_IFLNK : S_IFIFO;
    bool has_gone = !inode->parent->is_named;
    pthread_mutex_unlock(&mount->lock);
    int rc = has_gone ? -ENOENT : 0;
    if (rc == 0 && watch(fifos, fifo, EPOLL_CTL_ADD) != 0)
        rc = gguf_fail_errno(err, "cannot watch the FIFO");
    if (rc < 0)
        drop(mount, fifo);
    pthread_mutex_unlock(&fifos->lock);
    /* A lazy unmount may have come first. */
    fs_fifos_check_mount(mount);
    return rc;
}

static bool is_attached(struct fs_mount *mount, const struct fs_inode *inode)
{
    pthread_mutex_lock(&mount->lock);
    bool result = inode->attr.type != 0;
    pthread_mutex_unlock(&mount->lock);
    return result;
}

int fs_fifos_attach(struct fs_mount *mount, struct fs_inode *inode, const struct fs_node *node,
                    struct gguf_error *err)
{
    if (is_attached(mount, inode))
        return 0;
    pthread_mutex_lock(&mount->fifos->attach_lock);
    int rc = is_attached(mount, inode) ? 0 : add(mount, inode, node, err);
    pthread_mutex_unlock(&mount->fifos->attach_lock);
    return rc;
}

/* ---- Letting go ---- */

void fs_fifos_detach(struct fs_mount *mount, const void *object)
{
    struct fs_fifos *fifos = mount->fifos;
    pthread_mutex_lock(&fifos->lock);
    for (struct fifo *fifo = LIST_FIRST(&fifos->all), *next; fifo; fifo = next) {
        next = LIST_NEXT(fifo, among_all);
        if (fifo->node.object == object)
            drop(mount, fifo);
    }
    pthread_mutex_unlock(&fifos->lock);
}

static void drop_all(struct fs_mount *mount)
{
    for (struct fifo *fifo = LIST_FIRST(&mount->fifos->all), *next; fifo; fifo = next) {
        next = LIST_NEXT(fifo, among_all);
        drop(mount, fifo);
    }
    mount->fifos->device = 0;
}

void fs_fifos_check_mount(struct fs_mount *mount)
{
    struct fs_fifos *fifos = mount->fifos;
    pthread_mutex_lock(&fifos->lock);
    if (fifos->device && !fs_outside_is_mounted(fifos->mount_table, fifos->device))
        drop_all(mount);
    pthread_mutex_unlock(&fifos->lock);
}

void fs_fifos_close(struct fs_mount *mount)
{
    struct fs_fifos *fifos = mount->fifos;
    if (!fifos)
        return;
    drop_all(mount);
    if (fifos->link_dir[0])
        rmdir(fifos->link_dir);
    if (fifos->mount_table)
        fclose(fifos->mount_table);
    close(fifos->epoll_fd);
    free(fifos);
}

/* ---- Reading ---- */

static void deliver(struct fs_mount *mount, struct fifo *fifo)
{
    struct gguf_error err = {""};
    struct fs_node node = fifo->node;
    node.snapshot = gguf_store_snapshot(mount->tree->store);
    int rc = gguf_buf_check(&fifo->message, &err);
    if (rc == 0)
        rc = node.kind->deliver(&node, gguf_buf_str(&fifo->message), &err);
    if (rc < 0)
        fs_inode_report(mount, fifo->inode, NULL, &err);
    gguf_snapshot_unref(node.snapshot);
    gguf_buf_free(&fifo->message);
}

/* Returns false if this drain has seen that end before. */
static bool end_message(struct fs_mount *mount, struct fifo *fifo)
{
    bool is_empty = fifo->message.n_bytes == 0 && !fifo->message.failed && !fifo->is_skipping;
    if (is_empty && fifo->ended_in == mount->fifos->n_drains)
        return false;
    if (!fifo->is_skipping)
        deliver(mount, fifo);
    fifo->is_skipping = false;
    fifo->ended_in = mount->fifos->n_drains;
    return true;
}

/* Read after an event, and return whether a message ended. A pipe that has no writer reads as ended
 * at any time, so only the event tells that one came and left without a word. */
static bool take(struct fs_mount *mount, struct fifo *fifo)
{
    /* More than a pipe holds, and yet a writer that never stops cannot keep the lock. */
    enum {
        CHUNK_BYTES = 1 << 16,
        MAX_CHUNKS = 32
    };
    char chunk[CHUNK_BYTES];
    for (int i = 0; i < MAX_CHUNKS; i++) {
        ssize_t n_bytes = read(fifo->fd, chunk, sizeof chunk);
        if (n_bytes <= 0)
            return n_bytes == 0 && end_message(mount, fifo);
        if (fifo->is_skipping)
            continue;
        size_t room = FS_MAX_MESSAGE_BYTES + 1 - fifo->message.n_bytes;
        gguf_buf_append(&fifo->message, chunk, GGUF_MIN((size_t)n_bytes, room));
        fifo->is_skipping = (size_t)n_bytes >= room;
        if (fifo->is_skipping)
            deliver(mount, fifo);
    }
    watch(mount->fifos, fifo, EPOLL_CTL_MOD); /* raises the event again */
    return false;
}

void fs_fifos_drain(struct fs_mount *mount)
{
    struct fs_fifos *fifos = mount->fifos;
    struct epoll_event events[256];
    pthread_mutex_lock(&fifos->lock);
    fifos->n_drains++;
    /* A writer that closed while we read has raised one more event, which the next drain would take
     * for an empty message. The next writer waits for this drain, so it is safe to use that up. */
    for (bool may_have_events = !LIST_EMPTY(&fifos->all); may_have_events;) {
        int n_events = epoll_wait(fifos->epoll_fd, events, GGUF_COUNT(events), 0);
        may_have_events = false;
        for (int i = 0; i < n_events; i++)
            may_have_events |= take(mount, events[i].data.ptr);
    }
    pthread_mutex_unlock(&fifos->lock);
}
