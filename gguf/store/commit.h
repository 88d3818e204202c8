/* Giving one local file a new padded header, by the cheapest way that is safe.
 *
 * The header comes first in the file, so one of another size moves all the data. There are four
 * ways, cheapest first: in place, if __SPARE makes up the difference; clone, into a new file that
 * shares the data's blocks; shift, where the file system can insert or remove blocks; and rewrite,
 * a full copy. The first and third change the file itself, under a journal. The others rename a
 * new file over it. The caller holds the lock. */
#ifndef GGUF_STORE_COMMIT_H
#define GGUF_STORE_COMMIT_H

#include <sys/stat.h>

#include "gguf/source.h"
#include "gguf/store/padded.h"
#include "gguf/store/store.h"
#include "gguf/view/view.h"

struct gguf_commit {
    struct gguf_source *file;
    struct gguf_backing *backing;
    const char *path;
    int fd, folder;
    uint64_t owner;
    struct stat status;
    uint64_t block_bytes;
    long file_system;
    struct gguf_buf old_bytes; /* the padded header on disk, once it was read */
    enum gguf_way mover;       /* how the data can be moved, once that was asked */
    struct gguf_progress progress;
    gguf_progress_fn *on_progress; /* optional */
    void *progress_context;
    const struct gguf_view *successor; /* what supersedes the file, or NULL */
    /* After a failure: the file may not be the old one, and may be marked. */
    bool is_uncertain;
};

/* Fails with -ESTALE if the file has changed. End it in any case. */
int gguf_commit_begin(struct gguf_commit *commit, struct gguf_source *file, struct gguf_error *err);
void gguf_commit_end(struct gguf_commit *commit);

/* Read the padded header on disk, which must have this header. */
int gguf_commit_read_header(struct gguf_commit *commit, struct gguf_header *header,
                            struct gguf_padded_header *out, struct gguf_error *err);
/* Encode the fields so that the data stays, or else moves by whole blocks and leaves at least
 * `spare` bytes of room. */
int gguf_commit_fit(struct gguf_commit *commit, const struct gguf_header_fields *fields,
                    uint64_t spare, struct gguf_padded_header *out, struct gguf_error *err);
int gguf_commit_write(struct gguf_commit *commit, const struct gguf_padded_header *padded,
                      struct gguf_error *err);

/* Put a model with other tensor data, which starts at data_offset of the view, under the file's
 * name. The file becomes NAME~, and its readers stay with it. */
int gguf_commit_supersede(struct gguf_commit *commit, const struct gguf_view *model,
                          uint64_t data_offset, struct gguf_error *err);

/* Finish on disk an edit that was interrupted, if there is one. */
int gguf_commit_recover(struct gguf_source *file, struct gguf_error *err);
/* Remove what a crash left beside a file that holds no interrupted edit. */
void gguf_commit_sweep(struct gguf_source *file);
/* -EROFS, with the remedy, unless this user may write both the file and its folder. */
int gguf_commit_check_access(struct gguf_source *file, const char *remedy, struct gguf_error *err);
/* -ENOSPC unless the file's folder has room for n_bytes. */
int gguf_commit_check_space(struct gguf_backing *backing, uint64_t n_bytes, struct gguf_error *err);

/* The ways. A shift returns 1, with the reason in the progress, if it left the job to a rewrite. */
int gguf_commit_in_place(struct gguf_commit *commit, struct gguf_str padded,
                         struct gguf_error *err);
int gguf_commit_shift(struct gguf_commit *commit, struct gguf_str padded, struct gguf_error *err);
int gguf_commit_clone(struct gguf_commit *commit, struct gguf_str padded, struct gguf_error *err);
int gguf_commit_rewrite(struct gguf_commit *commit, struct gguf_str padded, struct gguf_error *err);
bool gguf_commit_can_clone(struct gguf_commit *commit);
/* Why the data cannot be shifted, or NULL. */
const char *gguf_commit_shift_obstacle(struct gguf_commit *commit);

/* Describe errno as the failure to write `what`, with the remedy. */
int gguf_commit_fail(const struct gguf_commit *commit, const char *what, struct gguf_error *err);

#endif
