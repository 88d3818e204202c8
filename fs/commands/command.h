/* The contract of a subcommand. main parses -o, --help and --version and counts the arguments. */
#ifndef FS_COMMANDS_COMMAND_H
#define FS_COMMANDS_COMMAND_H

#include "fs/tree/tree.h"

enum {
    FS_EXIT_FAILURE = 1,
    FS_EXIT_USAGE = 2
};

#define FS_MAX_FLAGS 4

struct fs_call {
    const char *model_path;
    int n_arguments; /* after MODEL */
    char **arguments;
    const struct fs_options *options;
    bool foreground; /* -f */
    /* In the order of the command's own flags: NULL if not given, else its value or "". */
    const char *flags[FS_MAX_FLAGS];
};

/* What one command takes through -o, where fs_options_find gives its value, or as --name. */
struct fs_command_option {
    const char *name;
    const char *value; /* for --help: "N"; NULL for a flag that takes none */
    const char *help;
};

/* `options` are ended by {0}, and may be NULL. */
static inline bool fs_is_among_options(const struct fs_command_option *options, const char *name)
{
    while (options && options->name && strcmp(options->name, name) != 0)
        options++;
    return options && options->name;
}

struct fs_command {
    const char *name;
    const char *arguments; /* for --help: "MODEL [PROMPT]" */
    const char *summary;   /* one line, with no capital or full stop */
    int min_arguments;     /* after MODEL */
    int max_arguments;
    const struct fs_command_option *options; /* ended by {0}; may be NULL */
    struct fs_command_option flags[FS_MAX_FLAGS];
    bool edits_model; /* otherwise options->read_only is set */
    /* Returns an exit status, or a negative errno for status 1. main prints the message, if one
     * was set, and reports a failure to write standard output. */
    int (*run)(const struct fs_call *call, struct gguf_error *err);
};

#define fs_fail_needs_mount(err)                                                                   \
    gguf_fail(err, -ENOTSUP, "this lasts only as long as a mount; use ggufs run and -o")

/* Append all of a file, or of standard input if `path` is NULL. Fails past max_bytes. */
int fs_read_input(const char *path, size_t max_bytes, struct gguf_buf *out, struct gguf_error *err);

#endif
