/* Identity, descriptors and the writer's lock of files on disk.
 *
 * The lock is an exclusive flock that is then turned into a shared one. Rivals ask for it
 * exclusively and so stay out, while its holder can pass it to another descriptor without a gap.
 * On SMB a flock is mandatory: a shared one stops every write, its holder's too, and an exclusive
 * one stops other readers. There the same is done to one byte far past the end of any file. */
#include "gguf/source/backing.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/queue.h>
#include <sys/statfs.h>
#include <time.h>
#include <unistd.h>

#define MAX_IDLE_DESCRIPTORS 32
#define LOCK_TRIES 200
#define LOCK_PAUSE_NS 10000000
#define SMB_LOCK_OFFSET ((off_t)1 << 62)

struct folder {
    LIST_ENTRY(folder) link;
    size_t n_references;
    dev_t device;
    ino_t inode;
    int fd;
};

struct gguf_backing {
    char *path;
    struct folder *folder;
    /* Under table_lock. */
    TAILQ_ENTRY(gguf_backing) idle_link;
    size_t n_users;
    int fd;
    /* Under stamp_lock. */
    pthread_mutex_t stamp_lock;
    struct stat stamp;
    bool is_changing;
    /* The writer's. A lock counts as a user. */
    bool is_locked;
    bool is_on_smb;
};

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, folder) folders = LIST_HEAD_INITIALIZER(folders);
static TAILQ_HEAD(, gguf_backing) idle = TAILQ_HEAD_INITIALIZER(idle);
static size_t n_idle;

/* Files of one folder share a descriptor of it. */
static struct folder *open_folder(const char *path)
{
    struct stat status;
    struct folder *folder = NULL;
    int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return NULL;
    pthread_mutex_lock(&table_lock);
    if (fstat(fd, &status) == 0) {
        folder = LIST_FIRST(&folders);
        while (folder && (folder->device != status.st_dev || folder->inode != status.st_ino))
            folder = LIST_NEXT(folder, link);
        if (!folder && (folder = malloc(sizeof *folder))) {
            *folder = (struct folder){.device = status.st_dev, .inode = status.st_ino, .fd = fd};
            LIST_INSERT_HEAD(&folders, folder, link);
        }
    }
    if (!folder || folder->n_references++ > 0)
        close(fd);
    pthread_mutex_unlock(&table_lock);
    return folder;
}

static int fail_open(const char *path, struct gguf_error *err)
{
    if (errno == ENOENT)
        return gguf_fail(err, -ENOENT, "%s does not exist; check the path", path);
    return gguf_fail_errno(err, "cannot open %s", path);
}

static int locate(struct gguf_backing *backing, const char *path, struct gguf_error *err)
{
    struct stat status;
    if (stat(path, &status) < 0)
        return fail_open(path, err);
    if (S_ISDIR(status.st_mode))
        return gguf_fail(err, -EISDIR, "%s is a folder; name a file in it", path);
    if (!S_ISREG(status.st_mode))
        return gguf_fail(err, -EINVAL, "%s is not a regular file; save it to one first", path);
    backing->path = realpath(path, NULL);
    if (!backing->path)
        return fail_open(path, err);
    const char *name = gguf_backing_name(backing);
    char *folder_path = strndup(backing->path, name - backing->path);
    backing->folder = folder_path ? open_folder(folder_path) : NULL;
    free(folder_path);
    if (!backing->folder)
        return fail_open(path, err);
    backing->fd = openat(backing->folder->fd, name, O_RDONLY | O_CLOEXEC);
    if (backing->fd < 0 || fstat(backing->fd, &backing->stamp) < 0)
        return fail_open(path, err);
    return 0;
}

int gguf_backing_open(const char *path, struct gguf_backing **out, struct gguf_error *err)
{
    struct gguf_backing *backing = malloc(sizeof *backing);
    if (!backing)
        return gguf_fail_memory(err);
    *backing = (struct gguf_backing){.n_users = 1, .fd = -1};
    pthread_mutex_init(&backing->stamp_lock, NULL);
    int rc = locate(backing, path, err);
    if (rc < 0) {
        gguf_backing_close(backing);
        return rc;
    }
    gguf_backing_release(backing);
    *out = backing;
    return 0;
}

static void leave_idle(struct gguf_backing *backing)
{
    if (backing->n_users == 0 && backing->fd >= 0) {
        TAILQ_REMOVE(&idle, backing, idle_link);
        n_idle--;
    }
}

void gguf_backing_close(struct gguf_backing *backing)
{
    if (!backing)
        return;
    pthread_mutex_lock(&table_lock);
    leave_idle(backing);
    if (backing->folder && --backing->folder->n_references == 0) {
        LIST_REMOVE(backing->folder, link);
        close(backing->folder->fd);
        free(backing->folder);
    }
    pthread_mutex_unlock(&table_lock);
    if (backing->fd >= 0)
        close(backing->fd);
    pthread_mutex_destroy(&backing->stamp_lock);
    free(backing->path);
    free(backing);
}

const char *gguf_backing_path(const struct gguf_backing *backing)
{
    return backing->path;
}

const char *gguf_backing_name(const struct gguf_backing *backing)
{
    return basename(backing->path);
}

int gguf_backing_folder(const struct gguf_backing *backing)
{
    return backing->folder->fd;
}

uint64_t gguf_backing_size(struct gguf_backing *backing)
{
    pthread_mutex_lock(&backing->stamp_lock);
    uint64_t n_bytes = backing->stamp.st_size;
    pthread_mutex_unlock(&backing->stamp_lock);
    return n_bytes;
}

int64_t gguf_backing_time(struct gguf_backing *backing)
{
    pthread_mutex_lock(&backing->stamp_lock);
    struct timespec time = backing->stamp.st_mtim;
    pthread_mutex_unlock(&backing->stamp_lock);
    int64_t max_seconds = INT64_MAX / GGUF_NANOSECONDS - 1;
    return GGUF_MIN(GGUF_MAX(time.tv_sec, 0), max_seconds) * GGUF_NANOSECONDS + time.tv_nsec;
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* How the file at `name`, or `fd` itself if that is empty, differs from the stamp; or NULL. */
static const char *find_change(struct gguf_backing *backing, int fd, const char *name)
{
    const struct stat *stamp = &backing->stamp;
    const char *change = NULL;
    struct stat now;
    pthread_mutex_lock(&backing->stamp_lock);
    if (backing->is_changing)
        change = NULL;
    else if (fstatat(fd, name, &now, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW) < 0)
        change = "removed or moved";
    else if (!is_same_file(&now, stamp))
        change = "replaced";
    else if (now.st_size < stamp->st_size)
        change = "cut short";
    else if (now.st_size != stamp->st_size || now.st_mtim.tv_sec != stamp->st_mtim.tv_sec ||
             now.st_mtim.tv_nsec != stamp->st_mtim.tv_nsec)
        change = "changed";
    pthread_mutex_unlock(&backing->stamp_lock);
    return change;
}

static int report_change(const struct gguf_backing *backing, const char *change, int code,
                         struct gguf_error *err)
{
    if (!change)
        return 0;
    return gguf_fail(err, code, "%s was %s by another program while in use; mount it again",
                     backing->path, change);
}

int gguf_backing_check(struct gguf_backing *backing, struct gguf_error *err)
{
    return report_change(backing, find_change(backing, backing->fd, ""), -EIO, err);
}

int gguf_backing_check_name(struct gguf_backing *backing, struct gguf_error *err)
{
    const char *change = find_change(backing, backing->folder->fd, gguf_backing_name(backing));
    return report_change(backing, change, -ESTALE, err);
}

static int reopen(struct gguf_backing *backing, struct gguf_error *err)
{
    /* The name comes first, since opening a FIFO that has taken it would block. */
    if (gguf_backing_check_name(backing, err) < 0)
        return -EIO;
    int fd = openat(backing->folder->fd, gguf_backing_name(backing), O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return gguf_fail(err, -EIO, "cannot open %s again: %s", backing->path, strerror(errno));
    if (report_change(backing, find_change(backing, fd, ""), -EIO, err) == 0)
        return fd;
    close(fd);
    return -EIO;
}

int gguf_backing_acquire(struct gguf_backing *backing, struct gguf_error *err)
{
    pthread_mutex_lock(&table_lock);
    leave_idle(backing);
    backing->n_users++;
    int fd = backing->fd;
    pthread_mutex_unlock(&table_lock);
    if (fd >= 0)
        return fd;

    /* Outside the lock, so that one slow file holds up no other. */
    int opened = reopen(backing, err);
    if (opened < 0) {
        gguf_backing_release(backing);
        return opened;
    }
    pthread_mutex_lock(&table_lock);
    if (backing->fd < 0)
        backing->fd = opened;
    fd = backing->fd;
    pthread_mutex_unlock(&table_lock);
    if (fd != opened)
        close(opened);
    return fd;
}

void gguf_backing_release(struct gguf_backing *backing)
{
    int evicted = -1;
    pthread_mutex_lock(&table_lock);
    if (--backing->n_users == 0 && backing->fd >= 0) {
        TAILQ_INSERT_TAIL(&idle, backing, idle_link);
        n_idle++;
    }
    if (n_idle > MAX_IDLE_DESCRIPTORS) {
        struct gguf_backing *oldest = TAILQ_FIRST(&idle);
        leave_idle(oldest);
        evicted = oldest->fd;
        oldest->fd = -1;
    }
    pthread_mutex_unlock(&table_lock);
    if (evicted >= 0)
        close(evicted);
}

/* As flock, without waiting. */
static int set_lock(const struct gguf_backing *backing, int fd, int operation)
{
    if (!backing->is_on_smb)
        return flock(fd, operation | LOCK_NB);
    /* SMB converts no lock, but would keep both. */
    struct flock byte = {.l_type = F_UNLCK, .l_start = SMB_LOCK_OFFSET, .l_len = 1};
    int rc = fcntl(fd, F_OFD_SETLK, &byte);
    byte.l_type = operation == LOCK_EX ? F_WRLCK : F_RDLCK;
    if (operation != LOCK_UN && (rc = fcntl(fd, F_OFD_SETLK, &byte)) < 0 && errno == EACCES)
        errno = EWOULDBLOCK;
    return rc;
}

static int wait_for_lock(struct gguf_backing *backing, struct gguf_error *err)
{
    struct statfs system = {0};
    fstatfs(backing->fd, &system);
    backing->is_on_smb =
        (uint32_t)system.f_type == CIFS_SUPER_MAGIC || (uint32_t)system.f_type == SMB2_SUPER_MAGIC;
    for (int n_tries = 1; set_lock(backing, backing->fd, LOCK_EX) < 0; n_tries++) {
        if (n_tries == LOCK_TRIES)
            return gguf_fail(err, -EBUSY,
                             "%s is being edited by another ggufs; use that mount, unmount it, or "
                             "add -o ro",
                             backing->path);
        /* NFS and SMB lock only what is open for writing. */
        if (errno == EBADF && gguf_backing_make_writable(backing, NULL) == 0)
            continue;
        if (errno != EWOULDBLOCK)
            return gguf_fail_errno(err, "cannot lock %s", backing->path);
        nanosleep(&(struct timespec){.tv_nsec = LOCK_PAUSE_NS}, NULL);
    }
    backing->is_locked = true;
    return gguf_backing_share_lock(backing, backing->fd, err);
}

int gguf_backing_lock(struct gguf_backing *backing, struct gguf_error *err)
{
    if (backing->is_locked)
        return 0;
    int rc = gguf_backing_acquire(backing, err);
    if (rc < 0)
        return rc;
    rc = wait_for_lock(backing, err);
    if (!backing->is_locked)
        gguf_backing_release(backing);
    return rc;
}

void gguf_backing_unlock(struct gguf_backing *backing)
{
    if (!backing->is_locked)
        return;
    set_lock(backing, backing->fd, LOCK_UN);
    backing->is_locked = false;
    gguf_backing_release(backing);
}

int gguf_backing_share_lock(struct gguf_backing *backing, int fd, struct gguf_error *err)
{
    if (backing->is_locked && set_lock(backing, fd, LOCK_SH) < 0)
        return gguf_fail_errno(err, "cannot lock %s", backing->path);
    return 0;
}

void gguf_backing_begin_change(struct gguf_backing *backing)
{
    pthread_mutex_lock(&backing->stamp_lock);
    backing->is_changing = true;
    pthread_mutex_unlock(&backing->stamp_lock);
}

void gguf_backing_end_change(struct gguf_backing *backing)
{
    pthread_mutex_lock(&backing->stamp_lock);
    fstat(backing->fd, &backing->stamp);
    backing->is_changing = false;
    pthread_mutex_unlock(&backing->stamp_lock);
}

int gguf_backing_make_writable(struct gguf_backing *backing, struct gguf_error *err)
{
    if ((fcntl(backing->fd, F_GETFL) & O_ACCMODE) == O_RDWR)
        return 0;
    /* No sooner than needed, since overlayfs copies a file that is opened for writing. */
    int fd = openat(backing->folder->fd, gguf_backing_name(backing), O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return gguf_fail_errno(err, "cannot open %s for writing", backing->path);
    struct stat ours, theirs;
    int rc = 0;
    if (fstat(backing->fd, &ours) < 0 || fstat(fd, &theirs) < 0 || !is_same_file(&ours, &theirs))
        rc = report_change(backing, "replaced", -ESTALE, err);
    if (rc >= 0)
        rc = gguf_backing_share_lock(backing, fd, err);
    if (rc >= 0 && dup3(fd, backing->fd, O_CLOEXEC) < 0)
        rc = gguf_fail_errno(err, "cannot open %s for writing", backing->path);
    close(fd);
    return rc;
}

int gguf_backing_adopt(struct gguf_backing *backing, int fd, const struct stat *status)
{
    /* On WSL's drvfs a descriptor knows its file by the name that opened it, and fstat fails once
     * that is gone. */
    struct stat named;
    int reopened = openat(backing->folder->fd, gguf_backing_name(backing), O_RDWR | O_CLOEXEC);
    if (reopened >= 0 && fstat(reopened, &named) == 0 && is_same_file(&named, status) &&
        gguf_backing_share_lock(backing, reopened, NULL) == 0)
        dup3(reopened, fd, O_CLOEXEC);
    if (reopened >= 0)
        close(reopened);
    pthread_mutex_lock(&table_lock);
    int old_fd = backing->fd;
    backing->fd = fd;
    pthread_mutex_unlock(&table_lock);
    return old_fd;
}
