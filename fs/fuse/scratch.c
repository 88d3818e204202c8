/* Scratch files, absences and the memory that text may take. */
#include "fs/fuse/scratch.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "fs/fuse/entries.h"
#include "fs/fuse/inodes.h"

#define MAX_TEXT_MEMORY ((size_t)512 << 20)
enum {
    MAX_EXTRAS = 1024,
    ABSENCE_MS = 1000
};

static bool matches(const char *name, const char *pattern)
{
    return fnmatch(pattern, name, FNM_CASEFOLD | FNM_EXTMATCH) == 0;
}

/* Whether the name is that of an editable file with one more suffix. */
static bool extends_a_file(const struct fs_node *dir, const char *name)
{
    const char *dot = strrchr(name, '.');
    char stem[NAME_MAX + 1];
    snprintf(stem, sizeof stem, "%.*s", dot ? (int)(dot - name) : 0, name);
    struct fs_node node = fs_node_copy(dir);
    bool result = fs_node_descend(&node, stem, NULL) == 0 && fs_node_is_editable(&node);
    fs_node_release(&node);
    return result;
}

bool fs_name_is_scratch(const struct fs_node *dir, const char *name, int flags)
{
    static const char *const patterns[] = {
        "[.#]*",
        "*~",
        "+([0-9])", /* vim's probe */
        "tmp",
        "*.@(bak|backup|old|new|orig|rej|save|sw[a-px]|part|tmp|vsctmp)",
        "*.@(save|tmp)[!a-z]*",
        "*___jb_*___", /* JetBrains */
    };
    for (size_t i = 0; i < GGUF_COUNT(patterns); i++)
        if (matches(name, patterns[i]))
            return true;
    /* mkstemp opens so. O_EXCL alone means nothing: cp uses it. */
    if ((flags & O_EXCL) && (flags & O_ACCMODE) == O_RDWR)
        return true;
    if (!dir->kind->directory.make_file)
        return extends_a_file(dir, name);
    /* patch writes KEY.oXXXXXX, which only the existence of KEY tells from a key. */
    if ((flags & O_EXCL) && matches(name, "*.[or]??????") && extends_a_file(dir, name))
        return true;
    return !matches(name, "[a-z]*.*") || matches(name, "*[!a-z0-9._-]*");
}

/* ---- Memory ---- */

static int reserve(struct fs_mount *mount, size_t n_bytes, struct gguf_error *err)
{
    if (atomic_fetch_add(&mount->n_text_bytes, n_bytes) + n_bytes <= MAX_TEXT_MEMORY)
        return 0;
    mount->n_text_bytes -= n_bytes;
    return gguf_fail(err, -ENOSPC,
                     "open and scratch files may hold %zu MiB of text in all; close or remove some",
                     MAX_TEXT_MEMORY >> 20);
}

int fs_text_render(struct fs_mount *mount, const struct fs_node *node, struct gguf_buf *text,
                   struct gguf_error *err)
{
    int rc = node->kind->text.render(node, text, err);
    if (rc == 0)
        rc = reserve(mount, text->n_bytes, err);
    if (rc < 0)
        gguf_buf_free(text);
    return rc;
}

static void shrink(struct fs_mount *mount, struct gguf_buf *text, size_t n_bytes)
{
    mount->n_text_bytes -= text->n_bytes - n_bytes;
    gguf_buf_cut(text, n_bytes);
    /* Only the length is counted, so the rest must not stay allocated. */
    char *smaller = realloc(text->bytes, n_bytes + 1);
    if (smaller) {
        text->bytes = smaller;
        text->capacity = n_bytes + 1;
    }
}

int fs_text_resize(struct fs_mount *mount, struct gguf_buf *text, uint64_t n_bytes,
                   struct gguf_error *err)
{
    if (n_bytes < text->n_bytes)
        shrink(mount, text, n_bytes);
    if (n_bytes == text->n_bytes)
        return 0;
    if (n_bytes > FS_MAX_TEXT_BYTES)
        return gguf_fail(err, -EFBIG,
                         "a file here holds at most %zu MiB; keep larger ones elsewhere",
                         FS_MAX_TEXT_BYTES >> 20);
    size_t n_more = n_bytes - text->n_bytes;
    int rc = reserve(mount, n_more, err);
    if (rc < 0 || gguf_buf_grow(text, n_more))
        return rc;
    mount->n_text_bytes -= n_more;
    text->failed = false;
    return gguf_fail_memory(err);
}

int fs_text_write(struct fs_mount *mount, struct gguf_buf *text, uint64_t offset,
                  struct gguf_str bytes, struct gguf_error *err)
{
    int rc = fs_text_resize(mount, text, GGUF_MAX(text->n_bytes, offset + bytes.n_bytes), err);
    if (rc == 0 && bytes.n_bytes > 0)
        memcpy(text->bytes + offset, bytes.bytes, bytes.n_bytes);
    return rc;
}

void fs_text_free(struct fs_mount *mount, struct gguf_buf *text)
{
    mount->n_text_bytes -= text->n_bytes;
    gguf_buf_free(text);
}

/* ---- Scratch files ---- */

int fs_scratch_check_room(const struct fs_mount *mount, struct gguf_error *err)
{
    if (mount->n_extras < MAX_EXTRAS)
        return 0;
    return gguf_fail(err, -ENOSPC, "a mount holds at most %d scratch files; remove some",
                     MAX_EXTRAS);
}

void fs_scratch_touch(struct fs_inode *inode)
{
    clock_gettime(CLOCK_REALTIME, &inode->changed);
    inode->n_bytes = inode->scratch.n_bytes;
}

void fs_scratch_report(struct fs_mount *mount)
{
    pthread_mutex_lock(&mount->lock);
    for (struct fs_inode *inode = LIST_FIRST(&mount->extras); inode;
         inode = LIST_NEXT(inode, among_extras)) {
        if (!inode->is_scratch || inode->is_reported || inode->n_drafts || inode->name[0] == '.')
            continue;
        inode->is_reported = true;
        struct gguf_buf path = {0};
        fs_inode_put_path(inode, &path);
        fs_tree_report(mount->tree,
                       "%s: this is a scratch file, which is not saved and goes with the mount; "
                       "keys are metadata/WORD.WORD, and metadata.json takes any name",
                       gguf_buf_str(&path).bytes);
        gguf_buf_free(&path);
    }
    pthread_mutex_unlock(&mount->lock);
}

void fs_scratch_prune(struct fs_mount *mount)
{
    for (struct fs_inode *inode = LIST_FIRST(&mount->extras), *next; inode; inode = next) {
        next = LIST_NEXT(inode, among_extras);
        const struct fs_inode *dir = inode->parent;
        while (dir && dir->is_named)
            dir = dir->parent;
        if (dir)
            fs_inode_unname(mount, inode);
    }
}

/* ---- Absences ---- */

struct fs_absence {
    LIST_ENTRY(fs_absence) among_all;
    uint64_t dir_number;
    int64_t end_ms;
    struct fs_node removed;
    char name[];
};

static int64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void drop(struct fs_absence *absence)
{
    LIST_REMOVE(absence, among_all);
    fs_node_release(&absence->removed);
    free(absence);
}

/* Each removal pins a header, so besides the expired ones all but the latest few are dropped. */
static struct fs_absence *find(struct fs_mount *mount, const struct fs_inode *dir, const char *name)
{
    enum {
        MAX_ABSENCES = 16
    };
    struct fs_absence *found = NULL;
    int64_t now = now_ms();
    size_t n_seen = 0;
    for (struct fs_absence *absence = LIST_FIRST(&mount->absences), *next; absence;
         absence = next) {
        next = LIST_NEXT(absence, among_all);
        if (absence->end_ms <= now || ++n_seen > MAX_ABSENCES)
            drop(absence);
        else if (absence->dir_number == dir->number && strcmp(absence->name, name) == 0)
            found = absence;
    }
    return found;
}

void fs_absence_add(struct fs_mount *mount, const struct fs_inode *dir, const char *name,
                    const struct fs_node *removed)
{
    struct fs_absence *absence = find(mount, dir, name);
    if (absence)
        drop(absence);
    absence = malloc(sizeof *absence + strlen(name) + 1);
    if (!absence)
        return;
    absence->dir_number = dir->number;
    absence->end_ms = now_ms() + ABSENCE_MS;
    absence->removed = removed ? fs_node_copy(removed) : (struct fs_node){0};
    memcpy(absence->name, name, strlen(name) + 1);
    LIST_INSERT_HEAD(&mount->absences, absence, among_all);
}

bool fs_absence_hides(struct fs_mount *mount, const struct fs_inode *dir, const char *name)
{
    const struct fs_absence *absence = find(mount, dir, name);
    return absence && !absence->removed.kind;
}

struct fs_node fs_absence_take(struct fs_mount *mount, const struct fs_inode *dir, const char *name)
{
    struct fs_absence *absence = find(mount, dir, name);
    if (!absence)
        return (struct fs_node){0};
    struct fs_node removed = fs_node_copy(&absence->removed);
    drop(absence);
    return removed;
}

void fs_absences_free(struct fs_mount *mount)
{
    for (struct fs_absence *absence = LIST_FIRST(&mount->absences), *next; absence;
         absence = next) {
        next = LIST_NEXT(absence, among_all);
        drop(absence);
    }
}
