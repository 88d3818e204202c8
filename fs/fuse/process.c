/* Reading a thread's status and stat. */
#include "fs/fuse/process.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    /* Of stat, as proc(5) numbers its fields. The second is the name, in parentheses. */
    FLAGS_FIELD = 9,
    EXIT_CODE_FIELD = 52,
    FLAG_EXITING = 4,
};

struct text {
    char bytes[4096];
};

static struct text read_start(pid_t thread, const char *name)
{
    struct text text = {""};
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", (int)thread, name);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return text;
    if (read(fd, text.bytes, sizeof text.bytes - 1) < 0)
        text.bytes[0] = '\0';
    close(fd);
    return text;
}

static uint64_t number_of(const struct text *status, const char *label, int base)
{
    const char *line = strstr(status->bytes, label);
    return line ? strtoull(line + strlen(label), NULL, base) : 0;
}

pid_t fs_process_of(pid_t thread)
{
    struct text status = read_start(thread, "status");
    return (pid_t)number_of(&status, "\nTgid:", 10);
}

/* FUSE's own interrupts would not do. None comes for a read through the page cache, and for the
 * others one comes with any signal, though programs expect no EINTR of a file for a mere timer. */
bool fs_process_has_given_up(pid_t thread)
{
    const uint64_t endings = 1 << (SIGHUP - 1) | 1 << (SIGINT - 1) | 1 << (SIGQUIT - 1) |
                             1 << (SIGKILL - 1) | 1 << (SIGTERM - 1);
    if (thread <= 0)
        return false;
    struct text status = read_start(thread, "status");
    uint64_t pending = number_of(&status, "\nSigPnd:", 16) | number_of(&status, "\nShdPnd:", 16);
    return (pending & ~number_of(&status, "\nSigBlk:", 16) & endings) ||
           (kill(thread, 0) < 0 && errno == ESRCH);
}

static long field_of(const struct text *stat, int number)
{
    const char *at = strrchr(stat->bytes, ')');
    for (int i = 2; at && i < number; i++)
        at = strchr(at + 1, ' ');
    return at ? strtol(at, NULL, 10) : 0;
}

bool fs_process_is_killed(pid_t thread)
{
    struct text stat = read_start(thread, "stat");
    return (field_of(&stat, FLAGS_FIELD) & FLAG_EXITING) &&
           WIFSIGNALED(field_of(&stat, EXIT_CODE_FIELD));
}
