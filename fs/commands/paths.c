/* Following paths and matching patterns. */
#include "fs/commands/paths.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

#include "fs/tree/metadata.h"
#include "gguf/store/edit.h"
#include "gguf/text/likeness.h"

int fs_path_fail_missing(const struct fs_path *path, struct gguf_error *err)
{
    struct fs_listing listing = {0};
    if (!path->node.kind)
        fs_node_list(&path->dir, &listing, err);
    gguf_error_set(err, "no such file in the model's tree; ggufs ls lists them");
    const char *name = listing.names.bytes;
    for (size_t i = 0; i < listing.forms.n_bytes && !listing.names.failed;
         i++, name += strlen(name) + 1) {
        if (gguf_is_near(gguf_str_of(path->name), gguf_str_of(name), 1)) {
            gguf_error_set(err, "%s (did you mean %s?)", err->message,
                           gguf_quote(gguf_str_of(name)).text);
            break;
        }
    }
    fs_listing_free(&listing);
    return -ENOENT;
}

int fs_path_blame(const char *text, int rc, struct gguf_error *err)
{
    return rc < 0 ? gguf_fail(err, rc, "%s: %s", text, err->message) : rc;
}

int fs_path_open(const struct fs_node *root, const char *text, struct fs_path *out,
                 struct gguf_error *err)
{
    *out = (struct fs_path){.node = fs_node_copy(root), .name = "", .storage = strdup(text)};
    if (!out->storage)
        return gguf_fail_memory(err);
    for (char *rest = out->storage, *name; (name = strsep(&rest, "/"));) {
        if (!name[0] || strcmp(name, ".") == 0)
            continue;
        if (!out->node.kind || out->node.kind->form != FS_DIRECTORY)
            return fs_path_fail_missing(out, err);
        fs_node_release(&out->dir);
        out->dir = fs_node_copy(&out->node);
        out->name = name;
        int rc = fs_node_descend(&out->node, name, err);
        if (rc < 0)
            fs_node_release(&out->node);
        if (rc < 0 && rc != -ENOENT)
            return rc;
    }
    return 0;
}

void fs_path_close(struct fs_path *path)
{
    fs_node_release(&path->dir);
    fs_node_release(&path->node);
    free(path->storage);
}

static int add_match(struct fs_matches *matches, const struct fs_node *node, struct gguf_str folder,
                     const char *name, struct gguf_error *err)
{
    struct fs_match *items = reallocarray(matches->items, matches->count + 1, sizeof *items);
    if (!items)
        return gguf_fail_memory(err);
    matches->items = items;
    char *path;
    if (asprintf(&path, "%.*s%s", (int)folder.n_bytes, folder.bytes, name) < 0)
        return gguf_fail_memory(err);
    items[matches->count++] = (struct fs_match){fs_node_copy(node), path};
    return 0;
}

static int add_matches(struct fs_matches *matches, const struct fs_path *pattern,
                       struct gguf_str folder, struct gguf_error *err)
{
    struct fs_listing listing = {0};
    size_t n_before = matches->count;
    int rc = fs_node_list(&pattern->dir, &listing, err);
    const char *name = listing.names.bytes;
    for (size_t i = 0; rc == 0 && i < listing.forms.n_bytes; i++, name += strlen(name) + 1) {
        if (fnmatch(pattern->name, name, 0) != 0 ||
            (pattern->dir.kind == &fs_metadata_kind &&
             gguf_edit_check_key(gguf_str_of(name), NULL) < 0))
            continue;
        struct fs_node node = fs_node_copy(&pattern->dir);
        rc = fs_node_descend(&node, name, err);
        if (rc == 0)
            rc = add_match(matches, &node, folder, name, err);
        fs_node_release(&node);
    }
    fs_listing_free(&listing);
    return rc == 0 && matches->count == n_before ? fs_path_fail_missing(pattern, err) : rc;
}

static int compare_matches(const void *left, const void *right)
{
    const struct fs_node *a = &((const struct fs_match *)left)->node;
    const struct fs_node *b = &((const struct fs_match *)right)->node;
    if (a->kind != b->kind)
        return (uintptr_t)a->kind < (uintptr_t)b->kind ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

static void free_match(struct fs_match *match)
{
    fs_node_release(&match->node);
    free(match->path);
}

static void sort_and_drop_repeats(struct fs_matches *matches)
{
    qsort(matches->items, matches->count, sizeof *matches->items, compare_matches);
    size_t n_kept = 1;
    for (size_t i = 1; i < matches->count; i++)
        if (compare_matches(&matches->items[n_kept - 1], &matches->items[i]) == 0)
            free_match(&matches->items[i]);
        else
            matches->items[n_kept++] = matches->items[i];
    matches->count = n_kept;
}

int fs_matches_find(const struct fs_node *root, char *const *patterns, size_t n_patterns,
                    struct fs_matches *out, struct gguf_error *err)
{
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < n_patterns; i++) {
        struct fs_path path;
        rc = fs_path_open(root, patterns[i], &path, err);
        struct gguf_str folder = {patterns[i], path.dir.kind ? path.name - path.storage : 0};
        if (rc == 0)
            rc = path.node.kind ? add_match(out, &path.node, folder, path.name, err)
                                : add_matches(out, &path, folder, err);
        fs_path_close(&path);
        fs_path_blame(patterns[i], rc, err);
    }
    if (out->count > 1)
        sort_and_drop_repeats(out);
    return rc;
}

bool fs_matches_have(const struct fs_matches *matches, const struct fs_node *node)
{
    return bsearch(&(struct fs_match){.node = *node}, matches->items, matches->count,
                   sizeof *matches->items, compare_matches) != NULL;
}

void fs_matches_free(struct fs_matches *matches)
{
    for (size_t i = 0; i < matches->count; i++)
        free_match(&matches->items[i]);
    free(matches->items);
}
