/* A file at a URL. What pins it is the size and the ETag or date that its server first gave. */
#include <inttypes.h>
#include <stdlib.h>

#include "gguf/remote/state.h"

static const struct gguf_source_kind kind;

/* The version that was last seen is noted, so that what the cache has of it opens offline. */
static int find_version(struct gguf_remote *remote, struct gguf_target *target,
                        struct gguf_error *err)
{
    struct gguf_cache_key key = gguf_cache_key("url\n%s", target->url.bytes);
    struct gguf_version *version = &target->version;
    struct gguf_buf note = {0};
    bool is_noted = gguf_cache_get_note(&remote->cache, key, &note);
    int rc = gguf_target_probe(target, is_noted, err);
    if (rc == GGUF_UNREACHABLE && is_noted) {
        char *rest = (char *)gguf_buf_str(&note).bytes;
        version->n_bytes = strtoull(rest, &rest, 10);
        version->mark = strtoull(rest, &rest, 10);
        version->time = strtoll(rest, &rest, 10);
        gguf_remote_notice(remote->options, "%s; going on with what the cache has", err->message);
        rc = 0;
    } else if (rc == 0 && version->mark != 0) {
        gguf_buf_free(&note);
        gguf_buf_printf(&note, "%" PRIu64 " %" PRIu64 " %" PRId64, version->n_bytes, version->mark,
                        version->time);
        gguf_cache_put_note(&remote->cache, key, gguf_buf_str(&note));
    }
    gguf_buf_free(&note);
    return rc;
}

static int open_file(struct gguf_remote *remote, struct gguf_url *url, struct gguf_source **out,
                     struct gguf_error *err)
{
    struct gguf_remote_file *file = gguf_remote_file_new(remote, &kind, "is on a server");
    if (!file)
        return gguf_fail_memory(err);
    struct gguf_target *target = &file->fetched.target;
    GGUF_SWAP(file->address, url->shown);
    GGUF_SWAP(target->url, url->whole);
    target->name = file->address.bytes;
    int rc = find_version(remote, target, err);
    file->fetched.cached.key = gguf_cache_key("url\n%s\n%" PRIu64 "\n%" PRIu64, target->url.bytes,
                                              target->version.n_bytes, target->version.mark);
    if (rc == 0 && target->version.mark == 0) {
        file->fetched.cached.cache = NULL;
        gguf_remote_notice(remote->options,
                           "the server gives %s neither an ETag nor a date, so nothing of it is "
                           "cached, and only a change of its size would be noticed",
                           target->name);
    }
    return gguf_remote_file_finish(file, rc, out, err);
}

/* It has the password and the query of the first. */
static int open_shard(const struct gguf_source *source, const char *address,
                      struct gguf_source **out, struct gguf_error *err)
{
    const struct gguf_remote_file *first = (const struct gguf_remote_file *)source;
    const char *first_url = first->fetched.target.url.bytes;
    struct gguf_buf reference = {0};
    struct gguf_url url = {0};
    gguf_buf_printf(&reference, "./%s%s", basename(address), strchrnul(first_url, '?'));
    int rc = gguf_buf_check(&reference, err);
    if (rc == 0)
        rc = gguf_url_follow(&url, first_url, err);
    if (rc == 0)
        rc = gguf_url_follow(&url, reference.bytes, err);
    if (rc == 0)
        rc = open_file(first->remote, &url, out, err);
    gguf_url_free(&url);
    gguf_buf_free(&reference);
    return rc;
}

static const struct gguf_source_kind kind = {
    GGUF_REMOTE_FILE_KIND, .find_shard = gguf_remote_file_name_shard, .open_shard = open_shard};

int gguf_url_open(struct gguf_remote *remote, const char *address, struct gguf_source **out,
                  struct gguf_error *err)
{
    struct gguf_url url = {0};
    int rc = gguf_url_follow(&url, address, err);
    if (rc < 0)
        return gguf_fail(err, rc, "the model has %s; write it as https://HOST/PATH", err->message);
    gguf_buf_put(&remote->address, gguf_buf_str(&url.shown));
    rc = open_file(remote, &url, out, err);
    gguf_url_free(&url);
    return rc;
}
