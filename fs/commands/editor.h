/* Reading messages from a terminal, with line editing and a history that lasts as long as this. */
#ifndef FS_COMMANDS_EDITOR_H
#define FS_COMMANDS_EDITOR_H

#include "gguf/base/error.h"

struct fs_editor;

/* It reads standard input and draws on standard error. LC_CTYPE must be UTF-8 already. */
int fs_editor_new(struct fs_editor **out, struct gguf_error *err);
void fs_editor_free(struct fs_editor *editor);

/* Prompt, and append what was entered, with its final newline. It may have several lines. Returns
 * 1, or 0 for Ctrl-D. A signal that has a handler gives up the line and appends nothing. */
int fs_editor_read(struct fs_editor *editor, struct gguf_buf *message, struct gguf_error *err);

#endif
