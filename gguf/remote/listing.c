/* Reading the hub's list of files, and llama.cpp's rules for `-hf OWNER/REPO:TAG`. */
#include "gguf/remote/listing.h"

#include <ctype.h>
#include <stdlib.h>

#include "gguf/split.h"
#include "gguf/text/json_lookup.h"

#define MAX_TAGS_BYTES 600

bool gguf_is_hex(struct gguf_str text, size_t n_digits)
{
    for (size_t i = 0; i < text.n_bytes; i++)
        if (!isxdigit((unsigned char)text.bytes[i]) || isupper((unsigned char)text.bytes[i]))
            return false;
    return text.n_bytes == n_digits;
}

static int fail_bad(const char *what, struct gguf_error *err)
{
    return gguf_fail(err, -EPROTO,
                     "has a list of files %s; check HF_ENDPOINT, or give the file's URL", what);
}

/* A URL made of any other would leave the repository. */
static bool is_plain_path(struct gguf_str path)
{
    if (path.n_bytes > GGUF_MAX_LISTED_PATH || memchr(path.bytes, '\0', path.n_bytes))
        return false;
    for (size_t start = 0, end = 0; end <= path.n_bytes; end++) {
        if (end < path.n_bytes && path.bytes[end] != '/')
            continue;
        struct gguf_str part = {path.bytes + start, end - start};
        if (part.n_bytes == 0 || gguf_str_is(part, ".") || gguf_str_is(part, ".."))
            return false;
        start = end + 1;
    }
    return true;
}

int gguf_listing_add(struct gguf_listing *listing, struct gguf_str path, uint64_t n_bytes,
                     struct gguf_str digest, struct gguf_error *err)
{
    if (gguf_listing_count(listing) == GGUF_MAX_LISTED_FILES)
        return fail_bad("that passes the limit of 100,000", err);
    if (!is_plain_path(path))
        return fail_bad("with a name that is no plain path of at most 1,024 bytes", err);
    struct gguf_listed file = {strndup(path.bytes, path.n_bytes), n_bytes, ""};
    if (gguf_is_hex(digest, 40) || gguf_is_hex(digest, 64))
        memcpy(file.digest, digest.bytes, digest.n_bytes);
    if (file.path)
        gguf_buf_append(&listing->files, &file, sizeof file);
    if (file.path && !listing->files.failed)
        return 0;
    free(file.path);
    return gguf_fail_memory(err);
}

static int add_entry(struct gguf_listing *listing, struct gguf_str entry, struct gguf_error *err)
{
    if (gguf_json_says(gguf_json_member(entry, "type"), "directory"))
        return 0;
    struct gguf_buf path = {0}, digest = {0};
    gguf_json_put_member(&path, entry, "path");
    gguf_json_put_member(&digest, gguf_json_or(gguf_json_member(entry, "lfs"), entry), "oid");
    uint64_t n_bytes;
    int rc =
        gguf_json_count(gguf_json_member(entry, "size"), GGUF_MAX_EXTENT, &n_bytes)
            ? gguf_listing_add(listing, gguf_buf_str(&path), n_bytes, gguf_buf_str(&digest), err)
            : fail_bad("in which one has no size", err);
    gguf_buf_free(&path);
    gguf_buf_free(&digest);
    return rc;
}

int gguf_listing_add_page(struct gguf_listing *listing, struct gguf_str json,
                          struct gguf_error *err)
{
    struct gguf_error ignored;
    if (gguf_json_validate(&json, false, &ignored) < 0 || !gguf_json_starts(json, '['))
        return fail_bad("that is no JSON array", err);
    int rc = 0;
    for (struct gguf_str entry; rc == 0 && gguf_json_next(&json, &entry);)
        rc = add_entry(listing, entry, err);
    return rc;
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(((const struct gguf_listed *)a)->path, ((const struct gguf_listed *)b)->path);
}

void gguf_listing_sort(struct gguf_listing *listing)
{
    if (listing->files.bytes)
        qsort(listing->files.bytes, gguf_listing_count(listing), sizeof(struct gguf_listed),
              compare_paths);
}

const struct gguf_listed *gguf_listing_find(const struct gguf_listing *listing, const char *path)
{
    return bsearch(&(struct gguf_listed){.path = (char *)path}, gguf_buf_str(&listing->files).bytes,
                   gguf_listing_count(listing), sizeof(struct gguf_listed), compare_paths);
}

void gguf_listing_free(struct gguf_listing *listing)
{
    for (size_t i = 0; i < gguf_listing_count(listing); i++)
        free(gguf_listing_at(listing, i)->path);
    gguf_buf_free(&listing->files);
}

/* ---- Tags ---- */

/* A model's GGUF, or its first shard. */
static bool is_model(const char *path, const char *prefix)
{
    static const char *const companions[] = {"mmproj",  "imatrix", "mtp-",
                                             "dflash-", "eagle3-", "dspark-"};
    for (size_t i = 0; i < GGUF_COUNT(companions); i++)
        if (strstr(basename(path), companions[i]))
            return false;
    struct gguf_shard_name shard;
    return gguf_str_starts(gguf_str_of(path), prefix) &&
           gguf_str_ends(gguf_str_of(path), ".gguf") &&
           (!gguf_shard_name_parse(path, &shard) || shard.index == 0);
}

/* So F16 is not in BF16, nor Q4_K in Q4_K_M. The end counts too, so a file's name is a tag. */
static bool has_tag(const char *path, const char *tag)
{
    for (const char *at = path; tag[0] && (at = strcasestr(at, tag)); at++)
        if ((at == path || strchr("-./", at[-1])) && strchr(".-", at[strlen(tag)]))
            return true;
    return !tag[0];
}

/* The last word of its name. */
static struct gguf_str tag_of(const char *path)
{
    struct gguf_shard_name shard;
    const char *end = path + strlen(path) - strlen(".gguf");
    if (gguf_shard_name_parse(path, &shard) && shard.before.n_bytes > 0)
        end = path + shard.before.n_bytes - 1;
    const char *start = end;
    while (start > path && !strchr("-./", start[-1]))
        start--;
    return (struct gguf_str){start, end - start};
}

static int fail_tag(const struct gguf_listing *listing, const char *prefix, const char *tag,
                    struct gguf_error *err)
{
    struct gguf_buf tags = {0}, word = {0};
    gguf_buf_putc(&tags, ' ');
    for (size_t i = 0; i < gguf_listing_count(listing) && tags.n_bytes < MAX_TAGS_BYTES; i++) {
        const char *path = gguf_listing_at(listing, i)->path;
        if (!is_model(path, prefix))
            continue;
        gguf_buf_cut(&word, 0);
        gguf_buf_putc(&word, ' ');
        gguf_buf_put_escaped(&word, tag_of(path));
        gguf_buf_putc(&word, ' ');
        if (!word.failed && !strstr(gguf_buf_str(&tags).bytes, word.bytes))
            gguf_buf_puts(&tags, word.bytes + 1);
    }
    struct gguf_str list = gguf_str_trim(gguf_buf_str(&tags));
    gguf_error_set(err, "has no tag %s; choose one of: %.*s%s", gguf_quote(gguf_str_of(tag)).text,
                   (int)list.n_bytes, list.bytes, tags.n_bytes < MAX_TAGS_BYTES ? "" : " ...");
    gguf_buf_free(&tags);
    gguf_buf_free(&word);
    return -ENOENT;
}

static const struct gguf_listed *find_tagged(const struct gguf_listing *listing, const char *prefix,
                                             const char *tag)
{
    for (size_t i = 0; i < gguf_listing_count(listing); i++) {
        const struct gguf_listed *file = gguf_listing_at(listing, i);
        if (is_model(file->path, prefix) && has_tag(file->path, tag))
            return file;
    }
    return NULL;
}

int gguf_listing_choose(const struct gguf_listing *listing, const char *prefix, const char *tag,
                        const struct gguf_listed **out, struct gguf_error *err)
{
    static const char *const usual[] = {"Q4_K_M", "Q8_0", ""};
    *out = tag[0] ? find_tagged(listing, prefix, tag) : NULL;
    if (tag[0])
        return *out || !find_tagged(listing, prefix, "") ? 0 : fail_tag(listing, prefix, tag, err);
    for (size_t i = 0; i < GGUF_COUNT(usual) && !*out; i++)
        *out = find_tagged(listing, prefix, usual[i]);
    return 0;
}
