/* Scoring a text file, for perplexity and for diff --text. */
#ifndef FS_COMMANDS_PERPLEXITY_H
#define FS_COMMANDS_PERPLEXITY_H

#include "fs/commands/command.h"
#include "infer/infer.h"

extern const struct fs_command_option fs_scoring_options[];

/* infer_perplexity, with the call's options and with progress. Returns as a command does. */
int fs_score_file(const struct fs_call *call, const char *path, struct infer_perplexity *result,
                  struct gguf_error *err);

#endif
