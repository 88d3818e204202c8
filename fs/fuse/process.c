/* Reading a thread's status and stat. */
#include "fs/fuse/process.h"

#include <fcntl.h>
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
    char bytes[2048];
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

pid_t fs_process_of(pid_t thread)
{
    static const char label[] = "\nTgid:";
    struct text status = read_start(thread, "status");
    const char *line = strstr(status.bytes, label);
    return line ? (pid_t)strtol(line + strlen(label), NULL, 10) : 0;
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
