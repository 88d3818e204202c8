/* A library to preload, which makes files under $IMITATED behave as on $IMITATING:
 *
 *   drvfs  fstat fails on a descriptor whose file was renamed since it was opened
 *   cifs   locks are mandatory, as flock(2) and SMB have it: a shared one stops every write, and
 *          an exclusive one all reads and writes through other descriptors */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

/* Programs with 64-bit offsets know most of these functions by their large-file names. */
#define REAL(function, name) ((__typeof__(&(function)))dlsym(RTLD_NEXT, name))
#define EXPORT(function, name)                                                                     \
    extern __typeof__(function) exported_##function __asm__(name)                                  \
        __attribute__((alias("imitate_" #function)))
/* The state is kept in the open file, so that it follows dup: a flag that regular files ignore. */
#define RENAMED O_NONBLOCK
#define MAX_DESCRIPTORS 256

static bool find_path(int fd, const char *kind, char path[PATH_MAX])
{
    char link[32];
    const char *imitating = getenv("IMITATING"), *folder = getenv("IMITATED");
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t n_bytes = readlink(link, path, PATH_MAX - 1);
    path[n_bytes < 0 ? 0 : n_bytes] = '\0';
    return imitating && folder && strcmp(imitating, kind) == 0 &&
           strncmp(path, folder, strlen(folder)) == 0;
}

static bool is_on(int fd, const char *kind)
{
    return find_path(fd, kind, (char[PATH_MAX]){0});
}

static int fail(int code)
{
    errno = code;
    return -1;
}

static int imitate_renameat(int from_folder, const char *from, int to_folder, const char *to)
{
    char path[PATH_MAX];
    for (int fd = 0; fd < MAX_DESCRIPTORS; fd++)
        if (find_path(fd, "drvfs", path) && strcmp(basename(path), from) == 0)
            fcntl(fd, F_SETFL, RENAMED);
    return REAL(renameat, "renameat")(from_folder, from, to_folder, to);
}

static int imitate_fstatat(int fd, const char *name, struct stat *status, int flags)
{
    if (!name[0] && is_on(fd, "drvfs") && (fcntl(fd, F_GETFL) & RENAMED))
        return fail(ENOENT);
    return REAL(fstatat, "fstatat64")(fd, name, status, flags);
}

static int imitate_fstat(int fd, struct stat *status)
{
    return imitate_fstatat(fd, "", status, AT_EMPTY_PATH);
}

static int imitate_fstatfs(int fd, struct statfs *system)
{
    int rc = REAL(fstatfs, "fstatfs64")(fd, system);
    if (is_on(fd, "drvfs"))
        system->f_type = V9FS_MAGIC;
    if (is_on(fd, "cifs"))
        system->f_type = SMB2_SUPER_MAGIC;
    return rc;
}

/* As the client does it: a lock on all bytes. */
static int imitate_flock(int fd, int operation)
{
    if (!is_on(fd, "cifs"))
        return REAL(flock, "flock")(fd, operation);
    short type = operation & LOCK_UN ? F_UNLCK : operation & LOCK_EX ? F_WRLCK : F_RDLCK;
    return fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = type});
}

/* A write asks through a new descriptor, since its own shared lock stops it too. */
static bool is_locked(int fd, short type, off_t offset, size_t n_bytes)
{
    char path[PATH_MAX];
    if (!find_path(fd, "cifs", path))
        return false;
    struct flock lock = {.l_type = type, .l_start = offset, .l_len = (off_t)n_bytes};
    int asker = type == F_WRLCK ? open(path, O_RDONLY | O_CLOEXEC) : dup(fd);
    bool result = fcntl(asker, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
    close(asker);
    return result;
}

static ssize_t imitate_pread(int fd, void *bytes, size_t n_bytes, off_t offset)
{
    return is_locked(fd, F_RDLCK, offset, n_bytes)
               ? fail(EACCES)
               : REAL(pread, "pread64")(fd, bytes, n_bytes, offset);
}

static ssize_t imitate_pwrite(int fd, const void *bytes, size_t n_bytes, off_t offset)
{
    return is_locked(fd, F_WRLCK, offset, n_bytes)
               ? fail(EACCES)
               : REAL(pwrite, "pwrite64")(fd, bytes, n_bytes, offset);
}

EXPORT(renameat, "renameat");
EXPORT(fstatat, "fstatat64");
EXPORT(fstat, "fstat64");
EXPORT(fstatfs, "fstatfs64");
EXPORT(flock, "flock");
EXPORT(pread, "pread64");
EXPORT(pwrite, "pwrite64");
