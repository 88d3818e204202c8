/* ggufs MODEL DIR: mount, and unless -f is given return once the mount answers. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fs/commands/serve.h"
#include "fs/commands/table.h"
#include "fs/fuse/session.h"

struct daemon {
    struct fs_server *server; /* or NULL */
    int ready_fd;             /* -1 in the foreground */
};

/* Until now failures reached the terminal, and Ctrl-C reached the daemon. */
static void detach(int ready_fd)
{
    setsid();
    /* In the place of standard input, since no other descriptor may be left. */
    close(STDIN_FILENO);
    int null_fd = open("/dev/null", O_RDWR);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(null_fd, fd);
    /* If either fails, the caller has gone or a directory stays busy; the mount works anyway. */
    (void)!chdir("/");
    (void)!write(ready_fd, "", 1);
    close(ready_fd);
}

static int start_server(void *context, struct fs_tree *tree, struct gguf_error *err)
{
    const struct daemon *daemon = context;
    return daemon->server ? fs_server_start(daemon->server, tree, err) : 0;
}

static void announce(void *context)
{
    const struct daemon *daemon = context;
    if (daemon->server)
        fs_server_announce(daemon->server);
    if (daemon->ready_fd >= 0)
        detach(daemon->ready_fd);
}

static void stop_server(void *context)
{
    const struct daemon *daemon = context;
    fs_server_free(daemon->server);
}

/* Leave in `options` only those that are libfuse's to judge. */
static int drop_server_options(struct fs_options *options, struct gguf_error *err)
{
    const struct fs_options given = *options;
    options->n_other = 0;
    if (!(options->other = calloc(given.n_other + 1, sizeof *given.other)))
        return gguf_fail_memory(err);
    for (size_t i = 0; i < given.n_other; i++) {
        const char *name = given.other[i].name;
        if (!fs_is_among_options(fs_server_options, name))
            options->other[options->n_other++] = given.other[i];
        else if (!fs_options_find(&given, "listen"))
            return gguf_fail(err, FS_EXIT_USAGE,
                             "the option %s is for a server; add -o listen=PORT", name);
    }
    return 0;
}

static int serve(const struct fs_call *call, int ready_fd, struct gguf_error *err)
{
    struct daemon daemon = {.ready_fd = ready_fd};
    struct fs_options options = *call->options;
    struct fs_session_plan plan = {
        .model_path = call->model_path,
        .folder = call->arguments[0],
        .options = &options,
        .prints_errors = call->foreground,
        .on_open = start_server,
        .on_ready = announce,
        .on_close = stop_server,
        .context = &daemon,
    };
    int rc = drop_server_options(&options, err);
    if (rc == 0 && fs_options_find(call->options, "listen"))
        rc = fs_new_server(call, &daemon.server, err);
    if (rc == 0)
        rc = fs_session_run(&plan, err);
    free(options.other);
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
    fs_tune_for_daemon();
    if (call->foreground)
        return serve(call, -1, err);

    int ends[2];
    pid_t daemon = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
    if (daemon < 0)
        return gguf_fail_errno(err, "cannot start the daemon");
    close(ends[daemon == 0 ? 0 : 1]);
    return daemon == 0 ? serve(call, ends[1], err) : wait_until_ready(daemon, ends[0], err);
}

const struct fs_command fs_mount_command = {
    .name = "",
    .arguments = "[-f] MODEL DIR",
    .summary = "mount the model as a directory",
    .min_arguments = 1,
    .max_arguments = 1,
    .options = fs_server_options,
    .edits_model = true,
    .run = run_mount,
};
