/* libedit, taught to take a paste as text. In "bracketed paste" mode a terminal sends marks around
 * what is pasted, so its newlines need not be taken for Enter, nor its tabs for commands. */
#include "fs/commands/editor.h"

#include <histedit.h>
#include <stdio.h>
#include <stdlib.h>

#include "infer/infer.h"

#define BRACKETS_ON "\033[?2004h"
#define BRACKETS_OFF "\033[?2004l"
#define PASTE_START "\033[200~"
#define PASTE_END L"\033[201~"
#define MAX_HISTORY 1000

struct fs_editor {
    EditLine *line;
    History *history;
    bool has_brackets;
    bool is_dropped; /* the message that was being typed */
};

static char *prompt(EditLine *line)
{
    (void)line;
    return "> ";
}

static unsigned char insert_newline(EditLine *line, int key)
{
    (void)key;
    return el_winsertstr(line, L"\n") == 0 ? CC_REFRESH : CC_ERROR;
}

static unsigned char drop_message(EditLine *line, int key)
{
    (void)key;
    struct fs_editor *editor;
    el_get(line, EL_CLIENTDATA, &editor);
    editor->is_dropped = true;
    return CC_EOF;
}

/* Read up to the end mark, whatever happens, or the rest would be typed. libedit has the terminal
 * swap CR and LF, so CRLF arrives as LFCR. A paste past the limit is refused whole. */
static unsigned char insert_paste(EditLine *line, int key)
{
    (void)key;
    struct gguf_buf text = {0}; /* of wchar_t */
    size_t n_marked = 0;
    for (wchar_t next, last = 0; PASTE_END[n_marked] && el_wgetc(line, &next) == 1; last = next) {
        n_marked = next == PASTE_END[n_marked] ? n_marked + 1 : next == PASTE_END[0];
        text.failed |= text.n_bytes / sizeof next > INFER_MAX_MESSAGE_BYTES;
        if (next != L'\0' && (next != L'\r' || last != L'\n'))
            gguf_buf_append(&text, next == L'\r' ? L"\n" : &next, sizeof next);
    }
    bool is_whole = !text.failed && !PASTE_END[n_marked];
    if (is_whole) {
        wchar_t *characters = (wchar_t *)text.bytes;
        characters[text.n_bytes / sizeof *characters - n_marked] = L'\0';
        is_whole = !characters[0] || el_winsertstr(line, characters) == 0;
    }
    gguf_buf_free(&text);
    return is_whole ? CC_REFRESH : CC_ERROR;
}

static void bind_keys(EditLine *line)
{
    static const char *const bindings[][2] = {
        {PASTE_START, "paste"},
        {"\033\r", "new-line"},
        {"\033\n", "new-line"},
        {"\t", "ed-insert"},
        {"^C", "drop"},
        {"^R", "em-inc-search-prev"},
        {"^W", "ed-delete-prev-word"},
        {"\033[3~", "ed-delete-next-char"},
        {"\033[1~", "ed-move-to-beg"},
        {"\033[4~", "ed-move-to-end"},
        {"\033[1;5C", "em-next-word"},
        {"\033[1;5D", "ed-prev-word"},
    };
    el_set(line, EL_EDITOR, "emacs");
    el_wset(line, EL_ADDFN, L"paste", L"Insert what is pasted", insert_paste);
    el_wset(line, EL_ADDFN, L"new-line", L"Start another line", insert_newline);
    el_wset(line, EL_ADDFN, L"drop", L"Drop the message", drop_message);
    /* Ctrl-C is a key here, since libedit misses a signal that comes between two reads. */
    el_set(line, EL_SETTY, "-d", "-intr", NULL);
    for (size_t i = 0; i < GGUF_COUNT(bindings); i++)
        el_set(line, EL_BIND, bindings[i][0], bindings[i][1], NULL);
    el_source(line, NULL);
}

int fs_editor_new(struct fs_editor **out, struct gguf_error *err)
{
    struct fs_editor *editor = malloc(sizeof *editor);
    if (!editor)
        return gguf_fail_memory(err);
    const char *terminal = getenv("TERM");
    *editor = (struct fs_editor){
        .line = el_init("ggufs", stdin, stderr, stderr),
        .history = history_init(),
        .has_brackets = terminal && strcmp(terminal, "dumb") != 0,
    };
    if (!editor->line || !editor->history) {
        fs_editor_free(editor);
        return gguf_fail_memory(err);
    }
    HistEvent event;
    history(editor->history, &event, H_SETSIZE, MAX_HISTORY);
    history(editor->history, &event, H_SETUNIQUE, 1);
    el_set(editor->line, EL_HIST, history, editor->history);
    el_set(editor->line, EL_PROMPT, prompt);
    el_set(editor->line, EL_SIGNAL, 1);
    el_set(editor->line, EL_CLIENTDATA, editor);
    bind_keys(editor->line);
    *out = editor;
    return 0;
}

void fs_editor_free(struct fs_editor *editor)
{
    if (!editor)
        return;
    if (editor->line)
        el_end(editor->line);
    if (editor->history)
        history_end(editor->history);
    free(editor);
}

int fs_editor_read(struct fs_editor *editor, struct gguf_buf *message, struct gguf_error *err)
{
    int n_read;
    editor->is_dropped = false;
    /* Before the prompt shows, or keys that follow it at once would be cooked. */
    el_set(editor->line, EL_PREP_TERM, 1);
    fputs(editor->has_brackets ? BRACKETS_ON : "", stderr);
    const char *text = el_gets(editor->line, &n_read);
    bool is_interrupted = editor->is_dropped || (n_read < 0 && errno == EINTR);
    fputs(editor->has_brackets ? BRACKETS_OFF : "", stderr);
    if (!text) {
        fputc('\n', stderr);
        return is_interrupted;
    }
    gguf_buf_puts(message, text);
    HistEvent event;
    if (gguf_str_trim(gguf_str_of(text)).n_bytes > 0)
        history(editor->history, &event, H_ENTER, text);
    return message->failed ? gguf_fail_memory(err) : 1;
}
