/* The nodes of infer/. Below conversations/NAME a node's object is its conversation; elsewhere it
 * has none, and means the first conversation. */
#include "fs/tree/infer.h"

#include <pthread.h>
#include <stdlib.h>

#include "fs/tree/requests.h"
#include "gguf/store/store.h"
#include "infer/infer.h"

struct named_conversation {
    char *name; /* NULL for a free place */
    struct infer_conversation *conversation;
};

struct fs_infer {
    struct infer_conversation *first;
    pthread_mutex_t lock;                                     /* guards `named` */
    struct named_conversation named[INFER_MAX_SEQUENCES - 1]; /* so that each keeps its cache */
};

static struct infer_conversation *conversation_of(const struct fs_node *node)
{
    return node->object ? node->object : node->tree->infer->first;
}

/* ---- prompt and chat ---- */

static const enum infer_message_kind as_prompt = INFER_PROMPT;
static const enum infer_message_kind as_chat = INFER_CHAT;

static int deliver(const struct fs_node *node, struct gguf_str message, struct gguf_error *err)
{
    const enum infer_message_kind *kind = node->item;
    struct gguf_snapshot *newest = gguf_store_snapshot(node->tree->store);
    int rc = infer_conversation_send(conversation_of(node), *kind, message, newest, err);
    gguf_snapshot_unref(newest);
    return rc;
}

static const struct fs_kind fifo_kind = {FS_FIFO, .deliver = deliver};

/* ---- response: its reader is the job that was latest at open, or NULL ---- */

static uint64_t response_size(const struct fs_node *node)
{
    struct infer_job *job = infer_conversation_latest(conversation_of(node));
    uint64_t n_bytes = job ? infer_job_size(job) : 0;
    infer_job_unref(job);
    return n_bytes;
}

static int open_response(const struct fs_node *node, void **reader, struct gguf_error *err)
{
    (void)err;
    *reader = infer_conversation_latest(conversation_of(node));
    return 0;
}

static ssize_t read_response(void *reader, uint64_t offset, void *bytes, size_t n_bytes,
                             struct gguf_error *err)
{
    return reader ? infer_job_read(reader, offset, bytes, n_bytes, err) : 0;
}

static void close_response(void *reader)
{
    infer_job_unref(reader);
}

static const struct fs_kind response_kind = {
    FS_STREAM, .stream = {response_size, open_response, read_response, close_response}};

/* ---- conversation.json, stats and ctl ---- */

static int render_messages(const struct fs_node *node, struct gguf_buf *text,
                           struct gguf_error *err)
{
    return infer_conversation_put_json(conversation_of(node), text, err);
}

static int check_messages(const struct fs_node *node, struct gguf_str draft, size_t n_checked,
                          struct gguf_error *err)
{
    return infer_conversation_check_json(conversation_of(node), draft, n_checked, err);
}

static int save_messages(const struct fs_node *node, struct gguf_str text, struct gguf_error *err)
{
    return infer_conversation_set_json(conversation_of(node), text, err);
}

static const struct fs_kind messages_kind = {
    FS_TEXT, .text = {.render = render_messages, .check = check_messages, .save = save_messages}};

static int render_stats(const struct fs_node *node, struct gguf_buf *text, struct gguf_error *err)
{
    return infer_conversation_put_stats(conversation_of(node), text, err);
}

static const struct fs_kind stats_kind = {FS_TEXT, .text = {.render = render_stats}};

static int control(const struct fs_node *node, struct gguf_str line, struct gguf_error *err)
{
    if (gguf_str_is_word(line, "cancel"))
        infer_conversation_cancel(conversation_of(node));
    else if (gguf_str_is_word(line, "reset"))
        infer_conversation_reset(conversation_of(node));
    else if (gguf_str_is_word(line, "unload"))
        infer_engine_unload(node->tree->engine);
    else
        return gguf_fail(err, -EINVAL, "there is no command %s; write cancel, reset or unload",
                         gguf_quote(line).text);
    return 0;
}

static const struct fs_kind ctl_kind = {FS_CONTROL, .control = control};

/* ---- options/ ---- */

static int render_option(const struct fs_node *node, struct gguf_buf *text, struct gguf_error *err)
{
    return infer_conversation_put_option(conversation_of(node), node->index, node->snapshot, text,
                                         err);
}

static int check_option(const struct fs_node *node, struct gguf_str draft, size_t n_checked,
                        struct gguf_error *err)
{
    return infer_option_check_draft(node->index, draft, n_checked, err);
}

static int save_option(const struct fs_node *node, struct gguf_str text, struct gguf_error *err)
{
    return infer_conversation_set_option(conversation_of(node), node->index, text, err);
}

static const struct fs_kind option_kind = {
    FS_TEXT, .text = {.render = render_option, .check = check_option, .save = save_option}};

static void list_options(const struct fs_node *dir, struct fs_listing *listing)
{
    (void)dir;
    for (size_t i = 0; i < infer_n_options(); i++)
        fs_listing_add(listing, infer_option_info(i)->name, &option_kind);
}

static bool find_option(const struct fs_node *dir, const char *name, struct fs_node *child)
{
    (void)dir;
    int index = infer_option_find(name);
    if (index < 0)
        return false;
    child->kind = &option_kind;
    child->index = (size_t)index;
    return true;
}

static const struct fs_kind options_kind = {
    FS_DIRECTORY, .directory = {.list = list_options, .find = find_option, .allows_scratch = true}};

/* ---- conversations/ ---- */

static const struct fs_kind conversations_kind;

/* A named conversation has all but the first three rows. */
static const struct fs_row rows[] = {
    {"conversations", &conversations_kind, NULL},
    {"requests", &fs_requests_kind, NULL},
    {"responses", &fs_responses_kind, NULL},
    {"prompt", &fifo_kind, &as_prompt},
    {"chat", &fifo_kind, &as_chat},
    {"response", &response_kind, NULL},
    {"conversation.json", &messages_kind, NULL},
    {"options", &options_kind, NULL},
    {"stats", &stats_kind, NULL},
    {"ctl", &ctl_kind, NULL},
    {0},
};

static void end_conversation(struct named_conversation *named)
{
    infer_conversation_close(named->conversation);
    infer_conversation_unref(named->conversation);
    free(named->name);
    *named = (struct named_conversation){0};
}

static int remove_conversation(const struct fs_node *node, struct gguf_error *err)
{
    (void)err;
    struct fs_infer *infer = node->tree->infer;
    pthread_mutex_lock(&infer->lock);
    if (infer->named[node->index].conversation == node->object)
        end_conversation(&infer->named[node->index]);
    pthread_mutex_unlock(&infer->lock);
    return 0;
}

static const struct fs_kind conversation_kind = {
    FS_DIRECTORY, .directory = {.rows = rows + 3, .allows_scratch = true},
    .remove = remove_conversation};

static void ref_conversation(void *conversation)
{
    infer_conversation_ref(conversation);
}

static void unref_conversation(void *conversation)
{
    infer_conversation_unref(conversation);
}

/* With the lock held. A NULL name finds a free place. */
static struct named_conversation *find_place(struct fs_infer *infer, const char *name)
{
    for (size_t i = 0; i < GGUF_COUNT(infer->named); i++) {
        const char *taken = infer->named[i].name;
        if (name && taken ? strcmp(taken, name) == 0 : name == taken)
            return &infer->named[i];
    }
    return NULL;
}

static bool find_conversation(const struct fs_node *dir, const char *name, struct fs_node *child)
{
    static const struct fs_holder holder = {ref_conversation, unref_conversation};
    struct fs_infer *infer = dir->tree->infer;
    pthread_mutex_lock(&infer->lock);
    const struct named_conversation *named = find_place(infer, name);
    if (named) {
        child->kind = &conversation_kind;
        child->index = (size_t)(named - infer->named);
        child->object = infer_conversation_ref(named->conversation);
        child->holder = &holder;
        child->goes_with_directory = true;
    }
    pthread_mutex_unlock(&infer->lock);
    return named != NULL;
}

static void list_conversations(const struct fs_node *dir, struct fs_listing *listing)
{
    struct fs_infer *infer = dir->tree->infer;
    pthread_mutex_lock(&infer->lock);
    for (size_t i = 0; i < GGUF_COUNT(infer->named); i++)
        if (infer->named[i].name)
            fs_listing_add(listing, infer->named[i].name, &conversation_kind);
    pthread_mutex_unlock(&infer->lock);
}

static int add_conversation(struct fs_infer *infer, const char *name, struct gguf_error *err)
{
    if (find_place(infer, name))
        return gguf_fail(err, -EEXIST, "the conversation %s exists; choose another name",
                         gguf_quote(gguf_str_of(name)).text);
    struct named_conversation *place = find_place(infer, NULL);
    if (!place)
        return gguf_fail(err, -EMLINK,
                         "there are already %zu separate conversations; rmdir one first",
                         GGUF_COUNT(infer->named));
    struct named_conversation named = {.name = strdup(name)};
    int rc = named.name ? infer_conversation_fork(infer->first, name, &named.conversation, err)
                        : gguf_fail_memory(err);
    if (rc < 0)
        free(named.name);
    else
        *place = named;
    return rc;
}

static int make_conversation(const struct fs_node *dir, const char *name, struct gguf_error *err)
{
    struct fs_infer *infer = dir->tree->infer;
    pthread_mutex_lock(&infer->lock);
    int rc = add_conversation(infer, name, err);
    pthread_mutex_unlock(&infer->lock);
    return rc;
}

static const struct fs_kind conversations_kind = {
    FS_DIRECTORY,
    .directory = {.list = list_conversations,
                  .find = find_conversation,
                  .make_directory = make_conversation},
};

const struct fs_kind fs_infer_kind = {FS_DIRECTORY,
                                      .directory = {.rows = rows, .allows_scratch = true}};

/* ---- The state behind them ---- */

int fs_infer_options(const struct fs_options *given, struct infer_options **out,
                     struct gguf_error *err)
{
    struct infer_options *options;
    int rc = infer_options_new(&options, err);
    for (size_t i = 0; rc == 0 && i < given->n_infer; i++)
        rc = infer_options_set(options, (size_t)infer_option_find(given->infer[i].name),
                               gguf_str_of(given->infer[i].value), err);
    if (rc < 0)
        infer_options_free(options);
    else
        *out = options;
    return rc;
}

int fs_infer_current_options(struct fs_tree *tree, struct infer_options **out,
                             struct gguf_error *err)
{
    return infer_conversation_options(tree->infer->first, out, err);
}

static void report_failure(void *tree, const char *conversation, const char *message)
{
    fs_tree_report(tree, "infer%s%s: %s", *conversation ? "/conversations/" : "", conversation,
                   message);
}

int fs_infer_open(struct fs_tree *tree, struct gguf_error *err)
{
    struct fs_infer *infer = malloc(sizeof *infer);
    if (!infer)
        return gguf_fail_memory(err);
    *infer = (struct fs_infer){.lock = PTHREAD_MUTEX_INITIALIZER};
    tree->infer = infer;
    struct infer_options *options = NULL;
    int rc = fs_infer_options(tree->options, &options, err);
    if (rc == 0)
        rc = infer_conversation_new(tree->engine, "", options, report_failure, tree, &infer->first,
                                    err);
    infer_options_free(options);
    if (rc < 0)
        fs_infer_close(tree);
    return rc;
}

void fs_infer_close(struct fs_tree *tree)
{
    struct fs_infer *infer = tree->infer;
    if (!infer)
        return;
    for (size_t i = 0; i < GGUF_COUNT(infer->named); i++)
        if (infer->named[i].name)
            end_conversation(&infer->named[i]);
    infer_conversation_unref(infer->first);
    free(infer);
    tree->infer = NULL;
}
