/* ggufs batch: a request on each line of standard input, and its answer on the same line of the
 * output. Lines are sent as they come and answered as they end, so it also serves as a coprocess.
 */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "fs/commands/subject.h"
#include "gguf/text/json_text.h"
#include "gguf/text/json_value.h"
#include "gguf/text/lines.h"

enum {
    /* Lines under way. They are many, so that one long answer holds up few others. */
    WINDOW = 1024,
    CHUNK_BYTES = 65536,
    QUEUE_IS_FULL = 429,
};

struct line {
    struct infer_response *response; /* NULL for a blank one */
    struct gguf_error failure;
};

struct batch {
    struct fs_subject *subject;
    struct gguf_buf *input;
    size_t n_taken; /* bytes of that */
    bool is_at_end;
    bool is_held_up; /* by a full queue, until the next answer */
    bool shows_progress;
    size_t n_sent, n_written, n_failed, n_cut;
    struct line lines[WINDOW];
};

/* ---- In ---- */

static void keep_failure(void *line, const char *name, const char *message)
{
    (void)name;
    gguf_error_set(&((struct line *)line)->failure, "%s", message);
}

static int send_line(struct batch *batch, struct gguf_str text, struct gguf_error *err)
{
    struct fs_subject *subject = batch->subject;
    struct line *line = &batch->lines[batch->n_sent % WINDOW];
    *line = (struct line){0};
    int rc = gguf_lines_start(&text, err);
    struct gguf_str content = gguf_str_trim(text);
    struct infer_call call = {
        .kind = gguf_json_starts(content, '{') ? INFER_ANY_BODY : INFER_PLAIN_BODY,
        .body = content,
        .options = subject->options,
        .snapshot = subject->snapshot,
        .model = subject->tree->model_name,
        .failed = keep_failure,
        .context = line,
    };
    if (rc == 0 && memchr(content.bytes, '\r', content.n_bytes))
        rc = gguf_fail(err, -EBADMSG,
                       "it holds a lone CR; end lines with LF, as tr '\\r' '\\n' does");
    if (rc == 0 && content.n_bytes > 0)
        rc = infer_respond(subject->engine, &call, &line->response, err);
    batch->is_held_up = line->response && batch->n_written < batch->n_sent &&
                        infer_response_state(line->response).status == QUEUE_IS_FULL;
    if (batch->is_held_up)
        infer_response_unref(line->response);
    else if (rc == 0)
        batch->n_sent++;
    return rc;
}

static bool has_room(const struct batch *batch)
{
    return !batch->is_held_up && batch->n_sent - batch->n_written < WINDOW;
}

static int send_lines(struct batch *batch, struct gguf_error *err)
{
    while (has_room(batch) && batch->n_taken < batch->input->n_bytes) {
        struct gguf_str text = {batch->input->bytes + batch->n_taken,
                                batch->input->n_bytes - batch->n_taken};
        const char *end = memchr(text.bytes, '\n', text.n_bytes);
        if (!end && text.n_bytes > INFER_MAX_MESSAGE_BYTES)
            return gguf_fail(err, -EFBIG, "it is longer than %zu MiB; shorten it",
                             INFER_MAX_MESSAGE_BYTES >> 20);
        if (!end && !batch->is_at_end)
            break;
        text.n_bytes = end ? (size_t)(end + 1 - text.bytes) : text.n_bytes;
        int rc = send_line(batch, text, err);
        if (rc < 0)
            return rc;
        batch->n_taken += batch->is_held_up ? 0 : text.n_bytes;
    }
    return 0;
}

static int read_more(struct batch *batch, struct gguf_error *err)
{
    struct gguf_buf *input = batch->input;
    if (batch->n_taken > 0) {
        memmove(input->bytes, input->bytes + batch->n_taken, input->n_bytes - batch->n_taken);
        gguf_buf_cut(input, input->n_bytes - batch->n_taken);
        batch->n_taken = 0;
    }
    char bytes[CHUNK_BYTES];
    ssize_t n_read = read(STDIN_FILENO, bytes, sizeof bytes);
    if (n_read < 0)
        return gguf_fail_errno(err, "cannot read standard input");
    batch->is_at_end = n_read == 0;
    gguf_buf_append(input, bytes, (size_t)n_read);
    return gguf_buf_check(input, err);
}

/* ---- Out ---- */

/* JSON has line ends only between its tokens, and stays JSON without them. */
static void put_as_line(struct gguf_buf *out, struct gguf_buf *answer, bool is_json)
{
    gguf_buf_cut(answer, answer->n_bytes - gguf_str_ends(gguf_buf_str(answer), "\n"));
    for (size_t i = 0; is_json && i < answer->n_bytes; i++)
        if (memchr("\n\r\t", answer->bytes[i], 3))
            answer->bytes[i] = ' ';
    if (is_json)
        gguf_json_put_harmless(out, answer);
    else
        gguf_buf_put_escaped_value(out, gguf_buf_str(answer));
}

/* A plain answer that failed leaves its line empty. */
static int write_line(struct batch *batch, struct line *line, struct infer_response_state state,
                      struct gguf_error *err)
{
    struct gguf_buf answer = {0}, out = {0};
    char *bytes = gguf_buf_grow(&answer, state.n_bytes);
    if (bytes && state.n_bytes > 0 &&
        infer_response_read(line->response, 0, bytes, state.n_bytes, err) < 0)
        answer.failed = true;
    out.failed = answer.failed;
    if (!line->failure.message[0] || !state.is_plain)
        put_as_line(&out, &answer, !state.is_plain || state.has_schema);
    gguf_buf_putc(&out, '\n');
    int rc = gguf_buf_check(&out, err);
    if (rc == 0)
        fwrite(out.bytes, 1, out.n_bytes, stdout);
    gguf_buf_free(&answer);
    gguf_buf_free(&out);
    batch->n_written++;
    batch->n_cut += state.was_cut;
    if (line->failure.message[0]) {
        batch->n_failed++;
        fs_clear_progress();
        fprintf(stderr, "ggufs: line %zu: %s\n", batch->n_written, line->failure.message);
    }
    infer_response_unref(line->response);
    return rc;
}

static int write_lines(struct batch *batch, struct gguf_error *err)
{
    int rc = 0;
    while (rc == 0 && batch->n_written < batch->n_sent) {
        struct line *line = &batch->lines[batch->n_written % WINDOW];
        struct infer_response_state state = {.has_ended = true};
        if (line->response)
            state = infer_response_state(line->response);
        if (!state.has_ended)
            break;
        batch->subject->tree->hides_fetching = true;
        batch->is_held_up = false;
        rc = write_line(batch, line, state, err);
    }
    if (batch->shows_progress && batch->subject->tree->hides_fetching)
        fprintf(stderr, "\r%zu of %zu%s answered\033[K", batch->n_written, batch->n_sent,
                batch->is_at_end ? "" : " or more");
    return rc == 0 && fflush(stdout) != 0 ? gguf_fail_errno(err, "cannot write the answers") : rc;
}

/* ---- Both ---- */

/* The lines before one that cannot be read are still answered. */
static int serve(struct batch *batch, struct gguf_error *err)
{
    struct gguf_error unread;
    int reading = 0;
    for (;;) {
        if (reading == 0)
            reading = send_lines(batch, &unread);
        size_t n_before = batch->n_written;
        int rc = write_lines(batch, err);
        if (rc < 0)
            return rc;
        if (batch->n_written > n_before)
            continue;
        if (batch->n_written == batch->n_sent && reading < 0)
            return gguf_fail(err, reading, "line %zu: %s", batch->n_sent + 1, unread.message);
        if (batch->n_written == batch->n_sent && batch->is_at_end)
            return 0;
        bool reads = reading == 0 && !batch->is_at_end && has_room(batch);
        struct pollfd awaited[] = {{batch->subject->tree->wake_fd, POLLIN, 0},
                                   {reads ? STDIN_FILENO : -1, POLLIN, 0}};
        eventfd_t n_wakes;
        poll(awaited, GGUF_COUNT(awaited), -1);
        eventfd_read(awaited[0].fd, &n_wakes);
        if (awaited[1].revents)
            reading = read_more(batch, &unread);
    }
}

static int answer_lines(struct fs_subject *subject, struct gguf_error *err)
{
    struct batch *batch = calloc(1, sizeof *batch);
    if (!batch)
        return gguf_fail_memory(err);
    batch->subject = subject;
    batch->input = &subject->input;
    batch->shows_progress = isatty(STDERR_FILENO) && !isatty(STDOUT_FILENO);
    if (isatty(STDIN_FILENO))
        fputs("ggufs: waiting for a request on each line; Ctrl-D ends\n", stderr);
    int rc = serve(batch, err);
    for (size_t i = batch->n_written; i < batch->n_sent; i++)
        infer_response_unref(batch->lines[i % WINDOW].response);
    fs_clear_progress();
    if (batch->n_cut > 0)
        fprintf(stderr, "ggufs: max_tokens or the end of the context cut off %zu of %zu answers\n",
                batch->n_cut, batch->n_written);
    if (rc == 0 && batch->n_failed > 0)
        rc = gguf_fail(err, FS_EXIT_FAILURE, "%zu of %zu lines failed", batch->n_failed,
                       batch->n_written);
    free(batch);
    return rc;
}

static int run(const struct fs_call *call, struct gguf_error *err)
{
    return fs_with_subject(call, answer_lines, err);
}

const struct fs_command fs_batch_command = {
    .name = "batch",
    .arguments = "MODEL",
    .summary = "answer each line of standard input, a prompt or a JSON request, with one line",
    .run = run,
};
