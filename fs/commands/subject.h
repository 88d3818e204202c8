/* What the inference commands work on: a model, the options of -o, and the command's own counts. */
#ifndef FS_COMMANDS_SUBJECT_H
#define FS_COMMANDS_SUBJECT_H

#include "fs/commands/command.h"
#include "infer/infer.h"

struct fs_subject {
    const struct fs_call *call;
    struct fs_tree *tree;
    struct gguf_snapshot *snapshot;
    struct infer_options *options;
    struct infer_engine *engine;
    struct gguf_buf input;  /* empty, for the work to use */
    struct gguf_buf output; /* printed if the work succeeds */
};

/* Open the model, call `work`, and close it again. */
int fs_with_subject(const struct fs_call *call,
                    int (*work)(struct fs_subject *subject, struct gguf_error *err),
                    struct gguf_error *err);

/* Read one of the command's own options, if it was given. Returns 0 or FS_EXIT_USAGE. */
int fs_count_option(const struct fs_call *call, const char *name, size_t min, size_t *count,
                    struct gguf_error *err);

#endif
