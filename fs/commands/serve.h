/* The server's options, which a mount takes too. */
#ifndef FS_COMMANDS_SERVE_H
#define FS_COMMANDS_SERVE_H

#include "fs/commands/command.h"
#include "fs/http/server.h"

extern const struct fs_command_option fs_server_options[];

/* The server that the call's options describe. Returns as a command does. */
int fs_new_server(const struct fs_call *call, struct fs_server **out, struct gguf_error *err);
/* Have the allocator give back what a daemon's busiest moment took. */
void fs_tune_for_daemon(void);

#endif
