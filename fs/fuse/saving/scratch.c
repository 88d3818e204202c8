/* A program does not say that a file is temporary, so that is guessed from its name and from how it
 * is opened. A wrong guess either way does harm: vim's backup would become a key of the model, or a
 * user's new key would be lost. Hence the doubtful class, which puts the choice off, and the line
 * in `errors` for a file that is left behind, so that `echo x > nodot` is not lost in silence. */
#include "fs/fuse/saving/scratch.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <syslog.h>

enum {
    MAX_EXTRAS = 1024
};

/* ---- Names ---- */

#define BACKUP_SUFFIXES "bak|backup|orig|rej|save|sw[a-px]|part|tmp|vsctmp"

static bool matches(const char *name, const char *pattern)
{
    return fnmatch(pattern, name, FNM_CASEFOLD | FNM_EXTMATCH) == 0;
}

/* What follows the name of an editable file and a dot, or NULL. */
static const char *find_suffix(const struct fs_node *dir, const char *name)
{
    for (size_t n_bytes = strlen(name); n_bytes-- > 0;) {
        if (name[n_bytes] != '.')
            continue;
        char stem[NAME_MAX + 1];
        snprintf(stem, sizeof stem, "%.*s", (int)n_bytes, name);
        struct fs_node node = fs_node_copy(dir);
        bool is_file = fs_node_descend(&node, stem, NULL) == 0 && fs_node_is_editable(&node);
        fs_node_release(&node);
        if (is_file)
            return name + n_bytes + 1;
    }
    return NULL;
}

/* Whether it is an ending that programs give a file's name for a while. */
static bool is_doubtful_suffix(const char *suffix, int flags)
{
    /* O_EXCL alone means nothing: cp uses it, and so does Python's "x". */
    bool is_random =
        (flags & O_ACCMODE) == O_RDWR
            ? strlen(suffix) >= 6 && suffix[strspn(suffix, "abcdefghijklmnopqrstuvwxyz_.")] != '\0'
            : matches(suffix, "[or]??????"); /* patch's */
    return ((flags & O_EXCL) && is_random) || matches(suffix, "@(save|tmp)[!a-z]*") ||
           matches(suffix, "[0-9][0-9]+([0-9])"); /* $$ */
}

bool fs_is_of_mkstemp(int flags, mode_t mode)
{
    return (flags & O_EXCL) && (flags & O_ACCMODE) == O_RDWR && !(mode & (S_IRWXG | S_IRWXO));
}

enum fs_name_class fs_name_classify(const struct fs_node *dir, const char *name, int flags,
                                    mode_t mode)
{
    const struct fs_directory *directory = &dir->kind->directory;
    if (directory->check_name && directory->check_name(name, NULL) == 0)
        return FS_NAME_PLAIN;
    const char *suffix = find_suffix(dir, name);
    bool looks_like_key = matches(name, "[a-z]*.*") && !matches(name, "*[!a-z0-9._-]*");
    bool is_of_mkstemp = fs_is_of_mkstemp(flags, mode);
    /* A number is vim's probe, and jb is JetBrains. */
    if (matches(name, "@([.#]*|*~|+([0-9])|tmp|*___jb_*___)") ||
        (is_of_mkstemp && !looks_like_key) ||
        (suffix && matches(suffix, "@(" BACKUP_SUFFIXES "|@(save|tmp)?(.)+([0-9]))")))
        return FS_NAME_TEMPORARY;
    bool is_doubtful = is_of_mkstemp || matches(name, "*.@(old|new|" BACKUP_SUFFIXES ")") ||
                       matches(name, "*.@(save|tmp)?([!a-z]*)[0-9]*");
    if (!fs_directory_takes_keys(directory))
        return is_doubtful || suffix ? FS_NAME_TEMPORARY : FS_NAME_PLAIN;
    return is_doubtful || !looks_like_key || (suffix && is_doubtful_suffix(suffix, flags))
               ? FS_NAME_DOUBTFUL
               : FS_NAME_PLAIN;
}

/* ---- Files ---- */

int fs_scratch_check_room(const struct fs_mount *mount, struct gguf_error *err)
{
    if (mount->inodes.n_extras < MAX_EXTRAS)
        return 0;
    return gguf_fail(err, -ENOSPC, "a mount holds at most %d scratch files; remove some",
                     MAX_EXTRAS);
}

int fs_scratch_begin(struct fs_mount *mount, struct fs_inode *inode, struct fs_buffer *buffer,
                     bool may_be_key, struct gguf_error *err)
{
    if (!(inode->scratch = malloc(sizeof *inode->scratch)))
        return gguf_fail_memory(err);
    *inode->scratch = (struct fs_scratch){fs_buffer_ref(buffer), .may_be_key = may_be_key};
    inode->attr.is_measured = false;
    inode->attr.n_bytes = fs_buffer_text(buffer).n_bytes;
    fs_inode_set_extra(&mount->inodes, inode, true);
    return 0;
}

void fs_scratch_free(struct fs_scratch *scratch)
{
    if (scratch)
        fs_buffer_unref(scratch->buffer);
    free(scratch);
}

int fs_scratch_save(struct fs_inode *inode, struct fs_spot *spot, struct gguf_error *err)
{
    struct fs_slot *slot = spot->slot;
    struct fs_mount *mount = slot->mount;
    pthread_mutex_lock(&mount->lock);
    if (!inode->scratch) { /* another request has settled it */
        pthread_mutex_unlock(&mount->lock);
        return 0;
    }
    struct fs_buffer *buffer = fs_buffer_ref(inode->scratch->buffer);
    fs_slot_reappear(slot, spot->file.kind);
    struct fs_node former = fs_node_copy(&slot->former);
    struct fs_save save = {
        .text = fs_buffer_text(buffer),
        .type = inode->scratch->type.text[0] || spot->file.kind ? inode->scratch->type : slot->type,
        .undo_step = former.kind ? slot->undo_step : 0,
        .is_new = !spot->file.kind,
        .former = &former,
    };
    pthread_mutex_unlock(&mount->lock);

    int rc = fs_spot_save(spot, &save, err);
    fs_node_release(&former);
    pthread_mutex_lock(&mount->lock);
    fs_buffer_unref(buffer);
    /* If that failed it has shown what it was for, or it has been refused aloud. */
    if (inode->scratch)
        inode->scratch->may_be_key = false;
    if (rc == 0) {
        fs_scratch_free(inode->scratch);
        inode->scratch = NULL;
        inode->attr.edits_model = slot->edits_model;
        fs_inode_set_extra(&mount->inodes, inode, false);
    }
    pthread_mutex_unlock(&mount->lock);
    return rc;
}

static int make_key(struct fs_mount *mount, struct fs_inode *inode, struct gguf_error *err)
{
    struct fs_spot spot;
    fs_saving_lock(mount, true);
    int rc = fs_spot_of_inode(mount, inode, &spot, err);
    if (rc == 0)
        rc = fs_spot_resolve(&spot, err);
    if (rc == 0)
        rc = fs_scratch_save(inode, &spot, err);
    fs_spot_close(&spot);
    fs_saving_unlock(mount, true);
    return rc;
}

int fs_scratch_settle(struct fs_mount *mount, struct fs_inode *inode, bool is_whole,
                      struct gguf_error *err)
{
    pthread_mutex_lock(&mount->lock);
    const struct fs_scratch *scratch = inode->scratch;
    bool is_due = scratch && inode->is_named && scratch->may_be_key && scratch->type.text[0] &&
                  (is_whole || inode->attr.n_bytes > 0);
    pthread_mutex_unlock(&mount->lock);
    return is_due ? make_key(mount, inode, err) : 0;
}

static const char *fate_of(const struct fs_scratch *scratch)
{
    return scratch->may_be_key
               ? "this is a scratch file, since programs use such names for them; unless it is "
                 "renamed or removed it becomes a key at the unmount, and at once if it is given a "
                 "type with setfattr -n " FS_TYPE_ATTRIBUTE
               : "this is a scratch file, which is not saved and goes with the mount; keys are "
                 "metadata/WORD.WORD, and metadata.json takes any name";
}

void fs_scratch_report(struct fs_mount *mount)
{
    pthread_mutex_lock(&mount->lock);
    for (struct fs_inode *inode = LIST_FIRST(&mount->inodes.extras); inode;
         inode = LIST_NEXT(inode, among_extras)) {
        struct fs_scratch *scratch = inode->scratch;
        if (!scratch || scratch->is_reported || inode->n_drafts || inode->name[0] == '.')
            continue;
        scratch->is_reported = true;
        struct gguf_buf path = {0};
        fs_inode_put_path(inode, &path);
        fs_tree_report(mount->tree, "%s: %s", gguf_buf_str(&path).bytes, fate_of(scratch));
        gguf_buf_free(&path);
    }
    pthread_mutex_unlock(&mount->lock);
}

/* Nobody can read `errors` any more, and a daemon has no terminal. */
static void log_loss(struct fs_mount *mount, const struct fs_inode *inode, const char *reason)
{
    struct gguf_buf path = {0};
    struct gguf_error line;
    fs_inode_put_path(inode, &path);
    gguf_error_set(&line, "%s/%s was not saved: %s", mount->mountpoint, gguf_buf_str(&path).bytes,
                   reason);
    fs_tree_report(mount->tree, "%s", line.message);
    syslog(LOG_WARNING, "%s", line.message);
    gguf_buf_free(&path);
}

void fs_scratch_end(struct fs_mount *mount)
{
    for (struct fs_inode *inode; (inode = LIST_FIRST(&mount->inodes.extras));) {
        struct gguf_error err = {"it was only a scratch file"};
        inode->n_refs++;
        bool is_saved =
            inode->scratch && inode->scratch->may_be_key && make_key(mount, inode, &err) == 0;
        if (!is_saved && inode->scratch && inode->name[0] != '.')
            log_loss(mount, inode, err.message);
        fs_inode_set_extra(&mount->inodes, inode, false);
        fs_mount_unref_inode(mount, inode, 1);
    }
}
