/* The daemon must hold a FIFO of its own mount open, and cannot simply open it. The descriptor
 * would keep the mount busy, so that unmounting fails; and after kill -9 during the open, the
 * process would wait for ever for an answer from itself.
 *
 * So a short-lived child opens it, in a mount namespace of its own, and passes the descriptor back
 * with SCM_RIGHTS. A user without privileges needs a user namespace for that too. The pipe is the
 * same, but the descriptor pins only the child's copy of the mount.
 *
 * That copy keeps the session alive after the unmount, of which FUSE therefore says nothing. The
 * daemon has to see in the table of mounts that its own has gone, and close the descriptors. */
#include "fs/fuse/outside.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

/* The device, with a descriptor attached. It points into itself. */
struct parcel {
    dev_t device;
    struct iovec part;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr message;
};

static void prepare(struct parcel *parcel)
{
    *parcel = (struct parcel){
        .part = {&parcel->device, sizeof parcel->device},
        .message = {.msg_iov = &parcel->part,
                    .msg_iovlen = 1,
                    .msg_control = parcel->control,
                    .msg_controllen = sizeof parcel->control},
    };
}

static _Noreturn void run_child(const char *path, int socket_fd)
{
    /* Above all /dev/fuse, so that the daemon's death ends the requests of the open. */
    if (dup2(socket_fd, STDIN_FILENO) < 0 || close_range(STDERR_FILENO + 1, ~0U, 0) != 0 ||
        (unshare(CLONE_NEWNS) != 0 && unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0))
        _exit(1);
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) != 0 || !S_ISFIFO(status.st_mode))
        _exit(1);
    struct parcel parcel;
    prepare(&parcel);
    parcel.device = status.st_dev;
    struct cmsghdr *header = (struct cmsghdr *)parcel.control;
    *header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &fd, sizeof fd);
    _exit(sendmsg(STDIN_FILENO, &parcel.message, MSG_NOSIGNAL) < 0);
}

/* The child's requests go unanswered once a signal ends the session, and they wait for a rename
 * that holds the root's lock, which may itself wait for the FIFO's directory. */
static bool wait_for_child(struct fuse_session *session, int socket_fd)
{
    enum {
        SLICE_MS = 50,
        MAX_SLICES = 200
    };
    struct pollfd source = {.fd = socket_fd, .events = POLLIN};
    for (int i = 0; i < MAX_SLICES && !fuse_session_exited(session); i++)
        if (poll(&source, 1, SLICE_MS) > 0)
            return true;
    return false;
}

static int receive(struct fuse_session *session, int socket_fd, pid_t child, dev_t *device)
{
    struct parcel parcel;
    prepare(&parcel);
    ssize_t n_bytes = -1;
    if (wait_for_child(session, socket_fd))
        n_bytes = recvmsg(socket_fd, &parcel.message, MSG_CMSG_CLOEXEC);
    if (n_bytes < 0)
        kill(child, SIGKILL);
    /* Its namespace must be gone before anyone unmounts. */
    TEMP_FAILURE_RETRY(waitpid(child, NULL, n_bytes < 0 ? WNOHANG : 0));
    int fd = -1;
    const struct cmsghdr *header = n_bytes > 0 ? CMSG_FIRSTHDR(&parcel.message) : NULL;
    if (header)
        memcpy(&fd, CMSG_DATA(header), sizeof fd);
    *device = parcel.device;
    return fd;
}

int fs_outside_open(struct fuse_session *session, const char *path, dev_t *device)
{
    int sockets[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) != 0)
        return gguf_errno_code();
    pid_t child = fork();
    if (child == 0)
        run_child(path, sockets[1]);
    close(sockets[1]);
    int fd = child < 0 ? -1 : receive(session, sockets[0], child, device);
    close(sockets[0]);
    return fd < 0 ? -EPERM : fd;
}

bool fs_outside_is_mounted(FILE *table, dev_t device)
{
    /* Without the flush, the old text may be served from the buffer. */
    fflush(table);
    rewind(table);
    char wanted[32], listed[32];
    snprintf(wanted, sizeof wanted, "%u:%u", major(device), minor(device));
    bool is_listed = false;
    while (!is_listed && fscanf(table, "%*s %*s %31s%*[^\n]", listed) == 1)
        is_listed = strcmp(listed, wanted) == 0;
    return is_listed;
}
