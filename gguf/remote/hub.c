/* The files of a repository as sources. A URL with the commit in it pins each, and the listing has
 * its size, so opening one asks the server nothing. */
#include <stdlib.h>

#include "gguf/import/import.h"
#include "gguf/remote/hub.h"
#include "gguf/source/local.h"

static const struct gguf_source_kind kind;

/* As Hugging Face's client has downloaded it. Of a server's words only a digest is in the path. */
static struct gguf_source *open_local(const struct gguf_repository *repository,
                                      const struct gguf_listed *listed)
{
    struct gguf_buf path = {0};
    struct gguf_source *local = NULL;
    if (repository->is_snapshot)
        gguf_buf_printf(&path, "%s/snapshots/%s/%s", repository->local_path.bytes,
                        repository->commit, listed->path);
    else if (listed->digest[0])
        gguf_buf_printf(&path, "%s/blobs/%s", repository->local_path.bytes, listed->digest);
    struct gguf_error ignored;
    if (path.bytes && gguf_local_open_file(path.bytes, &local, &ignored) == 0 &&
        local->n_bytes != listed->n_bytes) {
        gguf_source_unref(local);
        local = NULL;
    }
    gguf_buf_free(&path);
    return local;
}

static int open_listed(struct gguf_remote *remote, const struct gguf_listed *listed,
                       struct gguf_source **out, struct gguf_error *err)
{
    const struct gguf_repository *repository = &remote->repository;
    struct gguf_remote_file *file = gguf_remote_file_new(remote, &kind, "is on the hub");
    if (!file)
        return gguf_fail_memory(err);
    struct gguf_target *target = &file->fetched.target;
    gguf_buf_printf(&file->address, "hf:%s/%s", repository->name.bytes, listed->path);
    gguf_buf_printf(&target->url, "%s/%s/resolve/%s/", remote->endpoint.bytes,
                    repository->name.bytes, repository->commit);
    gguf_url_put_encoded(&target->url, gguf_str_of(listed->path), "/");
    target->version = (struct gguf_version){listed->n_bytes, .time = repository->time};
    target->is_pinned = true;
    memcpy(target->digest, listed->digest, sizeof target->digest);
    /* By its content, so that a commit which only mends the README costs nothing. */
    file->fetched.cached.key =
        gguf_cache_key("hub\n%s\n%s\n%s", remote->endpoint.bytes, repository->name.bytes,
                       listed->digest[0] ? listed->digest : gguf_buf_str(&target->url).bytes);
    file->local = open_local(repository, listed);
    return gguf_remote_file_finish(file, 0, out, err);
}

static const struct gguf_listed *find_by_address(const struct gguf_source *source,
                                                 const char *address)
{
    const struct gguf_repository *repository =
        &((const struct gguf_remote_file *)source)->remote->repository;
    return gguf_listing_find(&repository->listing,
                             address + strlen("hf:") + repository->name.n_bytes + 1);
}

static bool find_shard(const struct gguf_source *source, const struct gguf_split *own,
                       uint64_t index, struct gguf_buf *address)
{
    return gguf_remote_file_name_shard(source, own, index, address) && !address->failed &&
           find_by_address(source, address->bytes);
}

static int open_shard(const struct gguf_source *source, const char *address,
                      struct gguf_source **out, struct gguf_error *err)
{
    return open_listed(((const struct gguf_remote_file *)source)->remote,
                       find_by_address(source, address), out, err);
}

static const struct gguf_source_kind kind = {GGUF_REMOTE_FILE_KIND, .find_shard = find_shard,
                                             .open_shard = open_shard};

/* ---- Safetensors ---- */

struct hub_folder {
    struct gguf_folder folder;
    struct gguf_remote *remote;
    size_t n_prefix; /* each name is the end of a listed path */
};

static int open_in_folder(const struct gguf_folder *folder, size_t index, struct gguf_source **out,
                          struct gguf_error *err)
{
    const struct hub_folder *hub = (const struct hub_folder *)folder;
    const char *path = folder->file_names[index] - hub->n_prefix;
    return open_listed(hub->remote, gguf_listing_find(&hub->remote->repository.listing, path), out,
                       err);
}

static int import(struct gguf_remote *remote, const char *prefix, struct gguf_source **out,
                  struct gguf_error *err)
{
    const struct gguf_repository *repository = &remote->repository;
    const struct gguf_listing *listing = &repository->listing;
    const char **names = (const char **)calloc(gguf_listing_count(listing) + 1, sizeof *names);
    if (!names)
        return gguf_fail_memory(err);
    struct hub_folder hub = {{.address = remote->address.bytes,
                              .canonical = remote->address.bytes,
                              .name = basename(repository->name.bytes),
                              .file_names = names,
                              .open = open_in_folder},
                             remote,
                             strlen(prefix)};
    for (size_t i = 0; i < gguf_listing_count(listing); i++) {
        const char *path = gguf_listing_at(listing, i)->path;
        if (gguf_str_starts(gguf_str_of(path), prefix) &&
            (!strchr(path + hub.n_prefix, '/') ||
             strcmp(path + hub.n_prefix, GGUF_POOLING_FILE) == 0))
            names[hub.folder.n_files++] = path + hub.n_prefix;
    }
    int rc = hub.folder.n_files > 0
                 ? gguf_import(&hub.folder, out, err)
                 : gguf_fail(err, -ENOENT,
                             "%s names no file of the repository; check its spelling and letter "
                             "case, or give a tag in place of a path",
                             remote->address.bytes);
    free((void *)names);
    return rc;
}

static int choose(struct gguf_remote *remote, const char *prefix, const char *tag,
                  struct gguf_source **out, struct gguf_error *err)
{
    const struct gguf_repository *repository = &remote->repository;
    const struct gguf_listed *listed;
    int rc = gguf_listing_choose(&repository->listing, prefix, tag, &listed, err);
    if (rc < 0)
        return gguf_fail(err, rc, "%shf:%s %s",
                         repository->is_snapshot ? "the cached part of " : "",
                         repository->name.bytes, err->message);
    if (listed)
        return open_listed(remote, listed, out, err);
    if (tag[0])
        return gguf_fail(err, -ENOENT,
                         "hf:%s has no GGUF, and so no tags; leave the tag out, and if it has "
                         "safetensors, read the type that you want from export/quantized/",
                         repository->name.bytes);
    return import(remote, prefix, out, err);
}

int gguf_hub_open(struct gguf_remote *remote, const struct gguf_hub_address *address,
                  struct gguf_source **out, struct gguf_error *err)
{
    const char *revision = gguf_buf_str(&address->revision).bytes;
    const char *path = gguf_buf_str(&address->path).bytes, *tag = gguf_buf_str(&address->tag).bytes;
    gguf_buf_printf(&remote->address, "hf:%s%s%s%s%s%s%s", address->repository.bytes,
                    revision[0] ? "@" : "", revision, path[0] ? "/" : "", path, tag[0] ? ":" : "",
                    tag);
    int rc = gguf_buf_check(&remote->address, err);
    if (rc == 0)
        rc = gguf_repository_open(remote, address->repository.bytes, revision, err);
    if (rc < 0)
        return rc;
    if (gguf_hub_is_offline())
        gguf_error_set(&remote->http.hub_obstacle,
                       "the part that is needed is in no cache, and HF_HUB_OFFLINE is set; unset "
                       "that, and run ggufs pull on the model");
    const struct gguf_listed *listed = gguf_listing_find(&remote->repository.listing, path);
    if (listed && !tag[0])
        return open_listed(remote, listed, out, err);
    struct gguf_buf prefix = {0};
    gguf_buf_printf(&prefix, "%s%s", path, path[0] ? "/" : "");
    rc = prefix.failed ? gguf_fail_memory(err)
                       : choose(remote, gguf_buf_str(&prefix).bytes, tag, out, err);
    gguf_buf_free(&prefix);
    return rc;
}
