/* A session is FUSE's word for one connection to the kernel, from the mount to the unmount. All
 * that can be refused is tried before mounting, so that a failure leaves no mount behind.
 *
 * Two kinds of thread then serve it. libfuse's WORKERS each take a request and run its handler. One
 * WATCHER does what no request asks for: it answers parked reads, drains the FIFOs, and lets go of
 * them when the mount has gone.
 *
 * An unmount does not wait for the daemon, and drops the requests that the kernel had queued. So
 * after the loop the daemon saves what was still waiting, and closes the handles that were never
 * released. */
#include "fs/fuse/session.h"

#include <libgen.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "fs/fuse/entries.h"
#include "fs/fuse/fifos.h"
#include "fs/fuse/handles.h"
#include "fs/fuse/listing.h"
#include "fs/fuse/lookup.h"
#include "fs/fuse/saving/saving.h"
#include "fs/fuse/status.h"
#include "fs/fuse/streams.h"
#include "fs/fuse/xattrs.h"
#include "fs/signals.h"
#include "gguf/source/bypass.h"
#include "gguf/store/store.h"

/* A worker that waits for a commit or a FIFO is replaced by another, up to the first number. */
enum {
    MAX_WORKERS = 1024,
    MAX_IDLE_WORKERS = 12
};

struct session {
    struct fs_mount mount; /* first: the handlers see only this */
    const struct fs_session_plan *plan;
    atomic_bool is_ending;
};

static void init(void *context, struct fuse_conn_info *connection)
{
    const struct session *session = context;
    connection->max_read = FS_MAX_READ_BYTES;
    connection->want |= connection->capable & FUSE_CAP_SPLICE_WRITE;
    /* The bytes of an inode that is cached never change, so reads need not ask. */
    connection->want &= ~(FUSE_CAP_AUTO_INVAL_DATA | FUSE_CAP_SPLICE_READ);
    session->plan->on_ready(session->plan->context);
}

/* fuse_lowlevel.h has the contracts of the handlers. */
static const struct fuse_lowlevel_ops operations = {
    .init = init,
    .lookup = fs_op_lookup,
    .forget = fs_op_forget,
    .getattr = fs_op_getattr,
    .setattr = fs_op_setattr,
    .readlink = fs_op_readlink,
    .mknod = fs_op_mknod,
    .mkdir = fs_op_mkdir,
    .unlink = fs_op_unlink,
    .rmdir = fs_op_rmdir,
    .symlink = fs_op_symlink,
    .rename = fs_op_rename,
    .link = fs_op_link,
    .open = fs_op_open,
    .read = fs_op_read,
    .write = fs_op_write,
    .flush = fs_op_flush,
    .release = fs_op_release,
    .fsync = fs_op_fsync,
    .opendir = fs_op_open,
    .readdir = fs_op_readdir,
    .readdirplus = fs_op_readdirplus,
    .releasedir = fs_op_release,
    .statfs = fs_op_statfs,
    .setxattr = fs_op_setxattr,
    .getxattr = fs_op_getxattr,
    .listxattr = fs_op_listxattr,
    .removexattr = fs_op_removexattr,
    .create = fs_op_create,
};

/* libfuse's log has no context. What it says while starting becomes part of our one sentence. */
static struct gguf_error complaint;

static void keep_complaint(enum fuse_log_level level, const char *format, va_list arguments)
{
    (void)level;
    size_t n_said = strlen(complaint.message);
    vsnprintf(complaint.message + n_said, sizeof complaint.message - n_said, format, arguments);
}

static const char *said_by_libfuse(void)
{
    complaint.message[strcspn(complaint.message, "\n")] = '\0';
    bool has_prefix = gguf_str_starts(gguf_str_of(complaint.message), "fuse: ");
    return complaint.message + (has_prefix ? strlen("fuse: ") : 0);
}

static int find_mountpoint(const char *given, char **absolute, struct gguf_error *err)
{
    struct statvfs disk;
    struct stat status;
    /* Unlike stat, this is never answered from the kernel's cache. */
    if (statvfs(given, &disk) != 0 && errno == ENOTCONN)
        return gguf_fail(err, -ENOTCONN,
                         "%s is still the mount of a process that has died; clear it with "
                         "fusermount3 -u %s",
                         given, given);
    if (stat(given, &status) != 0 && errno == ENOENT)
        return gguf_fail(err, -ENOENT, "there is no directory %s to mount on; make it with mkdir",
                         given);
    if (!(*absolute = realpath(given, NULL)))
        return gguf_fail_errno(err, "cannot mount on %s", given);
    if (!S_ISDIR(status.st_mode))
        return gguf_fail(err, -ENOTDIR, "%s is not a directory; the call is ggufs MODEL DIR",
                         given);
    return 0;
}

static int check_device(struct gguf_error *err)
{
    static const char other_way[] = "ggufs ls, cat, put and run work without it";
    if (access("/dev/fuse", R_OK | W_OK) == 0)
        return 0;
    if (errno == ENOENT)
        return gguf_fail(err, -ENODEV,
                         "there is no /dev/fuse, so run modprobe fuse, or start the container with "
                         "--device /dev/fuse --cap-add SYS_ADMIN; %s",
                         other_way);
    return gguf_fail(err, -EACCES, "this user may not open /dev/fuse, whose usual mode is 666; %s",
                     other_way);
}

/* libfuse reads the escapes. */
static void put_option(struct gguf_buf *list, const char *name, const char *value)
{
    const char *parts[] = {name, "=", value};
    for (size_t i = 0; i < (strcmp(value, "true") == 0 ? 1 : GGUF_COUNT(parts)); i++)
        for (const char *at = parts[i]; *at; at++)
            gguf_buf_printf(list, "%s%c", *at == ',' || *at == '\\' ? "\\" : "", *at);
    gguf_buf_putc(list, ',');
}

static int new_fuse(struct session *session, struct gguf_error *err)
{
    const struct fs_options *options = session->plan->options;
    struct gguf_buf list = {0};
    char source[PATH_MAX];
    const char *model = session->plan->model_path;
    /* Every user sees this name, so a URL that may hold a secret gives none. */
    if (realpath(model, source))
        put_option(&list, "fsname", source);
    else if (!strstr(model, "://") || !strpbrk(model, "?@"))
        put_option(&list, "fsname", model);
    /* mount(8) passes on relatime and its like. libfuse refuses them, and no such time is kept. */
    for (size_t i = 0; i < options->n_other; i++)
        if (!gguf_str_ends(gguf_str_of(options->other[i].name), "atime"))
            put_option(&list, options->other[i].name, options->other[i].value);
    gguf_buf_printf(&list, "subtype=ggufs,default_permissions,max_read=%d", FS_MAX_READ_BYTES);
    struct fuse_args arguments = FUSE_ARGS_INIT(3, ((char *[]){"ggufs", "-o", list.bytes, NULL}));
    int rc = gguf_buf_check(&list, err);
    if (rc == 0)
        session->mount.fuse = fuse_session_new(&arguments, &operations, sizeof operations, session);
    if (rc == 0 && !session->mount.fuse)
        rc = gguf_fail(err, FS_SESSION_BAD_OPTION, "%s; see ggufs --help", said_by_libfuse());
    fuse_opt_free_args(&arguments);
    gguf_buf_free(&list);
    return rc;
}

static int open_mount(struct fs_mount *mount, const struct fs_session_plan *plan,
                      struct gguf_error *err)
{
    int rc = fs_tree_open(plan->model_path, plan->options, &mount->tree, err);
    if (rc < 0)
        return rc;
    mount->tree->prints_errors = plan->prints_errors;
    if (mount->tree->remote)
        mount->model = (struct stat){.st_mode = DEFFILEMODE & ~(S_IWGRP | S_IWOTH),
                                     .st_uid = geteuid(),
                                     .st_gid = getegid()};
    else if (stat(plan->model_path, &mount->model) != 0)
        return gguf_fail_errno(err, "cannot examine %s", plan->model_path);
    char path[PATH_MAX];
    if (realpath(plan->options->overlay ? plan->options->overlay : plan->model_path, path))
        mount->disk_fd = open(dirname(path), O_PATH | O_CLOEXEC);

    mount->allows_other = fs_options_find(plan->options, "allow_other") != NULL;
    struct gguf_store_status status;
    gguf_store_status(mount->tree->store, &status);
    mount->is_read_only = status.read_only_reason.message[0] != '\0';
    if (mount->is_read_only && !plan->options->read_only)
        fprintf(stderr, "ggufs: %s\n", status.read_only_reason.message);
    if (status.interruption.message[0])
        fprintf(stderr, "ggufs: %s\n", status.interruption.message);
    if (!plan->options->direct_io && !(mount->bypass = gguf_bypass_new()))
        return gguf_fail_memory(err);
    rc = fs_inodes_open(&mount->inodes, mount->tree, err);
    if (rc == 0)
        rc = fs_saving_open(mount, err);
    return rc < 0 ? rc : fs_fifos_open(mount, err);
}

static void close_mount(struct fs_mount *mount)
{
    fs_fifos_close(mount);
    fs_handles_close(mount);
    fs_saving_close(mount);
    fs_inodes_close(&mount->inodes);
    gguf_bypass_free(mount->bypass);
    fs_tree_close(mount->tree);
    if (mount->disk_fd >= 0)
        close(mount->disk_fd);
    free(mount->mountpoint);
}

static void *watch(void *context)
{
    struct session *session = context;
    struct fs_mount *mount = &session->mount;
    struct pollfd sources[] = {
        {.fd = mount->tree->wake_fd, .events = POLLIN},
        {.fd = fs_fifos_descriptor(mount), .events = POLLIN},
        {.fd = fs_fifos_table_descriptor(mount), .events = POLLPRI},
    };
    while (!session->is_ending) {
        eventfd_t n_wakes;
        if (poll(sources, GGUF_COUNT(sources), -1) < 0)
            continue;
        if (sources[0].revents && eventfd_read(sources[0].fd, &n_wakes) == 0)
            fs_streams_retry(mount, false);
        if (sources[1].revents)
            fs_fifos_drain(mount);
        if (sources[2].revents)
            fs_fifos_check_mount(mount);
    }
    return NULL;
}

static int loop(struct session *session, struct gguf_error *err)
{
    struct fuse_loop_config *config = fuse_loop_cfg_create();
    if (!config)
        return gguf_fail_memory(err);
    fuse_loop_cfg_set_max_threads(config, MAX_WORKERS);
    fuse_loop_cfg_set_idle_threads(config, MAX_IDLE_WORKERS);
    pthread_t watcher;
    int rc = -pthread_create(&watcher, NULL, watch, session);
    if (rc == 0) {
        /* A signal's number is no failure. */
        rc = fuse_session_loop_mt(session->mount.fuse, config);
        session->is_ending = true;
        fs_tree_wake(session->mount.tree);
        pthread_join(watcher, NULL);
        fs_streams_retry(&session->mount, true);
    }
    fuse_loop_cfg_destroy(config);
    return rc < 0 ? gguf_fail(err, rc, "cannot serve the mount: %s", strerror(-rc)) : 0;
}

static int serve(struct session *session, struct gguf_error *err)
{
    int rc;
    if (fuse_session_mount(session->mount.fuse, session->mount.mountpoint) == 0) {
        fuse_set_log_func(NULL);
        rc = loop(session, err);
        fuse_session_unmount(session->mount.fuse);
        bool is_unmounted = rc == 0 && !fs_signals_are_waiting();
        if (is_unmounted)
            fs_handles_finish(&session->mount);
        fs_saving_end(&session->mount, is_unmounted);
    } else {
        rc =
            gguf_fail(err, -EIO, "cannot mount on %s: %s", session->plan->folder,
                      complaint.message[0] ? said_by_libfuse() : "fusermount3 refused, as it says");
    }
    return rc;
}

static void end_session(void *fuse)
{
    if (fuse)
        fuse_session_exit(fuse);
}

int fs_session_run(const struct fs_session_plan *plan, struct gguf_error *err)
{
    struct session session = {
        .mount = {.disk_fd = -1,
                  .lock = PTHREAD_MUTEX_INITIALIZER,
                  .parked_lock = PTHREAD_MUTEX_INITIALIZER},
        .plan = plan,
    };
    fuse_set_log_func(keep_complaint);
    int rc = new_fuse(&session, err);
    if (rc == 0)
        rc = find_mountpoint(plan->folder, &session.mount.mountpoint, err);
    if (rc == 0)
        rc = check_device(err);
    signal(SIGPIPE, SIG_IGN);
    fs_signals_defer(end_session, session.mount.fuse);
    if (rc == 0)
        rc = open_mount(&session.mount, plan, err);
    if (rc == 0)
        rc = plan->on_open(plan->context, session.mount.tree, err);
    if (rc == 0 && fs_signals_are_waiting())
        rc = gguf_fail(err, -EINTR, "a signal came before the model was mounted");
    if (rc == 0)
        rc = serve(&session, err);
    fs_signals_defer(NULL, NULL);
    plan->on_close(plan->context);
    if (session.mount.fuse)
        fuse_session_destroy(session.mount.fuse);
    close_mount(&session.mount);
    return rc;
}
