/* ggufs MODEL DIR: mount, and unless -f is given return once the mount answers. */
#include <fcntl.h>
#include <malloc.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fs/commands/table.h"
#include "fs/fuse/session.h"

/* Until now failures reached the terminal, and Ctrl-C reached the daemon. */
static void detach(void *context)
{
    const int *ready_fd = context;
    setsid();
    /* In the place of standard input, since no other descriptor may be left. */
    close(STDIN_FILENO);
    int null_fd = open("/dev/null", O_RDWR);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(null_fd, fd);
    /* If either fails, the caller has gone or a directory stays busy; the mount works anyway. */
    (void)!chdir("/");
    (void)!write(*ready_fd, "", 1);
    close(*ready_fd);
}

static int serve(const struct fs_call *call, int *ready_fd, struct gguf_error *err)
{
    struct fs_session_plan plan = {
        .model_path = call->model_path,
        .folder = call->arguments[0],
        .options = call->options,
        .prints_errors = call->foreground,
        .on_ready = ready_fd ? detach : NULL,
        .context = ready_fd,
    };
    int rc = fs_session_run(&plan, err);
    return rc == FS_SESSION_BAD_OPTION ? FS_EXIT_USAGE : rc;
}

/* A daemon that fails prints its own message. */
static int wait_until_ready(pid_t daemon, int ready_fd, struct gguf_error *err)
{
    char byte;
    int status = 0;
    if (read(ready_fd, &byte, 1) == 1)
        return 0;
    waitpid(daemon, &status, 0);
    if (WIFSIGNALED(status))
        return gguf_fail(err, -EIO, "the daemon ended before the mount answered: %s",
                         strsignal(WTERMSIG(status)));
    return WEXITSTATUS(status) ? WEXITSTATUS(status) : FS_EXIT_FAILURE;
}

static int run_mount(const struct fs_call *call, struct gguf_error *err)
{
    /* A daemon should give back what its busiest moment took. By default each worker's arena keeps
     * that, and after one large header so does the heap. */
    mallopt(M_ARENA_MAX, 2);
    mallopt(M_MMAP_THRESHOLD, 1 << 20);
    mallopt(M_TRIM_THRESHOLD, 4 << 20);
    if (call->foreground)
        return serve(call, NULL, err);

    int ends[2];
    pid_t daemon = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
    if (daemon < 0)
        return gguf_fail_errno(err, "cannot start the daemon");
    close(ends[daemon == 0 ? 0 : 1]);
    return daemon == 0 ? serve(call, &ends[1], err) : wait_until_ready(daemon, ends[0], err);
}

const struct fs_command fs_mount_command = {
    .name = "",
    .arguments = "[-f] MODEL DIR",
    .summary = "mount the model as a directory",
    .min_arguments = 1,
    .max_arguments = 1,
    .edits_model = true,
    .run = run_mount,
};
