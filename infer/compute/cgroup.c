/* /proc/self/cgroup names our group in each hierarchy, and the table of mounts says where that is.
 * A container often mounts only its own part of a hierarchy. */
#include "infer/compute/cgroup.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "gguf/base/bytes.h"

/* The number that follows `label` in the file. 0 if there is none, as for "max" and -1. */
static uint64_t read_number(const char *folder, const char *name, const char *label)
{
    char path[3 * PATH_MAX], text[4096] = "";
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    (void)!fread(text, 1, sizeof text - 1, file);
    (void)fclose(file);
    const char *found = strstr(text, label);
    long long number = found ? strtoll(found + strlen(label), NULL, 10) : 0;
    return number > 0 ? (uint64_t)number : 0;
}

static void tighten(uint64_t *limit, uint64_t amount, uint64_t unit)
{
    if (amount > 0 && unit > 0)
        *limit = GGUF_MIN(*limit, (amount - 1) / unit + 1);
}

static void read_unified(const char *folder, struct infer_cgroup_limits *limits)
{
    tighten(&limits->memory_bytes, read_number(folder, "memory.max", ""), 1);
    tighten(&limits->memory_bytes, read_number(folder, "memory.high", ""), 1);
    tighten(&limits->n_cpus, read_number(folder, "cpu.max", ""),
            read_number(folder, "cpu.max", " "));
}

static void read_memory(const char *folder, struct infer_cgroup_limits *limits)
{
    tighten(&limits->memory_bytes, read_number(folder, "memory.limit_in_bytes", ""), 1);
    /* This one covers the ancestors that are not mounted. */
    tighten(&limits->memory_bytes, read_number(folder, "memory.stat", "hierarchical_memory_limit"),
            1);
}

static void read_cpu(const char *folder, struct infer_cgroup_limits *limits)
{
    tighten(&limits->n_cpus, read_number(folder, "cpu.cfs_quota_us", ""),
            read_number(folder, "cpu.cfs_period_us", ""));
}

static const struct hierarchy {
    const char *type;       /* of the file system */
    const char *controller; /* version 2 names none */
    void (*read)(const char *folder, struct infer_cgroup_limits *limits);
} hierarchies[] = {
    {"cgroup2", "", read_unified},
    {"cgroup", "memory", read_memory},
    {"cgroup", "cpu", read_cpu},
};

static bool is_listed(const char *word, char *list)
{
    while (list)
        if (strcmp(strsep(&list, ","), word) == 0)
            return true;
    return false;
}

/* A line is "4:cpu,cpuacct:/path". */
static bool find_group(const struct hierarchy *hierarchy, char group[PATH_MAX])
{
    FILE *file = fopen("/proc/self/cgroup", "re");
    if (!file)
        return false;
    bool is_found = false;
    for (char line[PATH_MAX]; !is_found && fgets(line, sizeof line, file);) {
        char *rest = line;
        strsep(&rest, ":");
        is_found = is_listed(hierarchy->controller, strsep(&rest, ":")) && rest;
        if (is_found)
            strcpy(group, strsep(&rest, "\n"));
    }
    (void)fclose(file);
    return is_found;
}

/* The table writes a blank or a backslash as \NNN, and systemd's names are full of the latter. */
static char *unescape(char *path)
{
    for (char *at = path; (at = strchr(at, '\\')) && strlen(at) >= 4; at++) {
        *at = (char)strtol((char[]){at[1], at[2], at[3], '\0'}, NULL, 8);
        memmove(at + 1, at + 4, strlen(at + 4) + 1);
    }
    return path;
}

/* A line is "ID PARENT DEVICE ROOT PLACE FLAGS... - TYPE SOURCE OPTIONS". */
static void read_mount(const struct hierarchy *hierarchy, const char *group, const char *line,
                       struct infer_cgroup_limits *limits)
{
    char type[16], options[256], root[1024], place[1024], folder[2 * PATH_MAX];
    const char *tail = strstr(line, " - ");
    if (!tail || sscanf(tail, " - %15s %*s %255s", type, options) != 2 ||
        strcmp(type, hierarchy->type) != 0 ||
        (hierarchy->controller[0] && !is_listed(hierarchy->controller, options)) ||
        sscanf(line, "%*s %*s %*s %1023s %1023s", root, place) != 2)
        return;
    size_t n_above = strcmp(unescape(root), "/") == 0 ? 0 : strlen(root);
    if (strncmp(group, root, n_above) != 0 || (group[n_above] != '/' && group[n_above] != '\0'))
        return;
    snprintf(folder, sizeof folder, "%s%s/", unescape(place), group + n_above);
    for (char *end; (end = strrchr(folder + strlen(place), '/'));) {
        *end = '\0';
        hierarchy->read(folder, limits);
    }
}

struct infer_cgroup_limits infer_cgroup_limits(void)
{
    struct infer_cgroup_limits limits = {UINT64_MAX, UINT64_MAX};
    char group[PATH_MAX], line[PATH_MAX];
    for (size_t i = 0; i < GGUF_COUNT(hierarchies); i++) {
        FILE *table =
            find_group(&hierarchies[i], group) ? fopen("/proc/self/mountinfo", "re") : NULL;
        if (!table)
            continue;
        while (fgets(line, sizeof line, table))
            read_mount(&hierarchies[i], group, line, &limits);
        (void)fclose(table);
    }
    return limits;
}
