/* A node's object is its request. Saving a name again makes a new request, so a reader stays with
 * the answer that it opened. */
#include "fs/tree/requests.h"

#include <fnmatch.h>
#include <limits.h>
#include <pthread.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "fs/tree/infer.h"
#include "gguf/base/waiting.h"
#include "gguf/store/store.h"
#include "gguf/view/npy.h"
#include "infer/infer.h"

#define MAX_REQUESTS INFER_MAX_QUEUED_JOBS
#define MAX_TEXT_BYTES ((size_t)256 << 20) /* of all together */
/* It leaves room for the names of the outputs. */
#define MAX_NAME_BYTES 240

struct request {
    char name[MAX_NAME_BYTES + 1]; /* first, so that a request is its own key */
    atomic_size_t n_refs;
    struct timespec time;
    /* The table's lock guards the rest. A node may outlive its request's removal for long, so that
     * frees them. */
    TAILQ_ENTRY(request) among_all;
    struct gguf_buf text;
    struct infer_response *response; /* NULL once it is removed */
};

struct fs_requests {
    pthread_mutex_t lock;
    TAILQ_HEAD(, request) all;
    void *by_name; /* for tsearch */
    size_t n_requests;
    size_t n_text_bytes;
};

static void ref_request(void *object)
{
    ((struct request *)object)->n_refs++;
}

static void unref_request(void *object)
{
    if (atomic_fetch_sub(&((struct request *)object)->n_refs, 1) == 1)
        free(object);
}

/* ---- The table; these need its lock ---- */

static int compare_names(const void *a, const void *b)
{
    return strcmp(a, b);
}

static struct request *find_request(struct fs_requests *requests, const char *name)
{
    struct request **found = tfind(name, &requests->by_name, compare_names);
    return found ? *found : NULL;
}

static void drop(struct fs_requests *requests, struct request *request)
{
    if (!request || !request->response)
        return;
    tdelete(request, &requests->by_name, compare_names);
    TAILQ_REMOVE(&requests->all, request, among_all);
    requests->n_requests--;
    requests->n_text_bytes -= request->text.n_bytes;
    gguf_buf_free(&request->text);
    infer_response_cancel(request->response);
    infer_response_unref(request->response);
    request->response = NULL;
    unref_request(request);
}

static void become(struct fs_node *child, const struct fs_kind *kind, struct request *request)
{
    static const struct fs_holder holder = {ref_request, unref_request};
    ref_request(request);
    child->kind = kind;
    child->object = request;
    child->holder = &holder;
}

struct fs_requests *fs_requests_new(void)
{
    struct fs_requests *requests = malloc(sizeof *requests);
    if (requests)
        *requests = (struct fs_requests){PTHREAD_MUTEX_INITIALIZER,
                                         .all = TAILQ_HEAD_INITIALIZER(requests->all)};
    return requests;
}

void fs_requests_free(struct fs_requests *requests)
{
    for (struct request *request = requests ? TAILQ_FIRST(&requests->all) : NULL, *next; request;
         request = next) {
        next = TAILQ_NEXT(request, among_all);
        drop(requests, request);
    }
    free(requests);
}

static int remove_request(const struct fs_node *node, struct gguf_error *err)
{
    (void)err;
    struct fs_requests *requests = node->tree->requests;
    pthread_mutex_lock(&requests->lock);
    drop(requests, node->object);
    pthread_mutex_unlock(&requests->lock);
    return 0;
}

/* ---- requests/ ---- */

static const char *name_of(const struct fs_node *node)
{
    return ((const struct request *)node->object)->name;
}

static int check_name(const char *name, struct gguf_error *err)
{
    if (strlen(name) > MAX_NAME_BYTES)
        return gguf_fail(err, -ENAMETOOLONG, "a request's name has at most %d bytes; shorten it",
                         MAX_NAME_BYTES);
    if (fnmatch("[!.]*.@(json|txt)", name, FNM_CASEFOLD | FNM_EXTMATCH) != 0)
        return gguf_fail(err, -EINVAL, "name a request NAME.json, or NAME.txt for a plain prompt");
    return 0;
}

static int check_room(struct fs_tree *tree, const char *name, size_t n_bytes,
                      struct gguf_error *err)
{
    if (n_bytes > INFER_MAX_MESSAGE_BYTES)
        return gguf_fail(err, -EFBIG, "the request is longer than %zu MiB; shorten it",
                         INFER_MAX_MESSAGE_BYTES >> 20);
    struct fs_requests *requests = tree->requests;
    pthread_mutex_lock(&requests->lock);
    const struct request *old = find_request(requests, name);
    bool is_full =
        (!old && requests->n_requests >= MAX_REQUESTS) ||
        requests->n_text_bytes - (old ? old->text.n_bytes : 0) + n_bytes > MAX_TEXT_BYTES;
    pthread_mutex_unlock(&requests->lock);
    if (is_full)
        return gguf_fail(err, -ENOSPC,
                         "a mount keeps at most %d requests and %zu MiB of them; remove those that "
                         "you have read, or use ggufs batch",
                         MAX_REQUESTS, MAX_TEXT_BYTES >> 20);
    return 0;
}

static void report_failure(void *tree, const char *name, const char *message)
{
    fs_tree_report(tree, "infer/requests/%s: %s", name, message);
}

static int respond(struct fs_tree *tree, struct request *request, struct gguf_error *err)
{
    struct infer_options *options;
    int rc = fs_infer_current_options(tree, &options, err);
    if (rc < 0)
        return rc;
    bool is_plain = strcasecmp(strrchr(request->name, '.'), ".txt") == 0;
    struct infer_call call = {
        .kind = is_plain ? INFER_PLAIN_BODY : INFER_ANY_BODY,
        .body = gguf_buf_str(&request->text),
        .options = options,
        .snapshot = gguf_store_snapshot(tree->store),
        .model = tree->model_name,
        .may_stream = true,
        .has_outputs = true,
        .failed = report_failure,
        .context = tree,
        .name = request->name,
    };
    rc = infer_respond(tree->engine, &call, &request->response, err);
    gguf_snapshot_unref(call.snapshot);
    infer_options_free(options);
    return rc;
}

/* Saves come one at a time, so the room stays. */
static int submit(struct fs_tree *tree, const char *name, struct gguf_str text,
                  struct gguf_error *err)
{
    int rc = check_name(name, err);
    if (rc == 0)
        rc = check_room(tree, name, text.n_bytes, err);
    if (rc < 0)
        return rc;
    struct request *request = calloc(1, sizeof *request);
    if (!request)
        return gguf_fail_memory(err);
    request->n_refs = 1;
    clock_gettime(CLOCK_REALTIME, &request->time);
    snprintf(request->name, sizeof request->name, "%s", name);
    gguf_buf_put(&request->text, text);
    rc = request->text.failed ? gguf_fail_memory(err) : respond(tree, request, err);
    if (rc < 0) {
        gguf_buf_free(&request->text);
        free(request);
        return rc;
    }
    struct fs_requests *requests = tree->requests;
    pthread_mutex_lock(&requests->lock);
    drop(requests, find_request(requests, name));
    TAILQ_INSERT_TAIL(&requests->all, request, among_all);
    requests->n_requests++;
    requests->n_text_bytes += text.n_bytes;
    if (!tsearch(request, &requests->by_name, compare_names)) {
        drop(requests, request);
        rc = gguf_fail_memory(err);
    }
    pthread_mutex_unlock(&requests->lock);
    return rc;
}

static int render_request(const struct fs_node *node, struct gguf_buf *text, struct gguf_error *err)
{
    pthread_mutex_lock(&node->tree->requests->lock);
    gguf_buf_put(text, gguf_buf_str(&((const struct request *)node->object)->text));
    pthread_mutex_unlock(&node->tree->requests->lock);
    return gguf_buf_check(text, err);
}

static int check_request(const struct fs_node *node, struct gguf_str draft, size_t n_checked,
                         struct gguf_error *err)
{
    (void)n_checked;
    return check_room(node->tree, name_of(node), draft.n_bytes, err);
}

static int save_request(const struct fs_node *node, struct gguf_str text, struct gguf_error *err)
{
    return submit(node->tree, name_of(node), text, err);
}

/* It is asked again, since the new name may be of the other kind. */
static int rename_request(const struct fs_node *node, struct gguf_str name, struct gguf_error *err)
{
    struct gguf_buf text = {0};
    int rc = render_request(node, &text, err);
    if (rc == 0)
        rc = submit(node->tree, name.bytes, gguf_buf_str(&text), err);
    gguf_buf_free(&text);
    return rc < 0 ? (rc == -EINVAL ? -EPERM : rc) : remove_request(node, err);
}

static const struct fs_kind request_kind = {
    FS_TEXT, .text = {.render = render_request, .check = check_request, .save = save_request},
    .remove = remove_request, .rename = rename_request};

static int check_new_request(const struct fs_node *dir, const struct fs_new_file *file,
                             struct gguf_str draft, size_t n_checked, struct gguf_error *err)
{
    (void)n_checked;
    return check_room(dir->tree, file->name.bytes, draft.n_bytes, err);
}

static int make_request(const struct fs_node *dir, const struct fs_new_file *file,
                        struct gguf_str text, struct gguf_error *err)
{
    return submit(dir->tree, file->name.bytes, text, err);
}

/* ---- responses/ ---- */

static const struct fs_kind answer_kind, output_kind;

struct reader {
    struct infer_response *response;
    enum infer_output output; /* only of an output, as are the next two */
    struct infer_array array;
    struct gguf_buf header;
};

static int open_reader(const struct fs_node *node, void **out, struct gguf_error *err)
{
    struct reader *reader = calloc(1, sizeof *reader);
    if (!reader)
        return gguf_fail_memory(err);
    const struct request *request = node->object;
    pthread_mutex_lock(&node->tree->requests->lock);
    reader->response = request->response ? infer_response_ref(request->response) : NULL;
    pthread_mutex_unlock(&node->tree->requests->lock);
    reader->output = (enum infer_output)node->index;
    if (!reader->response) {
        free(reader);
        return -ESTALE; /* on which the kernel looks the name up again */
    }
    *out = reader;
    return 0;
}

static void close_reader(void *context)
{
    struct reader *reader = context;
    infer_response_unref(reader->response);
    gguf_buf_free(&reader->header);
    free(reader);
}

static ssize_t read_answer(void *context, uint64_t offset, void *bytes, size_t n_bytes,
                           struct gguf_error *err)
{
    return infer_response_read(((struct reader *)context)->response, offset, bytes, n_bytes, err);
}

static int fetch_output(struct reader *reader, struct gguf_error *err)
{
    if (reader->header.n_bytes > 0)
        return gguf_buf_check(&reader->header, err);
    int rc = infer_response_output(reader->response, reader->output, &reader->array, err);
    if (rc == 0)
        gguf_npy_put_header(&reader->header, NULL, reader->array.dims, reader->array.n_dims);
    return rc < 0 ? rc : gguf_buf_check(&reader->header, err);
}

/* A short read would pass for the end with programs that know the size. */
static ssize_t read_output(void *context, uint64_t offset, void *bytes, size_t n_bytes,
                           struct gguf_error *err)
{
    struct reader *reader = context;
    int rc = fetch_output(reader, err);
    if (rc < 0)
        return rc;
    const struct gguf_str parts[] = {
        gguf_buf_str(&reader->header),
        {(char *)reader->array.values, reader->array.n_values * sizeof(float)}};
    size_t n_read = 0;
    for (size_t i = 0; i < GGUF_COUNT(parts); i++) {
        size_t start = GGUF_MIN(offset, parts[i].n_bytes);
        size_t n_taken = GGUF_MIN(n_bytes - n_read, parts[i].n_bytes - start);
        memcpy((char *)bytes + n_read, parts[i].bytes + start, n_taken);
        n_read += n_taken;
        offset -= start;
    }
    return (ssize_t)n_read;
}

static bool is_under_way(void *context)
{
    return !infer_response_state(((struct reader *)context)->response).has_ended;
}

/* It is 0 until the end, since some programs would take a part's size for that of the whole. */
static uint64_t measure(const struct fs_node *node)
{
    void *context;
    if (open_reader(node, &context, NULL) < 0)
        return 0;
    struct reader *reader = context;
    uint64_t n_bytes = 0;
    if (node->kind == &answer_kind && !is_under_way(reader))
        n_bytes = infer_response_state(reader->response).n_bytes;
    else if (node->kind == &output_kind && fetch_output(reader, NULL) == 0)
        n_bytes = reader->header.n_bytes + reader->array.n_values * sizeof(float);
    close_reader(reader);
    return n_bytes;
}

static int64_t date(const struct fs_node *node)
{
    const struct request *request = node->object;
    return request->time.tv_sec * GGUF_NANOSECONDS + request->time.tv_nsec;
}

static const struct fs_kind answer_kind = {
    FS_STREAM,
    .stream = {measure, open_reader, read_answer, close_reader, .is_sequential = is_under_way},
    .time = date, .remove = remove_request};
static const struct fs_kind output_kind = {
    FS_STREAM, .stream = {measure, open_reader, read_output, close_reader}, .time = date};

/* Returns false if the request did not ask for it. */
static bool name_output(const struct request *request, enum infer_output output,
                        char name[NAME_MAX + 1])
{
    return infer_response_has_output(request->response, output) &&
           snprintf(name, NAME_MAX + 1, "%.*s.%s.npy",
                    (int)(strrchr(request->name, '.') - request->name), request->name,
                    infer_output_names[output]) > 0;
}

/* ---- Both directories ---- */

static void list(const struct fs_node *dir, struct fs_listing *listing)
{
    struct fs_requests *requests = dir->tree->requests;
    char name[NAME_MAX + 1];
    pthread_mutex_lock(&requests->lock);
    const struct request *request;
    TAILQ_FOREACH (request, &requests->all, among_all) {
        for (int i = 0; dir->kind == &fs_responses_kind && i < INFER_N_OUTPUTS; i++)
            if (name_output(request, i, name))
                fs_listing_add(listing, name, &output_kind);
        fs_listing_add(listing, request->name, dir->kind->directory.item_kind);
    }
    pthread_mutex_unlock(&requests->lock);
}

static bool find_output(struct request *request, const char *name, struct fs_node *child)
{
    char own[NAME_MAX + 1];
    for (int i = 0; i < INFER_N_OUTPUTS; i++) {
        if (name_output(request, i, own) && strcmp(own, name) == 0) {
            become(child, &output_kind, request);
            child->index = (size_t)i;
            return true;
        }
    }
    return false;
}

static bool find(const struct fs_node *dir, const char *name, struct fs_node *child)
{
    struct fs_requests *requests = dir->tree->requests;
    pthread_mutex_lock(&requests->lock);
    struct request *request = find_request(requests, name);
    if (request)
        become(child, dir->kind->directory.item_kind, request);
    else if (dir->kind == &fs_responses_kind)
        TAILQ_FOREACH (request, &requests->all, among_all)
            if (find_output(request, name, child))
                break;
    pthread_mutex_unlock(&requests->lock);
    return request != NULL;
}

const struct fs_kind fs_requests_kind = {FS_DIRECTORY,
                                         .directory = {.item_kind = &request_kind,
                                                       .list = list,
                                                       .find = find,
                                                       .check_name = check_name,
                                                       .check_file = check_new_request,
                                                       .make_file = make_request,
                                                       .allows_scratch = true}};
const struct fs_kind fs_responses_kind = {
    FS_DIRECTORY, .directory = {.item_kind = &answer_kind, .list = list, .find = find}};
