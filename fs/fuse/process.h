/* Who sent a request, as /proc tells. FUSE names the thread, or 0 if that is in a namespace that
 * the daemon cannot see. */
#ifndef FS_FUSE_PROCESS_H
#define FS_FUSE_PROCESS_H

#include <stdbool.h>
#include <sys/types.h>

/* 0 if it is not known. */
pid_t fs_process_of(pid_t thread);
/* Whether a signal is ending it, so that it is the kernel that closes its files. */
bool fs_process_is_killed(pid_t thread);
/* Whether it has ended, or is being asked to, so that it should wait for no server. */
bool fs_process_has_given_up(pid_t thread);

#endif
