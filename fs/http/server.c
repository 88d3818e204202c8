/* Starting and stopping. libmicrohttpd gives each connection a thread, which may therefore wait for
 * the engine; the engine batches what they ask. */
#include "fs/http/server.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "fs/http/exchange.h"

/* So many more are let in to be told that there are too many. The next are closed at once. */
#define MAX_SURPLUS_CONNECTIONS 128

struct fs_server {
    struct fs_service service;
    int socket_fd; /* until the daemon has it */
    struct MHD_Daemon *daemon;
};

static int open_access(const struct fs_server_plan *plan, struct fs_access *access,
                       struct gguf_error *err)
{
    int rc = fs_address_parse(plan->address, &access->address, err);
    if (rc < 0)
        return rc;
    if (plan->key_path && (rc = fs_access_add_keys(access, plan->keys, err)) < 0)
        return gguf_fail(err, rc == -ENOMEM ? rc : -EINVAL, "api_key_file %s: %s", plan->key_path,
                         err->message);
    if (!plan->key_path && !fs_address_is_loopback(&access->address))
        return gguf_fail(err, -EINVAL,
                         "other machines could reach %s; put a key in a file and add -o "
                         "api_key_file=FILE, or listen on 127.0.0.1",
                         fs_address_text(&access->address).text);
    return 0;
}

int fs_server_new(const struct fs_server_plan *plan, struct fs_server **out, struct gguf_error *err)
{
    struct fs_server *server = malloc(sizeof *server);
    if (!server)
        return gguf_fail_memory(err);
    *server = (struct fs_server){.service.idle_seconds = plan->idle_seconds, .socket_fd = -1};
    int rc = open_access(plan, &server->service.access, err);
    if (rc == 0)
        rc = fs_mhd_load(err);
    if (rc == 0)
        rc = server->socket_fd = fs_address_listen(&server->service.access.address, err);
    if (rc < 0)
        fs_server_free(server);
    else
        *out = server;
    return GGUF_MIN(rc, 0);
}

static void note_connection(void *context, struct MHD_Connection *connection, void **peer,
                            enum MHD_ConnectionNotificationCode code)
{
    const struct fs_service *service = context;
    if (code == MHD_CONNECTION_NOTIFY_CLOSED) {
        fs_peer_free(*peer);
        return;
    }
    int fd = fs_mhd.get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    if (!(*peer = fs_peer_new(service->peers, fd)))
        shutdown(fd, SHUT_RDWR);
}

/* Most of its complaints are about callers. One about a limit is why a caller got no answer. */
static void note_complaint(void *tree, const char *format, va_list arguments)
{
    (void)arguments;
    if (strstr(format, " limit"))
        fs_tree_report(tree, "the server turned a connection away, at a limit on connections, "
                             "threads, memory or open files; send fewer at once, or raise ulimit");
}

int fs_server_start(struct fs_server *server, struct fs_tree *tree, struct gguf_error *err)
{
    struct fs_service *service = &server->service;
    service->tree = tree;
    service->created = time(NULL);
    int rc = fs_peers_new(FS_MAX_CONNECTIONS, service->idle_seconds, &service->peers, err);
    if (rc < 0)
        return rc;
    /* clang-format off */
    server->daemon = fs_mhd.start_daemon(
        MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC |
            MHD_USE_ERROR_LOG,
        0, NULL, NULL, fs_exchange_advance, service,
        MHD_OPTION_EXTERNAL_LOGGER, note_complaint, tree,
        MHD_OPTION_LISTEN_SOCKET, server->socket_fd,
        MHD_OPTION_CONNECTION_LIMIT, FS_MAX_CONNECTIONS + MAX_SURPLUS_CONNECTIONS,
        MHD_OPTION_NOTIFY_CONNECTION, note_connection, service,
        MHD_OPTION_NOTIFY_COMPLETED, fs_exchange_end, service,
        MHD_OPTION_END);
    /* clang-format on */
    server->socket_fd = -1;
    return server->daemon ? 0 : gguf_fail_errno(err, "cannot start the server's threads");
}

void fs_server_announce(const struct fs_server *server)
{
    fprintf(stderr, "ggufs: serving '%s' at http://%s/v1\n", server->service.tree->model_name,
            fs_address_text(&server->service.access.address).text);
}

void fs_server_free(struct fs_server *server)
{
    if (!server)
        return;
    /* This shuts down every socket, so a thread that waits for the engine finds its peer gone. */
    if (server->daemon)
        fs_mhd.stop_daemon(server->daemon);
    if (server->socket_fd >= 0)
        close(server->socket_fd);
    fs_peers_free(server->service.peers);
    fs_access_free(&server->service.access);
    free(server);
}
