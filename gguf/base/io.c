/* The real system calls behind the seam, and loops around them. */
#include "gguf/base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <linux/fs.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

static int create_file(int folder, const char *name, mode_t mode)
{
    return openat(folder, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode);
}

static int clone_range(int from, off_t from_offset, int to, off_t to_offset, off_t n_bytes)
{
    struct file_clone_range range = {
        .src_fd = from, .src_offset = from_offset, .src_length = n_bytes, .dest_offset = to_offset};
    return ioctl(to, FICLONERANGE, &range);
}

static int rename_file(int folder, const char *from, const char *to)
{
    return renameat(folder, from, folder, to);
}

static int link_file(int folder, const char *from, const char *to)
{
    return linkat(folder, from, folder, to, 0);
}

static int remove_file(int folder, const char *name)
{
    return unlinkat(folder, name, 0);
}

struct gguf_io gguf_io = {
    .create = create_file,
    .write = pwrite,
    .sync = fsync,
    .truncate = ftruncate,
    .fallocate = fallocate,
    .clone = clone_range,
    .rename = rename_file,
    .link = link_file,
    .remove = remove_file,
};

static int fail_with(int code)
{
    errno = code;
    return -1;
}

static int close_keeping_errno(int fd, int rc)
{
    int saved_errno = errno;
    close(fd);
    errno = saved_errno;
    return rc;
}

int gguf_io_read(int fd, uint64_t offset, void *bytes, size_t n_bytes)
{
    for (size_t done = 0; done < n_bytes;) {
        ssize_t n_read =
            TEMP_FAILURE_RETRY(pread(fd, (char *)bytes + done, n_bytes - done, offset + done));
        if (n_read <= 0)
            return n_read < 0 ? -1 : fail_with(ENODATA);
        done += n_read;
    }
    return 0;
}

int gguf_io_write(int fd, uint64_t offset, struct gguf_str bytes)
{
    for (size_t done = 0; done < bytes.n_bytes;) {
        ssize_t n_written = TEMP_FAILURE_RETRY(
            gguf_io.write(fd, bytes.bytes + done, bytes.n_bytes - done, offset + done));
        if (n_written <= 0)
            return n_written < 0 ? -1 : fail_with(EIO);
        done += n_written;
    }
    return 0;
}

static int read_whole(int fd, uint64_t max_bytes, struct gguf_buf *out)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return -1;
    if (!S_ISREG(status.st_mode))
        return fail_with(EINVAL);
    if ((uint64_t)status.st_size > max_bytes)
        return fail_with(EFBIG);
    void *bytes = gguf_buf_grow(out, status.st_size);
    return out->failed ? fail_with(ENOMEM) : gguf_io_read(fd, 0, bytes, status.st_size);
}

int gguf_io_read_file(int folder, const char *name, uint64_t max_bytes, struct gguf_buf *out)
{
    int fd = openat(folder, name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return fd < 0 ? -1 : close_keeping_errno(fd, read_whole(fd, max_bytes, out));
}

int gguf_io_write_file(int folder, const char *name, mode_t mode, struct gguf_str bytes)
{
    gguf_io_discard(folder, name);
    int fd = gguf_io.create(folder, name, mode);
    if (fd < 0)
        return -1;
    int rc = close_keeping_errno(fd, gguf_io_write(fd, 0, bytes) < 0 ? -1 : gguf_io.sync(fd));
    if (rc < 0)
        gguf_io_discard(folder, name);
    return rc;
}

int gguf_io_sync_folder(int folder)
{
    int fd = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return -1;
    /* EINVAL is how a file system says that its folders have nothing to sync. */
    return close_keeping_errno(fd, gguf_io.sync(fd) < 0 && errno != EINVAL ? -1 : 0);
}

void gguf_io_discard(int folder, const char *name)
{
    int saved_errno = errno;
    if (faccessat(folder, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0)
        gguf_io.remove(folder, name);
    errno = saved_errno;
}

int gguf_io_make_folder(const char *path)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0 || errno != ENOENT || strcmp(path, ".") == 0)
        return fd;
    int parent = gguf_io_make_folder(dirname(strdupa(path)));
    if (parent < 0)
        return -1;
    if ((mkdir(path, S_IRWXU) == 0 || errno == EEXIST) && gguf_io_sync_folder(parent) == 0)
        fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return close_keeping_errno(parent, fd);
}
