/* The contract of a file or directory in the tree. It knows no FUSE, so the mount and
 * `ggufs ls|cat|put|rm` serve the same nodes.
 *
 * A kind is a constant table of functions; a node is a kind with what its parent found for it.
 * Paths are resolved afresh for every request, on the newest snapshot, so finding a node must be
 * cheap. An open file keeps its node, and so its snapshot.
 *
 * Any thread may call any function, several at once. Those with an `err` return 0 or a negative
 * errno, and the caller puts the message in `errors` or on the terminal. */
#ifndef FS_TREE_NODE_H
#define FS_TREE_NODE_H

#include <sys/types.h>

#include "gguf/snapshot.h"

/* The longest text that can be saved. */
#define FS_MAX_TEXT_BYTES ((size_t)128 << 20)
/* The longest message that a FIFO takes. */
#define FS_MAX_MESSAGE_BYTES ((size_t)16 << 20)

struct fs_kind;
struct fs_listing;
struct fs_tree;
struct gguf_edit;
struct gguf_view;

/* Keeps alive something that is not part of the snapshot, such as a conversation. */
struct fs_holder {
    void (*ref)(void *object);
    void (*unref)(void *object);
};

/* A child starts as a copy of its parent; whoever finds it sets `kind` and what else differs. */
struct fs_node {
    const struct fs_kind *kind;
    struct fs_tree *tree;
    struct gguf_snapshot *snapshot;
    const void *item; /* a row's `item`, or anything that lives as long as the snapshot */
    size_t index;     /* the position among the parent's items */
    /* `find` may set both, with a reference that the node takes over. Descendants share it. */
    void *object;
    const struct fs_holder *holder;
    uint64_t undo_step;     /* edits that share a value other than 0 are undone together */
    struct gguf_edit *edit; /* if set, removing, renaming and copying gather here, uncommitted */
    const char *type;       /* if set, text is checked and saved as this user.gguf.type */
    /* Removing it, if it is fixed, succeeds and does nothing, so that rm -r gets to a directory
     * that can go. */
    bool goes_with_directory;
};

/* A fixed entry of a directory. */
struct fs_row {
    const char *name;
    const struct fs_kind *kind;
    const void *item;
};

struct fs_new_file {
    struct gguf_str name;         /* unescaped if it is a key's; a NUL follows */
    const struct fs_node *former; /* what had the name until a moment ago, or NULL */
    size_t place;                 /* among the items; SIZE_MAX is last */
    bool replaces; /* the file exists, but its type was a guess, which is to be made again */
};
#define FS_NEW_FILE ((struct fs_new_file){.place = SIZE_MAX})

/* A directory has the entries of all three sources that it fills in. */
struct fs_directory {
    /* 1. Fixed entries, ended by {0}. */
    const struct fs_row *rows;

    /* 2. Items that depend on the snapshot and the options alone, all of one kind. Names are raw
     * bytes: the tree escapes them, cuts long ones, numbers repeats, appends `item_suffix` and
     * keeps an index. A child has its position in `index`. */
    size_t (*n_items)(const struct fs_node *dir);
    void (*item_name)(const struct fs_node *dir, size_t index, struct gguf_buf *name);
    const struct fs_kind *item_kind;
    const char *item_suffix;

    /* 3. Entries that come and go, under their file names. `find` returns false if there is none.
     */
    void (*list)(const struct fs_node *dir, struct fs_listing *listing);
    bool (*find)(const struct fs_node *dir, const char *name, struct fs_node *child);

    /* FIFOs in the new directory start to deliver by themselves, and stop when it is removed. */
    int (*make_directory)(const struct fs_node *dir, const char *name, struct gguf_error *err);
    /* Only where new files are no keys: whether one may have this name. */
    int (*check_name)(const char *name, struct gguf_error *err);
    /* As the `check` and `save` of a text, for one of `item_kind` that does not exist yet. */
    int (*check_file)(const struct fs_node *dir, const struct fs_new_file *file,
                      struct gguf_str draft, size_t n_checked, struct gguf_error *err);
    int (*make_file)(const struct fs_node *dir, const struct fs_new_file *file,
                     struct gguf_str text, struct gguf_error *err);

    /* It holds editable files, so editors may put their temporary files here. */
    bool allows_scratch;
};

static inline bool fs_directory_takes_keys(const struct fs_directory *directory)
{
    return directory->make_file && !directory->check_name;
}

void fs_listing_add(struct fs_listing *listing, const char *name, const struct fs_kind *kind);

/* Text, made whole at each open, and editable if it has `save`. */
struct fs_text {
    int (*render)(const struct fs_node *node, struct gguf_buf *text, struct gguf_error *err);
    /* It depends on the snapshot alone, so stat need not render it again. */
    bool follows_snapshot;
    /* Optional. Refuse at each write what no further text could mend, since shells ignore a
     * failed close. `draft` is all the text so far; its first n_checked bytes passed before. */
    int (*check)(const struct fs_node *node, struct gguf_str draft, size_t n_checked,
                 struct gguf_error *err);
    /* Take the whole text, as the user wrote it: final newline, byte-order mark and all. */
    int (*save)(const struct fs_node *node, struct gguf_str text, struct gguf_error *err);
    /* Optional. Give the model of `other`, which is any node of it, exactly this file. */
    int (*copy)(const struct fs_node *node, const struct fs_node *other, struct gguf_error *err);
};

enum fs_upload_form {
    FS_UPLOAD_NONE,
    FS_UPLOAD_RAW,
    FS_UPLOAD_NPY,
};

/* Bytes that can be mapped, and never change under whoever reads them. */
struct fs_bytes {
    /* The caller frees the view. If this fails the file shows as empty and cannot be opened. */
    int (*open)(const struct fs_node *node, struct gguf_view **view, struct gguf_error *err);
    /* Optional: the size, where that is cheaper than making the view. */
    uint64_t (*size)(const struct fs_node *node);
    /* Optional: a number that changes whenever the bytes under this name do, which gives the file
     * a new inode. The default is the snapshot's generation. */
    uint64_t (*version)(const struct fs_node *node);
    /* For a tensor: the form in which it is written (see upload.h), and `copy` as of a text. */
    enum fs_upload_form upload;
    int (*copy)(const struct fs_node *node, const struct fs_node *other, struct gguf_error *err);
};

/* A file that grows while it is read. None of these may wait, unless it has `progress`. */
struct fs_stream {
    uint64_t (*size)(const struct fs_node *node);
    int (*open)(const struct fs_node *node, void **reader, struct gguf_error *err);
    /* The count, 0 at the end, or -EAGAIN to be asked again after the next fs_tree_wake. */
    ssize_t (*read)(void *reader, uint64_t offset, void *bytes, size_t n_bytes,
                    struct gguf_error *err);
    void (*close)(void *reader);
    /* Only for a file that is computed as it is read, and whose size is known before: how many of
     * the model's bytes lie behind the latest read. A read may take long and be short. */
    void (*progress)(const void *reader, uint64_t *n_bytes_done, uint64_t *n_bytes_total);
    /* Optional, asked at the open: it cannot be sought in. That also turns away sendfile, which
     * would stop at the size so far, and its callers then read. */
    bool (*is_sequential)(void *reader);
};

#define FS_TYPE_ATTRIBUTE "user.gguf.type"

/* An extended attribute. */
struct fs_attribute {
    const char *name;
    void (*get)(const struct fs_node *node, struct gguf_buf *value);
    int (*set)(const struct fs_node *node, struct gguf_str value, struct gguf_error *err);
};

enum fs_form {
    FS_DIRECTORY,
    FS_TEXT,
    FS_BYTES,
    FS_STREAM,
    FS_CONTROL,
    FS_FIFO,
};

struct fs_kind {
    enum fs_form form;
    union {
        struct fs_directory directory;
        struct fs_text text;
        struct fs_bytes bytes;
        struct fs_stream stream;
        /* FS_CONTROL reads as empty. This gets each line written, trimmed and never empty. */
        int (*control)(const struct fs_node *node, struct gguf_str line, struct gguf_error *err);
        /* FS_FIFO. This gets all that one writer sent, final newline included, before any later
         * request is served, and must not wait. A message that is too long comes cut to
         * FS_MAX_MESSAGE_BYTES + 1, to be refused. */
        int (*deliver)(const struct fs_node *node, struct gguf_str message, struct gguf_error *err);
    };

    /* The rest is optional. */
    const struct fs_attribute *attributes; /* ended by {0} */
    /* When it last changed, in nanoseconds since 1970. The default is the snapshot's time. */
    int64_t (*time)(const struct fs_node *node);
    /* rm, or rmdir, which does not ask that the directory be empty. */
    int (*remove)(const struct fs_node *node, struct gguf_error *err);
    /* mv within the directory. `name` is as that of a new file, and may be taken already. */
    int (*rename)(const struct fs_node *node, struct gguf_str name, struct gguf_error *err);
    /* Its changes write the model. They are refused when that is read-only; otherwise they run one
     * at a time, on a node of the newest snapshot, and may take long. */
    bool edits_model;
};

#endif
