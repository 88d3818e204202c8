/* What -o says. */
#ifndef FS_OPTIONS_H
#define FS_OPTIONS_H

#include "gguf/base/error.h"

enum fs_byte_order {
    FS_ORDER_HOST,
    FS_ORDER_FILE,
    FS_ORDER_LITTLE,
    FS_ORDER_BIG,
};

/* NAME=VALUE. A name alone has the value "true". */
struct fs_setting {
    const char *name;
    const char *value;
};

#define FS_MAX_ADAPTERS 16

/* FILE[:SCALE] of each lora=, in the order given. */
struct fs_loras {
    size_t count;
    struct fs_lora {
        const char *path;
        float scale;
    } items[FS_MAX_ADAPTERS];
};

/* For remote models. */
struct fs_fetching {
    const char *cache; /* a folder, "none", or NULL for the usual one */
    uint64_t cache_bytes;
    unsigned n_retries;
    unsigned timeout_seconds; /* 0 if not given */
};

struct fs_options {
    bool read_only;
    bool implies_read_only; /* the command set that, and the user did not */
    bool in_place;
    bool salvage;
    bool direct_io;
    bool no_history;
    const char *overlay;     /* or NULL */
    const char *imatrix;     /* or NULL */
    const char *draft_model; /* or NULL */
    struct fs_loras loras;
    struct fs_fetching fetching;
    uint64_t spare_bytes;
    uint64_t shard_bytes; /* 0: export/shards/ is empty */
    enum fs_byte_order byte_order;
    /* Those named in infer/options/, in the order given. */
    size_t n_infer;
    struct fs_setting *infer;
    /* The rest: a command's own, or for the mount, libfuse's. */
    size_t n_other;
    struct fs_setting *other;
    char *storage;
};

/* Read options that commas separate; "\," is a comma in a value. Free *out either way. */
int fs_options_parse(const char *list, struct fs_options *out, struct gguf_error *err);
void fs_options_free(struct fs_options *options);
/* Print a line for --help on one option, whose `value` may be NULL, or on all common ones. */
void fs_options_print_one(const char *name, const char *value, const char *help);
void fs_options_print_all(void);

/* The order of tensors/ and model.gguf for a model that is stored in `file_order`. */
enum gguf_order fs_options_order(const struct fs_options *options, enum gguf_order file_order);
/* The last value given for one of a command's own options, or NULL. */
const char *fs_options_find(const struct fs_options *options, const char *name);

#endif
