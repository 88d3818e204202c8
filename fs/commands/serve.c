/* ggufs serve: OpenAI's API, until a signal ends it. */
#include "fs/commands/serve.h"

#include <malloc.h>
#include <semaphore.h>
#include <signal.h>

#include "fs/commands/subject.h"
#include "fs/signals.h"

#define DEFAULT_ADDRESS "127.0.0.1:8080"
#define DEFAULT_IDLE_SECONDS 30
#define MAX_KEY_FILE_BYTES 65536

const struct fs_command_option fs_server_options[] = {
    {"listen", "[HOST:]PORT", "serve OpenAI's API there (" DEFAULT_ADDRESS "); port 0 picks one"},
    {"api_key_file", "FILE", "the keys that callers must send; needed beyond loopback"},
    {"idle", "SECONDS", "how long a caller may keep the server waiting (30)"},
    {0},
};

int fs_new_server(const struct fs_call *call, struct fs_server **out, struct gguf_error *err)
{
    const char *address = fs_options_find(call->options, "listen");
    const char *key_path = fs_options_find(call->options, "api_key_file");
    size_t idle_seconds = DEFAULT_IDLE_SECONDS;
    struct gguf_buf keys = {0};
    int rc = fs_count_option(call, "idle", 1, &idle_seconds, err);
    if (rc == 0 && key_path && (!key_path[0] || strcmp(key_path, "true") == 0))
        rc = gguf_fail(err, -EINVAL, "the option api_key_file needs a value: api_key_file=FILE");
    if (rc == 0 && key_path && (rc = fs_read_input(key_path, MAX_KEY_FILE_BYTES, &keys, err)) < 0)
        gguf_error_set(err, "api_key_file: %s", err->message);
    struct fs_server_plan plan = {
        .address = address && strcmp(address, "true") != 0 ? address : DEFAULT_ADDRESS,
        .key_path = key_path,
        .keys = gguf_buf_str(&keys),
        .idle_seconds = idle_seconds,
    };
    if (rc == 0)
        rc = fs_server_new(&plan, out, err);
    gguf_buf_free(&keys);
    return rc == -EINVAL ? FS_EXIT_USAGE : rc;
}

/* By default each thread's arena keeps its peak, and after one large header so does the heap. */
void fs_tune_for_daemon(void)
{
    mallopt(M_ARENA_MAX, 2);
    mallopt(M_MMAP_THRESHOLD, 1 << 20);
    mallopt(M_TRIM_THRESHOLD, 4 << 20);
}

static void post(void *semaphore)
{
    sem_post(semaphore);
}

static int serve(struct fs_server *server, struct fs_tree *tree, struct gguf_error *err)
{
    static sem_t signalled;
    sem_init(&signalled, 0, 0);
    signal(SIGPIPE, SIG_IGN);
    fs_signals_defer(post, &signalled);
    tree->prints_errors = true;
    int rc = fs_server_start(server, tree, err);
    if (rc < 0)
        return rc;
    fs_server_announce(server);
    while (!fs_signals_are_waiting())
        sem_wait(&signalled);
    return 0;
}

static int run(const struct fs_call *call, struct gguf_error *err)
{
    struct fs_server *server = NULL;
    struct fs_tree *tree = NULL;
    fs_tune_for_daemon();
    int rc = fs_new_server(call, &server, err);
    if (rc == 0)
        rc = fs_tree_open(call->model_path, call->options, &tree, err);
    if (rc == 0)
        rc = serve(server, tree, err);
    fs_server_free(server);
    fs_tree_close(tree);
    return rc;
}

const struct fs_command fs_serve_command = {
    .name = "serve",
    .arguments = "MODEL",
    .summary = "answer OpenAI's API over HTTP, on " DEFAULT_ADDRESS,
    .options = fs_server_options,
    .run = run,
};
