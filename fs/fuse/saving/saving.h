/* How the calls that programs make become saves. This folder owns that state, and every request
 * that may change a text file or a name goes through it. For tensors, see transfer.h.
 *
 * A program does not "save a key". It truncates and writes, or renames a temporary file onto it, or
 * moves it aside or removes it and writes it anew. For a key K, the daemon sees:
 *
 *   echo >             open(O_TRUNC), flush, writes, flush, release
 *   : >                the same without the writes
 *   cp, tee, nano      open(O_TRUNC), write, perhaps fsync, flush
 *   VS Code            open(O_RDWR), ftruncate, write, fsync, flush
 *   vim                create .K.swp and 4913; rename K to K~; create K, write, fsync; unlink K~.
 *                      After a failure it unlinks K, and renames K~ back
 *   Emacs              symlink .#K; rename K to K~; create K; later open K to write nothing
 *   sed -i, rsync      create a random name with O_RDWR | O_EXCL, and rename it onto K
 *   patch              the same, as K.oXXXXXX with O_WRONLY | O_EXCL
 *   gedit              the same, but it renames the file while it is still open
 *   install            unlink K; create it with O_EXCL, write, chmod, flush
 *
 * Taken literally, one save by vim would be a dozen commits, two of which add the keys 4913 and K~.
 * Each must be one undo step that keeps K's type and place, and several programs may save at once.
 * So a NAME is in one of these states:
 *
 *   state     the tree   lookup   comes from                 ends with
 *   file      has it     finds    a save
 *   new       lacks it   finds    create                     a save, or its last close
 *   scratch   lacks it   finds    create, or mv of a file,   mv onto a file, which saves; rm; or
 *                                 to a temporary name        the unmount, see scratch.h
 *   hidden    has it     misses   mv to a temporary name;    create, or a second
 *                                 rm of what cannot go
 *   removed   lacks it   misses   rm                         create, which gives it its old type
 *                                                            and place; or a second with no edit
 *
 * An open file is a DRAFT, a private copy of the text. A draft that writes belongs to the name and
 * not to the inode, so it still reaches the key after another program has replaced the file.
 *
 *   state       comes from                 flush or fsync   last close
 *   clean       open; a save
 *   truncated   O_TRUNC; create                             saves the empty text
 *   written     write; ftruncate           saves            saves
 *
 * A shell flushes between opening and writing, which is why a truncated draft waits for its last
 * close. The kernel reports that only after the shell has moved on, so whatever would build on the
 * empty text (>>, mv, setfattr, ctl) first waits for it, for a second at most.
 *
 * The promise is that saves take effect one at a time, and that none that was acknowledged is lost
 * except to a later one that replaces it. Three rules keep it:
 *
 *   1. A draft that only appends adds to the text as it is at the save, not at the open.
 *   2. Every close of a duplicate flushes, perhaps half a text. Such a save is provisional: if the
 *      rest is refused, the draft takes it back.
 *   3. A save OVERTAKES the other drafts of its name. What they saved is then no longer theirs to
 *      take back, and what they truncated no longer theirs to empty. metadata.json and ctl overtake
 *      the drafts of every key, and every key those of metadata.json.
 *
 * Locks are taken in the order: a draft's, one of the two save locks, the mount's. */
#ifndef FS_FUSE_SAVING_SAVING_H
#define FS_FUSE_SAVING_SAVING_H

#include "fs/fuse/saving/draft.h"

int fs_saving_open(struct fs_mount *mount, struct gguf_error *err);
/* No request is served any more: save what was only waiting, and say what is lost. */
void fs_saving_end(struct fs_mount *mount, bool is_unmounted);
/* After all drafts have been freed. It frees the inodes' scratch files too. */
void fs_saving_close(struct fs_mount *mount);

/* `flags` and `mode` are those of open. Gives a reference to the inode, also after a failure
 * unless it is NULL. */
int fs_saving_create(struct fs_mount *mount, struct fs_inode *dir, const char *name, int flags,
                     mode_t mode, struct fs_inode **inode, struct fs_draft **draft,
                     struct gguf_error *err);
int fs_saving_unlink(struct fs_mount *mount, struct fs_inode *dir, const char *name,
                     struct gguf_error *err);
/* Give lines to a control file. */
int fs_saving_control(struct fs_mount *mount, struct fs_inode *inode, struct gguf_str lines,
                      struct gguf_error *err);

/* Convert a key, or give the type to the text that is still being written. */
int fs_saving_set_type(struct fs_mount *mount, struct fs_inode *inode, struct gguf_str type,
                       struct gguf_error *err);
/* The type that waits for such a text; empty if none does. */
struct gguf_quoted fs_saving_waiting_type(struct fs_mount *mount, const struct fs_inode *inode);

#endif
