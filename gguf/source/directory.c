/* Listing a directory, and opening its files as local sources. */
#include "gguf/source/directory.h"

#include <dirent.h>
#include <stdlib.h>

#include "gguf/source/local.h"

struct directory {
    struct gguf_folder folder;
    char *address, *canonical, *name;
    struct dirent **entries; /* [folder.n_files] */
    const char **names;
};

static int open_file(const struct gguf_folder *folder, size_t index, struct gguf_source **out,
                     struct gguf_error *err)
{
    struct gguf_buf path = {0};
    bool has_slash = gguf_str_ends(gguf_str_of(folder->address), "/");
    gguf_buf_printf(&path, "%s%s%s", folder->address, has_slash ? "" : "/",
                    folder->file_names[index]);
    int rc = path.failed ? gguf_fail_memory(err) : gguf_local_open_file(path.bytes, out, err);
    gguf_buf_free(&path);
    return rc;
}

static int may_be_file(const struct dirent *entry)
{
    return entry->d_type != DT_DIR || strcmp(entry->d_name, GGUF_POOLING_FOLDER) == 0;
}

static const char *name_of(const struct dirent *entry)
{
    return strcmp(entry->d_name, GGUF_POOLING_FOLDER) == 0 ? GGUF_POOLING_FILE : entry->d_name;
}

static int compare_names(const struct dirent **a, const struct dirent **b)
{
    return strcmp(name_of(*a), name_of(*b));
}

/* Hugging Face's cache keeps a model in models--OWNER--NAME/snapshots/REVISION. */
static char *copy_name(const char *canonical)
{
    const char *last = basename(canonical), *between = "/snapshots/";
    if (!gguf_str_ends((struct gguf_str){canonical, last - canonical}, between))
        return strdup(last);
    const char *end = last - strlen(between);
    for (const char *at = end; at - canonical > 2 && at[-1] != '/'; at--)
        if (at[-1] == '-' && at[-2] == '-')
            return strndup(at, end - at);
    return strdup(last);
}

static int list(struct directory *directory, const char *path, struct gguf_error *err)
{
    int n_files = -1;
    if ((directory->canonical = realpath(path, NULL)))
        n_files = scandir(path, &directory->entries, may_be_file, compare_names);
    if (n_files < 0)
        return gguf_fail_errno(err, "cannot list %s", path);
    directory->folder = (struct gguf_folder){
        .address = directory->address = strdup(path),
        .canonical = directory->canonical,
        .name = directory->name = copy_name(directory->canonical),
        .n_files = n_files,
        .file_names = directory->names = calloc(n_files + 1, sizeof *directory->names),
        .open = open_file,
    };
    if (!directory->address || !directory->name || !directory->names)
        return gguf_fail_memory(err);
    for (int i = 0; i < n_files; i++)
        directory->names[i] = name_of(directory->entries[i]);
    return 0;
}

int gguf_directory_open(const char *path, struct gguf_folder **out, struct gguf_error *err)
{
    struct directory *directory = calloc(1, sizeof *directory);
    if (!directory)
        return gguf_fail_memory(err);
    int rc = list(directory, path, err);
    if (rc < 0)
        gguf_directory_close(&directory->folder);
    else
        *out = &directory->folder;
    return rc;
}

void gguf_directory_close(struct gguf_folder *folder)
{
    struct directory *directory = (struct directory *)folder;
    if (!directory)
        return;
    for (size_t i = 0; i < folder->n_files; i++)
        free(directory->entries[i]);
    free(directory->entries);
    free(directory->names);
    free(directory->address);
    free(directory->canonical);
    free(directory->name);
    free(directory);
}
