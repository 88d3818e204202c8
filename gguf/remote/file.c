/* The source that is one file of a remote model: fetched, or found in another program's store. */
#include <stdlib.h>

#include "gguf/remote/state.h"
#include "gguf/split.h"

static struct gguf_remote_file *file_of(struct gguf_source *source)
{
    return (struct gguf_remote_file *)source;
}

struct gguf_remote_file *gguf_remote_file_new(struct gguf_remote *remote,
                                              const struct gguf_source_kind *kind,
                                              const char *why_unwritable)
{
    struct gguf_remote_file *file = malloc(sizeof *file);
    if (!file)
        return NULL;
    *file = (struct gguf_remote_file){
        .source = {kind, .n_pieces = 1, .why_unwritable = why_unwritable},
        .remote = remote,
        .fetched = {remote->fetcher, .target.http = &remote->http, .cached.cache = &remote->cache},
    };
    gguf_source_init(&file->source);
    return file;
}

int gguf_remote_file_finish(struct gguf_remote_file *file, int rc, struct gguf_source **out,
                            struct gguf_error *err)
{
    struct gguf_target *target = &file->fetched.target;
    if (rc == 0 && (file->address.failed || target->url.failed))
        rc = gguf_fail_memory(err);
    if (rc < 0) {
        gguf_source_unref(&file->source);
        return rc;
    }
    file->source.address = file->source.canonical = target->name = file->address.bytes;
    file->source.n_bytes = file->local ? file->local->n_bytes : target->version.n_bytes;
    file->source.time = target->version.time;
    gguf_fetched_init(&file->fetched);
    struct gguf_remote *remote = file->remote;
    pthread_mutex_lock(&remote->http.lock);
    STAILQ_INSERT_TAIL(&remote->files, file, among_files);
    pthread_mutex_unlock(&remote->http.lock);
    *out = gguf_source_ref(&file->source);
    return 0;
}

void gguf_remote_file_free(struct gguf_source *source)
{
    struct gguf_remote_file *file = file_of(source);
    gguf_source_unref(file->local);
    gguf_ahead_free(&file->fetched.ahead);
    gguf_buf_free(&file->fetched.target.url);
    gguf_buf_free(&file->fetched.target.location);
    gguf_buf_free(&file->address);
    free(file);
}

int gguf_remote_file_read(struct gguf_source *source, uint64_t offset, void *bytes, size_t n_bytes,
                          struct gguf_error *err)
{
    struct gguf_remote_file *file = file_of(source);
    return file->local ? gguf_source_read_absolute(file->local, offset, bytes, n_bytes, err)
                       : gguf_fetched_read(&file->fetched, offset, bytes, n_bytes, err);
}

int gguf_remote_file_pin(struct gguf_source *source, uint64_t offset, size_t n_bytes,
                         struct gguf_pin *pin, struct gguf_error *err)
{
    struct gguf_source *local = file_of(source)->local;
    return local ? local->kind->pin(local, offset, n_bytes, pin, err) : -ENOTSUP;
}

void gguf_remote_file_expect(struct gguf_source *source, uint64_t offset, uint64_t n_bytes)
{
    if (!file_of(source)->local)
        gguf_fetched_expect(&file_of(source)->fetched, offset, n_bytes);
}

bool gguf_remote_file_name_shard(const struct gguf_source *source, const struct gguf_split *own,
                                 uint64_t index, struct gguf_buf *address)
{
    struct gguf_shard_name name;
    if (!gguf_shard_name_fits(source->address, own, &name))
        return false;
    gguf_shard_name_format(&name, index, address);
    return true;
}
