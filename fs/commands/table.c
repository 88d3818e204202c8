/* The table of commands. */
#include "fs/commands/table.h"

extern const struct fs_command fs_ls_command, fs_cat_command, fs_put_command, fs_rm_command,
    fs_mv_command, fs_cp_command, fs_ctl_command, fs_check_command, fs_run_command,
    fs_tokenize_command, fs_render_command, fs_perplexity_command, fs_bench_command,
    fs_pull_command, fs_diff_command, fs_batch_command, fs_chat_command, fs_serve_command;

const struct fs_command *const fs_commands[] = {
    &fs_mount_command,      &fs_ls_command,    &fs_cat_command,      &fs_put_command,
    &fs_rm_command,         &fs_mv_command,    &fs_cp_command,       &fs_ctl_command,
    &fs_check_command,      &fs_diff_command,  &fs_run_command,      &fs_chat_command,
    &fs_batch_command,      &fs_serve_command, &fs_tokenize_command, &fs_render_command,
    &fs_perplexity_command, &fs_bench_command, &fs_pull_command,     NULL,
};
