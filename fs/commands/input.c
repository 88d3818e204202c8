/* Reading a command's input whole. */
#include <fcntl.h>
#include <unistd.h>

#include "fs/commands/command.h"

int fs_read_input(const char *path, size_t max_bytes, struct gguf_buf *out, struct gguf_error *err)
{
    const char *name = path ? path : "standard input";
    int fd = path ? open(path, O_RDONLY | O_CLOEXEC) : STDIN_FILENO;
    if (fd < 0)
        return gguf_fail_errno(err, "cannot open %s", name);
    char chunk[1 << 16];
    size_t n_total = 0;
    ssize_t n_read;
    int rc = 0;
    while (rc == 0 && (n_read = TEMP_FAILURE_RETRY(read(fd, chunk, sizeof chunk))) != 0) {
        if (n_read < 0) {
            rc = gguf_fail_errno(err, "cannot read %s", name);
        } else if ((n_total += n_read) > max_bytes) {
            rc =
                gguf_fail(err, -EFBIG, "%s is longer than the limit of %zu bytes", name, max_bytes);
        } else {
            gguf_buf_append(out, chunk, n_read);
            rc = gguf_buf_check(out, err);
        }
    }
    if (path)
        close(fd);
    return rc;
}
