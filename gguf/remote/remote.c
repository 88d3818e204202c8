/* From an address to the kind of source that it means, and the life of what its files share. */
#include <stdlib.h>

#include "gguf/remote/hub.h"

#define OLLAMA "ollama:"

static bool starts(const char *address, const char *prefix)
{
    return strncasecmp(address, prefix, strlen(prefix)) == 0;
}

bool gguf_is_remote_address(const char *address)
{
    static const char *const prefixes[] = {
        "http://", "https://", "hf:", "hf.co/", "huggingface.co/", OLLAMA};
    address = gguf_str_trim(gguf_str_of(address)).bytes;
    for (size_t i = 0; i < GGUF_COUNT(prefixes); i++)
        if (starts(address, prefixes[i]))
            return true;
    return false;
}

static int open_on_server(struct gguf_remote *remote, const char *address, struct gguf_source **out,
                          struct gguf_error *err)
{
    struct gguf_hub_address on_hub = {0};
    int rc = gguf_curl_load(err);
    if (rc == 0)
        rc = gguf_hub_configure(remote, err);
    if (rc == 0)
        rc = gguf_hub_address_parse(address, remote->endpoint.bytes, &on_hub, err);
    if (rc >= 0) {
        gguf_cache_open(&remote->cache, remote->options);
        rc = rc == 0 ? gguf_hub_open(remote, &on_hub, out, err)
                     : gguf_url_open(remote, address, out, err);
    }
    gguf_hub_address_free(&on_hub);
    return rc;
}

int gguf_remote_open(const char *address, const struct gguf_remote_options *options,
                     struct gguf_remote **out, struct gguf_source **source, struct gguf_error *err)
{
    struct gguf_remote *remote = *out = malloc(sizeof *remote);
    if (!remote)
        return gguf_fail_memory(err);
    *remote =
        (struct gguf_remote){options, .http = {options, .lock = PTHREAD_MUTEX_INITIALIZER},
                             .cache.folder = -1, .files = STAILQ_HEAD_INITIALIZER(remote->files)};
    struct gguf_str trimmed = gguf_str_trim(gguf_str_of(address));
    char *text = strndup(trimmed.bytes, trimmed.n_bytes);
    remote->fetcher = gguf_fetcher_new(&remote->http);
    int rc = !text || !remote->fetcher ? gguf_fail_memory(err)
             : starts(text, OLLAMA) ? gguf_ollama_open(remote, text + strlen(OLLAMA), source, err)
                                    : open_on_server(remote, text, source, err);
    free(text);
    return rc;
}

void gguf_remote_stop(struct gguf_remote *remote)
{
    if (remote)
        remote->http.is_closing = true;
}

void gguf_remote_close(struct gguf_remote *remote)
{
    if (!remote)
        return;
    gguf_remote_stop(remote);
    gguf_fetcher_free(remote->fetcher);
    for (struct gguf_remote_file *file = STAILQ_FIRST(&remote->files), *next; file; file = next) {
        next = STAILQ_NEXT(file, among_files);
        gguf_source_unref(&file->source);
    }
    gguf_http_close(&remote->http);
    gguf_cache_close(&remote->cache);
    gguf_listing_free(&remote->repository.listing);
    gguf_buf_free(&remote->repository.name);
    gguf_buf_free(&remote->repository.local_path);
    gguf_buf_free(&remote->address);
    gguf_buf_free(&remote->endpoint);
    free(remote);
}

const char *gguf_remote_address(const struct gguf_remote *remote)
{
    return gguf_buf_str(&remote->address).bytes;
}

void gguf_remote_status(struct gguf_remote *remote, struct gguf_remote_status *out)
{
    *out = (struct gguf_remote_status){.revision = remote->repository.commit};
    for (const struct gguf_remote_file *file = STAILQ_FIRST(&remote->files); file;
         file = STAILQ_NEXT(file, among_files)) {
        const struct gguf_fetched *fetched = &file->fetched;
        uint64_t n_bytes = file->source.n_bytes, n_received = fetched->n_received;
        out->n_bytes += n_bytes;
        out->n_fetched += file->local ? n_bytes
                          : gguf_cached_is_kept(&fetched->cached)
                              ? gguf_cached_count(&fetched->cached, 0, n_bytes)
                              : GGUF_MIN(n_received, n_bytes);
    }
    if (!gguf_fetcher_progress(remote->fetcher, &out->n_loaded, &out->n_to_load))
        out->n_loaded = out->n_to_load = 0;
}
