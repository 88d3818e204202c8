/* ggufs chat: a conversation on a terminal, or with a turn for each line of a pipe. */
#include <locale.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "fs/commands/answer.h"
#include "fs/commands/editor.h"
#include "gguf/text/lines.h"

struct chat {
    struct fs_subject *subject;
    struct infer_conversation *conversation;
    struct fs_editor *editor; /* NULL without a terminal */
    bool has_ended;
};

static atomic_bool is_interrupted;
static struct fs_tree *_Atomic tree_to_wake;

static void interrupt(int number)
{
    (void)number;
    is_interrupted = true;
    fs_tree_wake(tree_to_wake);
}

/* ---- Commands. Any other message that starts with a slash is for the model ---- */

static struct gguf_str take_word(struct gguf_str *rest)
{
    *rest = gguf_str_trim(*rest);
    struct gguf_str word = {rest->bytes, 0};
    while (word.n_bytes < rest->n_bytes && !strchr(" \t\r\n=", rest->bytes[word.n_bytes]))
        word.n_bytes++;
    *rest =
        gguf_str_trim((struct gguf_str){rest->bytes + word.n_bytes, rest->n_bytes - word.n_bytes});
    return word;
}

static int reset(struct chat *chat, struct gguf_str rest, struct gguf_error *err)
{
    (void)rest, (void)err;
    infer_conversation_reset(chat->conversation);
    return 0;
}

static int set(struct chat *chat, struct gguf_str rest, struct gguf_error *err)
{
    struct gguf_str name = take_word(&rest);
    if (gguf_str_starts(rest, "="))
        rest = gguf_str_trim((struct gguf_str){rest.bytes + 1, rest.n_bytes - 1});
    for (size_t i = 0; i < infer_n_options(); i++)
        if (gguf_str_is_word(name, infer_option_info(i)->name))
            return infer_conversation_set_option(chat->conversation, i, rest, err);
    return gguf_fail(err, -EINVAL, "there is no option %s for inference; see ggufs chat --help",
                     gguf_quote(name).text);
}

static int end(struct chat *chat, struct gguf_str rest, struct gguf_error *err)
{
    (void)rest, (void)err;
    chat->has_ended = true;
    return 0;
}

static int help(struct chat *chat, struct gguf_str rest, struct gguf_error *err);

static const struct command {
    const char *name;
    const char *arguments; /* NULL if it takes none */
    const char *help;
    int (*run)(struct chat *chat, struct gguf_str rest, struct gguf_error *err);
} commands[] = {
    {"/reset", NULL, "forget the conversation", reset},
    {"/set", "NAME VALUE", "set an option, such as temperature; no VALUE unsets it", set},
    {"/exit", NULL, "end the chat, as Ctrl-D does", end},
    {"/help", NULL, "show this", help},
};

static int help(struct chat *chat, struct gguf_str rest, struct gguf_error *err)
{
    (void)chat, (void)rest, (void)err;
    for (const struct command *row = commands; row < commands + GGUF_COUNT(commands); row++)
        fprintf(stderr, "%-*s %-*s%s\n", row->arguments ? 0 : 6, row->name,
                row->arguments ? 13 : 11, row->arguments ? row->arguments : "", row->help);
    fputs("Alt-Enter starts another line, and a paste is one message.\n"
          "Up and Ctrl-R bring back earlier messages.\n",
          stderr);
    return 0;
}

/* ---- Turns ---- */

static int answer(struct chat *chat, struct gguf_str message, struct gguf_error *err)
{
    static const char remedy[] = "type /reset to start again, or /set context N to make room";
    is_interrupted = false;
    int rc = fs_show_answer(chat->subject, chat->conversation, INFER_CHAT, message, &is_interrupted,
                            err);
    if (rc == FS_AT_FULL_CONTEXT)
        fprintf(stderr, "ggufs: the answer ends because the context is full; %s\n", remedy);
    if (rc == FS_AT_MAX_TOKENS && chat->editor)
        fputs("ggufs: the answer was cut off by max_tokens; /set max_tokens -1 lifts the limit\n",
              stderr);
    /* The conversation's own remedy is for a mount. */
    if (rc < 0 && strstr(err->message, "reset to ctl"))
        gguf_error_set(err, "%.*s; %s", (int)strcspn(err->message, ";"), err->message, remedy);
    if (rc >= 0 && chat->editor)
        fputc('\n', stderr);
    return GGUF_MIN(rc, 0);
}

static int take_turn(struct chat *chat, struct gguf_str message, struct gguf_error *err)
{
    struct gguf_str rest = gguf_skip_mark(message);
    if (gguf_str_trim(rest).n_bytes == 0)
        return 0;
    struct gguf_str word = take_word(&rest);
    for (const struct command *row = commands; row < commands + GGUF_COUNT(commands); row++)
        if (gguf_str_is_word(word, row->name) && (row->arguments || rest.n_bytes == 0))
            return row->run(chat, rest, err);
    return answer(chat, message, err);
}

/* Returns as fs_editor_read does. */
static int read_line(struct gguf_buf *line, struct gguf_error *err)
{
    for (int byte = 0; byte != '\n' && !line->failed && (byte = getchar()) != EOF;) {
        gguf_buf_putc(line, (char)byte);
        if (line->n_bytes > INFER_MAX_MESSAGE_BYTES)
            return gguf_fail(err, -EFBIG,
                             "a line of standard input is longer than the limit of %zu bytes",
                             INFER_MAX_MESSAGE_BYTES);
    }
    if (ferror(stdin))
        return gguf_fail_errno(err, "cannot read standard input");
    struct gguf_str text = gguf_buf_str(line);
    int rc = line->failed ? gguf_fail_memory(err) : gguf_lines_start(&text, err);
    return rc < 0 ? rc : line->n_bytes > 0;
}

/* A failed turn ends nothing, but a script learns of it from the exit status. */
static int take_turns(struct chat *chat, struct gguf_error *err)
{
    struct gguf_buf *message = &chat->subject->input;
    bool has_failed = false;
    while (!chat->has_ended) {
        gguf_buf_cut(message, 0);
        int rc =
            chat->editor ? fs_editor_read(chat->editor, message, err) : read_line(message, err);
        if (rc < 0)
            return rc;
        if (rc == 0)
            break;
        struct gguf_error failure;
        rc = take_turn(chat, gguf_buf_str(message), &failure);
        if (rc < 0 && ferror(stdout))
            return gguf_fail(err, rc, "%s", failure.message);
        if (rc < 0)
            fprintf(stderr, "ggufs: %s\n", failure.message);
        has_failed |= rc < 0;
    }
    return has_failed && !chat->editor ? FS_EXIT_FAILURE : 0;
}

static int converse(struct fs_subject *subject, struct gguf_error *err)
{
    struct chat chat = {.subject = subject};
    int rc = fs_new_conversation(subject, &chat.conversation, err);
    if (rc == 0 && isatty(STDIN_FILENO) && isatty(STDERR_FILENO))
        rc = fs_editor_new(&chat.editor, err);
    if (chat.editor) {
        tree_to_wake = subject->tree;
        sigaction(SIGINT, &(struct sigaction){.sa_handler = interrupt, .sa_flags = SA_RESTART},
                  NULL);
        fputs("Ctrl-C ends an answer, Ctrl-D the chat, and /help says more.\n", stderr);
    }
    if (rc == 0)
        rc = take_turns(&chat, err);
    if (chat.editor)
        signal(SIGINT, SIG_DFL);
    fs_editor_free(chat.editor);
    infer_conversation_unref(chat.conversation);
    return rc;
}

static int run(const struct fs_call *call, struct gguf_error *err)
{
    /* Models read UTF-8 whatever the locale is. This must precede every thread. */
    setlocale(LC_CTYPE, "C.UTF-8");
    return fs_with_subject(call, converse, err);
}

const struct fs_command fs_chat_command = {
    .name = "chat",
    .arguments = "MODEL",
    .summary = "talk with the model in a terminal",
    .run = run,
};
