/* From the paths and shell patterns of a command line to nodes of the tree. */
#ifndef FS_COMMANDS_PATHS_H
#define FS_COMMANDS_PATHS_H

#include "fs/tree/walk.h"

/* A path, followed as far as it goes. */
struct fs_path {
    struct fs_node dir;  /* that has the last name, or would; {0} for the root */
    struct fs_node node; /* {0} if there is none */
    const char *name;    /* the last one */
    char *storage;
};
/* Only the last name may be missing. Close it in any case. Messages do not name the path. */
int fs_path_open(const struct fs_node *root, const char *text, struct fs_path *out,
                 struct gguf_error *err);
void fs_path_close(struct fs_path *path);
/* It suggests a name that is one typo away. */
int fs_path_fail_missing(const struct fs_path *path, struct gguf_error *err);
/* Put the path before the message, if `rc` is a failure. Returns `rc`. */
int fs_path_blame(const char *text, int rc, struct gguf_error *err);

struct fs_match {
    struct fs_node node;
    char *path; /* the pattern's directory as typed, and the name */
};

/* Start from {0}. */
struct fs_matches {
    size_t count;
    struct fs_match *items; /* each once, and those of a directory in its order */
};
/* A name that exists as written is itself. Any other last name is a pattern, which must match
 * something and never matches a key that describes the layout. Free `out` in any case. */
int fs_matches_find(const struct fs_node *root, char *const *patterns, size_t n_patterns,
                    struct fs_matches *out, struct gguf_error *err);
bool fs_matches_have(const struct fs_matches *matches, const struct fs_node *node);
void fs_matches_free(struct fs_matches *matches);

#endif
