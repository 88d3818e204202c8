/* All the commands. */
#ifndef FS_COMMANDS_TABLE_H
#define FS_COMMANDS_TABLE_H

#include "fs/commands/command.h"

/* Runs when the first argument names no other. Its name is empty. */
extern const struct fs_command fs_mount_command;
/* In the order of --help, ended by NULL. */
extern const struct fs_command *const fs_commands[];

#endif
