/* Finding and opening the files of a model.
 *
 * Other shards and pieces are looked for beside the path as given, and then beside each symlink
 * that it leads through: Hugging Face's cache names only the links, and a user's shortcut only
 * the target. */
#include "gguf/source/load.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "gguf/layout.h"
#include "gguf/source.h"
#include "gguf/source/pieces.h"
#include "gguf/source/sniff.h"
#include "gguf/split.h"

#define MAX_ALIASES 8
#define MAX_ODD_PADDING ((uint64_t)1 << 20)
#define MAGIC_BYTES 4

/* A path, then the target of each symlink in turn. */
struct aliases {
    size_t n_paths;
    struct gguf_buf paths[MAX_ALIASES];
};

struct loader {
    const struct gguf_load_options *options;
    struct gguf_shard given;   /* the file that the user named */
    struct gguf_split split;   /* what it says of its set */
    struct gguf_shard *shards; /* [split.n_shards], empty where not yet found */
    uint64_t n_tensors;        /* in those found */
    uint64_t header_bytes;
    struct gguf_error *err;
};

static void aliases_free(struct aliases *aliases)
{
    for (size_t i = 0; i < MAX_ALIASES; i++)
        gguf_buf_free(&aliases->paths[i]);
}

static int aliases_find(const char *path, struct aliases *out, struct gguf_error *err)
{
    *out = (struct aliases){0};
    gguf_buf_puts(&out->paths[0], path);
    for (;;) {
        const struct gguf_buf *link = &out->paths[out->n_paths++];
        if (link->failed)
            return gguf_fail_memory(err);
        char target[PATH_MAX];
        path = gguf_buf_str(link).bytes;
        ssize_t n_bytes = readlink(path, target, sizeof target);
        if (n_bytes <= 0 || out->n_paths == MAX_ALIASES)
            return 0;
        if (target[0] != '/')
            gguf_buf_append(&out->paths[out->n_paths], path, basename(path) - path);
        gguf_buf_append(&out->paths[out->n_paths], target, n_bytes);
    }
}

static void shard_clear(struct gguf_shard *shard)
{
    gguf_header_unref(shard->header);
    gguf_header_unref(shard->stored);
    gguf_file_unref(shard->file);
    free((void *)shard->odd_padding.bytes);
    *shard = (struct gguf_shard){0};
}

void gguf_shards_free(struct gguf_shard *shards, size_t n_shards)
{
    for (size_t i = 0; shards && i < n_shards; i++)
        shard_clear(&shards[i]);
    free(shards);
}

int gguf_load_header(struct gguf_file *file, struct gguf_header **out, struct gguf_error *err)
{
    struct gguf_error cause;
    uint64_t file_bytes = gguf_file_size(file);
    int rc = gguf_header_read(gguf_file_read_absolute, file, file_bytes, out, &cause);
    if (rc == -EMEDIUMTYPE) {
        char start[GGUF_SNIFF_BYTES];
        size_t n_bytes = GGUF_MIN(file_bytes, sizeof start);
        rc = gguf_file_read_absolute(file, 0, start, n_bytes, &cause);
        if (rc >= 0)
            rc = gguf_sniff((struct gguf_str){start, n_bytes}, &cause);
    }
    if (rc < 0)
        return gguf_fail(err, rc, "%s: %s", gguf_file_path(file), cause.message);
    gguf_file_set_data_offset(file, (*out)->data_offset);
    return 0;
}

static bool has_magic_at(struct gguf_file *file, uint64_t offset, const struct gguf_header *like)
{
    char magic[MAGIC_BYTES];
    return offset + sizeof magic <= gguf_file_size(file) &&
           gguf_file_read_absolute(file, offset, magic, sizeof magic, NULL) >= 0 &&
           memcmp(magic, like->raw.bytes, sizeof magic) == 0;
}

/* The best of the aliases: the first that has other pieces beside it. */
static int find_pieces(const char *path, struct gguf_pieces *out, struct gguf_error *err)
{
    struct aliases aliases;
    *out = (struct gguf_pieces){0};
    int rc = aliases_find(path, &aliases, err);
    if (rc >= 0)
        rc = gguf_pieces_find(path, out, err);
    for (size_t i = 1; i < aliases.n_paths && (rc < 0 || out->n_paths < 2); i++) {
        struct gguf_pieces other = {0};
        if (!aliases.paths[i].failed &&
            gguf_pieces_find(aliases.paths[i].bytes, &other, NULL) >= 0 &&
            other.n_paths > (rc < 0 ? 0 : out->n_paths)) {
            gguf_pieces_free(out);
            *out = other;
            rc = 0;
        } else {
            gguf_pieces_free(&other);
        }
    }
    aliases_free(&aliases);
    return rc;
}

static int fail_incomplete_pieces(const struct gguf_pieces *pieces, struct gguf_error *err)
{
    const char *last = pieces->paths[pieces->n_paths - 1];
    if (pieces->short_path)
        return gguf_fail(err, -ENODATA,
                         "the model's pieces end too soon, and %s is shorter than the others; "
                         "resume or repeat its download",
                         pieces->short_path);
    if (pieces->next_path)
        return gguf_fail(err, -ENODATA,
                         "the model's pieces end too soon: %s is missing, or else %s is cut short; "
                         "download it into the same folder",
                         pieces->next_path, basename(last));
    return gguf_fail(err, -ENODATA,
                     "the model's last piece, %s, is cut short; resume or repeat its download",
                     last);
}

/* One file, or the pieces that it is one of. The caller clears `out`, also after a failure. */
static int open_shard(struct loader *loader, const char *path, struct gguf_shard *out)
{
    const struct gguf_load_options *options = loader->options;
    struct gguf_error *err = loader->err;
    struct gguf_pieces pieces;
    int rc = find_pieces(path, &pieces, err);
    if (rc >= 0 && pieces.n_paths > 0)
        rc = gguf_file_open((const char *const *)pieces.paths, pieces.n_paths, &out->file, err);
    else if (rc >= 0)
        rc = gguf_file_open(&path, 1, &out->file, err);
    if (rc >= 0)
        rc = options->load_header
                 ? options->load_header(options->context, out->file, &out->header, err)
                 : gguf_load_header(out->file, &out->header, err);

    if (pieces.n_paths > 0) {
        bool is_cut = rc >= 0 && gguf_layout_data_end(out->header) > gguf_file_data_size(out->file);
        /* A short piece displaces all later bytes, so there is nothing right to salvage. */
        if (rc == -ENODATA || (is_cut && (!options->salvage || pieces.short_path)))
            rc = fail_incomplete_pieces(&pieces, err);
    }
    gguf_pieces_free(&pieces);
    return rc;
}

static int read_odd_padding(struct gguf_shard *shard, struct gguf_error *err)
{
    const struct gguf_header *header = shard->header;
    uint64_t start = header->raw.n_bytes, file_bytes = gguf_file_size(shard->file);
    /* Without the magic, the header is that of an interrupted edit and exists only in memory. */
    if (file_bytes < start || !has_magic_at(shard->file, 0, header))
        return 0;
    size_t n_bytes = GGUF_MIN(header->data_offset, file_bytes) - start;
    if (n_bytes > MAX_ODD_PADDING)
        return 0;
    char *bytes = calloc(n_bytes + 1, 1);
    if (!bytes)
        return gguf_fail_memory(err);
    int rc = gguf_file_read_absolute(shard->file, start, bytes, n_bytes, err);
    bool is_zeros = memcmp(bytes, bytes + 1, n_bytes) == 0;
    if (rc >= 0 && (!is_zeros || file_bytes < header->data_offset))
        shard->odd_padding = (struct gguf_str){bytes, n_bytes};
    else
        free(bytes);
    return rc;
}

static bool differ(uint64_t a, uint64_t b)
{
    return a != b && a != GGUF_SPLIT_UNSTATED && b != GGUF_SPLIT_UNSTATED;
}

/* Why a file cannot be shard `index` of the given one's set, or NULL. */
static const char *find_mismatch(const struct loader *loader, const struct gguf_header *header,
                                 uint64_t index)
{
    struct gguf_split split;
    gguf_split_read(header, &split);
    if (split.index == GGUF_SPLIT_UNSTATED)
        return "it has no " GGUF_KEY_SPLIT_NO;
    if (differ(split.n_shards, loader->split.n_shards))
        return "its " GGUF_KEY_SPLIT_COUNT " differs";
    if (differ(split.n_tensors, loader->split.n_tensors))
        return "its " GGUF_KEY_SPLIT_TENSORS " differs";
    if (split.index != index || index >= loader->split.n_shards || loader->shards[index].file)
        return "its " GGUF_KEY_SPLIT_NO " does not fit its place";
    if (header->fields.order != loader->given.header->fields.order)
        return "its byte order differs";
    return NULL;
}

/* Takes references of its own. */
static int place_shard(struct loader *loader, const struct gguf_shard *shard, uint64_t index)
{
    const char *mismatch = find_mismatch(loader, shard->header, index);
    if (mismatch)
        return gguf_fail(loader->err, -EBADMSG,
                         "%s%s does not belong to the set of %s: %s; download all shards from the "
                         "same place, under their own names",
                         gguf_file_is_slice(shard->file) ? "a shard joined into " : "",
                         gguf_file_path(shard->file), gguf_file_name(loader->given.file), mismatch);
    loader->n_tensors += shard->header->fields.n_tensors;
    loader->header_bytes += shard->header->raw.n_bytes;
    if (loader->n_tensors > GGUF_MAX_TENSORS || loader->header_bytes > GGUF_MAX_HEADER_BYTES)
        return gguf_fail(loader->err, -EFBIG,
                         "with %s the shards pass the limit of %d tensors or 1 GiB of headers, so "
                         "they are damaged; download them again",
                         gguf_file_path(shard->file), GGUF_MAX_TENSORS);
    loader->shards[index] = (struct gguf_shard){.header = gguf_header_ref(shard->header),
                                                .file = gguf_file_ref(shard->file)};
    return 0;
}

/* Where another shard starts right behind this one's data, or else the end of the file. */
static uint64_t find_joint(struct gguf_file *file, const struct gguf_header *header)
{
    uint64_t data_end = gguf_layout_data_end(header);
    uint64_t padded = header->data_offset + gguf_round_up(data_end, header->alignment);
    uint64_t unpadded = data_end > 0 ? header->data_offset + data_end : header->raw.n_bytes;
    if (has_magic_at(file, padded, header))
        return padded;
    if (unpadded != padded && has_magic_at(file, unpadded, header))
        return unpadded;
    return gguf_file_size(file);
}

/* Place the shard at *start in a file that was made by cat, and advance to the next. */
static int take_joined_shard(struct loader *loader, uint64_t *start)
{
    struct gguf_file *whole = loader->given.file, *rest = NULL;
    struct gguf_shard shard = {0};
    int rc = gguf_file_slice(whole, *start, gguf_file_size(whole) - *start, &rest, loader->err);
    if (rc >= 0)
        rc = gguf_load_header(rest, &shard.header, loader->err);
    if (rc >= 0)
        rc = gguf_file_slice(whole, *start, find_joint(rest, shard.header), &shard.file,
                             loader->err);
    if (rc >= 0) {
        struct gguf_split split;
        gguf_split_read(shard.header, &split);
        gguf_file_set_data_offset(shard.file, shard.header->data_offset);
        *start += gguf_file_size(shard.file);
        rc = place_shard(loader, &shard, split.index);
    }
    gguf_file_unref(rest);
    shard_clear(&shard);
    return rc;
}

static int place_given(struct loader *loader)
{
    uint64_t file_bytes = gguf_file_size(loader->given.file);
    if (find_joint(loader->given.file, loader->given.header) == file_bytes)
        return place_shard(loader, &loader->given, loader->split.index);
    int rc = 0;
    for (uint64_t start = 0; rc >= 0 && start < file_bytes;)
        rc = take_joined_shard(loader, &start);
    return rc;
}

/* The first existing path that the shard may have. If none exists, the first that it could have,
 * or nothing if no alias is named as a shard. */
static bool find_sibling(const struct loader *loader, const struct aliases *aliases, uint64_t index,
                         struct gguf_buf *path)
{
    struct gguf_shard_name name, first_name;
    bool has_name = false;
    for (size_t i = 0; i < aliases->n_paths; i++) {
        if (!gguf_shard_name_parse(aliases->paths[i].bytes, &name) ||
            name.index != loader->split.index || name.n_shards != loader->split.n_shards)
            continue;
        gguf_shard_name_format(&name, index, path);
        if (access(gguf_buf_str(path).bytes, F_OK) == 0 || errno != ENOENT)
            return true;
        if (!has_name)
            first_name = name;
        has_name = true;
    }
    if (has_name)
        gguf_shard_name_format(&first_name, index, path);
    return false;
}

static int fail_missing(const struct loader *loader, uint64_t index, const struct gguf_buf *path)
{
    uint64_t n_shards = loader->split.n_shards, own = loader->split.index + 1;
    if (path->n_bytes > 0)
        return gguf_fail(loader->err, -ENOENT,
                         "shard %" PRIu64 " of %" PRIu64 " is missing: download %s%s", index + 1,
                         n_shards, path->bytes,
                         index > 0 ? ", or mount with -o salvage to read the others" : "");
    if (loader->shards[own - 1].file != loader->given.file)
        return gguf_fail(loader->err, -ENOENT,
                         "%s is shards joined by cat, but lacks shard %" PRIu64 " of %" PRIu64
                         "; mount the shards themselves",
                         gguf_file_path(loader->given.file), index + 1, n_shards);
    return gguf_fail(loader->err, -ENOENT,
                     "%s is shard %" PRIu64 " of %" PRIu64 ", but its name does not say so, and "
                     "the others are found by name; make it end in -%05" PRIu64 "-of-%05" PRIu64
                     ".gguf and put them beside it",
                     gguf_file_path(loader->given.file), own, n_shards, own, n_shards);
}

static int open_sibling(struct loader *loader, const struct aliases *aliases, uint64_t index)
{
    struct gguf_buf path = {0};
    struct gguf_shard shard = {0};
    bool may_skip = loader->options->salvage && index > 0;
    bool is_found = find_sibling(loader, aliases, index, &path);
    int rc = gguf_buf_check(&path, loader->err);
    if (rc >= 0)
        rc = is_found ? open_shard(loader, path.bytes, &shard) : fail_missing(loader, index, &path);
    if (rc >= 0)
        rc = place_shard(loader, &shard, index);
    if (may_skip && (rc == -ENOENT || rc == -ENODATA || rc == -EMEDIUMTYPE || rc == -EBADMSG))
        rc = 0;
    shard_clear(&shard);
    gguf_buf_free(&path);
    return rc;
}

static int gather_set(struct loader *loader, const char *path)
{
    const struct gguf_split *split = &loader->split;
    struct aliases aliases;
    int rc = aliases_find(path, &aliases, loader->err);
    if (rc >= 0)
        rc = place_given(loader);
    for (uint64_t i = 0; rc >= 0 && i < split->n_shards; i++)
        if (!loader->shards[i].file)
            rc = open_sibling(loader, &aliases, i);
    aliases_free(&aliases);
    if (rc >= 0 && differ(loader->n_tensors, split->n_tensors) && !loader->options->salvage)
        return gguf_fail(loader->err, -EBADMSG,
                         "the shards of %s hold %" PRIu64 " tensors but should hold %" PRIu64
                         ", so they come from different sets; download them all from the same "
                         "place, or mount with -o salvage",
                         path, loader->n_tensors, split->n_tensors);
    return rc;
}

static int load_set(struct loader *loader, const char *path, size_t *n_shards)
{
    if (loader->split.n_shards > GGUF_MAX_SHARDS)
        return gguf_fail(loader->err, -EFBIG,
                         "%s gives %" PRIu64 " as the number of shards, past the limit of %d, so "
                         "it is damaged; download it again",
                         path, loader->split.n_shards, GGUF_MAX_SHARDS);
    loader->shards = calloc(loader->split.n_shards, sizeof *loader->shards);
    if (!loader->shards)
        return gguf_fail_memory(loader->err);
    int rc = gather_set(loader, path);
    for (size_t i = 0; i < loader->split.n_shards; i++)
        if (loader->shards[i].file)
            loader->shards[(*n_shards)++] = loader->shards[i];
    return rc;
}

static int load_single(struct loader *loader, size_t *n_shards)
{
    loader->shards = calloc(1, sizeof *loader->shards);
    if (!loader->shards)
        return gguf_fail_memory(loader->err);
    loader->shards[(*n_shards)++] = loader->given;
    loader->given = (struct gguf_shard){0};
    return read_odd_padding(&loader->shards[0], loader->err);
}

int gguf_load_shards(const char *path, const struct gguf_load_options *options,
                     struct gguf_shard **shards, size_t *n_shards, struct gguf_error *err)
{
    static const struct gguf_load_options defaults;
    struct loader loader = {.options = options ? options : &defaults, .err = err};
    size_t n_found = 0;
    int rc = open_shard(&loader, path, &loader.given);
    if (rc >= 0)
        rc = gguf_split_read(loader.given.header, &loader.split) ? load_set(&loader, path, &n_found)
                                                                 : load_single(&loader, &n_found);
    shard_clear(&loader.given);
    if (rc < 0) {
        gguf_shards_free(loader.shards, n_found);
        return rc;
    }
    *shards = loader.shards;
    *n_shards = n_found;
    return 0;
}

int gguf_load(const char *path, const struct gguf_load_options *options, struct gguf_snapshot **out,
              struct gguf_error *err)
{
    struct gguf_shard *shards = NULL;
    size_t n_shards = 0;
    int rc = gguf_load_shards(path, options, &shards, &n_shards, err);
    if (rc >= 0)
        rc = gguf_snapshot_new(shards, n_shards, options && options->salvage, out, err);
    gguf_shards_free(shards, n_shards);
    return rc;
}
