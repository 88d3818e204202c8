#include "tests/fuzz/scratch.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "gguf/base/io.h"
#include "gguf/base/record.h"

static char folder[PATH_MAX], history[PATH_MAX + 8];

static void empty(const char *path)
{
    DIR *listing = opendir(path);
    if (!listing)
        return;
    for (struct dirent *entry; (entry = readdir(listing));)
        unlinkat(dirfd(listing), entry->d_name, 0);
    closedir(listing);
}

static void remove_folder(void)
{
    scratch_reset();
    rmdir(history);
    rmdir(folder);
}

static int skip_sync(int fd)
{
    (void)fd;
    return 0;
}

void scratch_reset(void)
{
    if (!folder[0]) {
        const char *parent = getenv("TMPDIR");
        snprintf(folder, sizeof folder, "%s/ggufs-fuzz-XXXXXX", parent ? parent : P_tmpdir);
        if (!mkdtemp(folder) || setenv("XDG_STATE_HOME", folder, 1) != 0 || atexit(remove_folder))
            abort();
        snprintf(history, sizeof history, "%s/ggufs", folder);
        gguf_io.sync = skip_sync;
    }
    empty(history);
    empty(folder);
}

struct scratch_path scratch_path(const char *name)
{
    struct scratch_path path;
    if (snprintf(path.text, sizeof path.text, "%s/%s", folder, name) >= (int)sizeof path.text)
        abort();
    return path;
}

void scratch_write(const char *name, struct gguf_str bytes)
{
    FILE *file = fopen(scratch_path(name).text, "wb");
    if (!file || fwrite(bytes.bytes, 1, bytes.n_bytes, file) != bytes.n_bytes || fclose(file) != 0)
        abort();
}

struct gguf_str scratch_take(struct gguf_str *input)
{
    if (input->n_bytes < 2)
        return (struct gguf_str){"", 0};
    size_t n_bytes = GGUF_MIN(gguf_load_uint(input->bytes, 2, GGUF_LITTLE), input->n_bytes - 2);
    struct gguf_str taken = {input->bytes + 2, n_bytes};
    *input = (struct gguf_str){taken.bytes + n_bytes, input->n_bytes - 2 - n_bytes};
    return taken;
}

void scratch_write_record(const char *name, const char *magic, uint64_t version,
                          struct gguf_str fields)
{
    struct gguf_buf record = {0};
    gguf_record_start(&record, magic, version);
    gguf_buf_put(&record, fields);
    if (gguf_record_seal(&record, NULL) < 0)
        abort();
    scratch_write(name, gguf_buf_str(&record));
    gguf_buf_free(&record);
}
