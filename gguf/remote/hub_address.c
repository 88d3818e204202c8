/* hf:OWNER/REPO[@REVISION][/PATH][:TAG], and the addresses that a browser or Ollama shows. */
#include <ctype.h>

#include "gguf/remote/hub.h"

#define FORMS "write hf:OWNER/REPO[@REVISION][:TAG] or hf:OWNER/REPO[@REVISION]/PATH"

static bool skip(const char **text, const char *prefix)
{
    bool is_there = strncasecmp(*text, prefix, strlen(prefix)) == 0;
    *text += is_there ? strlen(prefix) : 0;
    return is_there;
}

static struct gguf_str take_until(const char **text, const char *ends)
{
    struct gguf_str part = {*text, strcspn(*text, ends)};
    *text += part.n_bytes;
    return part;
}

static bool is_name(struct gguf_str name)
{
    for (size_t i = 0; i < name.n_bytes; i++)
        if (!isalnum((unsigned char)name.bytes[i]) && !strchr("-._", name.bytes[i]))
            return false;
    return name.n_bytes > 0 && name.bytes[0] != '.';
}

static bool take_repository(const char **text, struct gguf_buf *out)
{
    const char *start = *text;
    bool is_valid =
        is_name(take_until(text, "/@:?#")) && skip(text, "/") && is_name(take_until(text, "/@:?#"));
    gguf_buf_append(out, start, *text - start);
    return is_valid;
}

/* Any other slash in one is written %2F, as in the hub's own URLs. */
static void take_revision(const char **text, const char *ends, struct gguf_buf *out)
{
    const char *start = *text;
    (void)(skip(text, "refs/pr/") || skip(text, "refs/convert/"));
    take_until(text, ends);
    gguf_url_put_decoded(out, (struct gguf_str){start, *text - start});
}

static bool parse_short(const char *text, struct gguf_hub_address *out)
{
    if (!take_repository(&text, &out->repository))
        return false;
    if (skip(&text, "@")) {
        take_revision(&text, "/:", &out->revision);
        if (out->revision.n_bytes == 0)
            return false;
    }
    if (skip(&text, "/"))
        gguf_buf_put(&out->path, take_until(&text, ":"));
    if (skip(&text, ":"))
        gguf_buf_put(&out->tag, take_until(&text, ""));
    return !text[0];
}

/* What follows the host. */
static bool parse_page(const char *text, struct gguf_hub_address *out)
{
    if (skip(&text, "datasets/") || skip(&text, "spaces/") || skip(&text, "api/") ||
        !take_repository(&text, &out->repository))
        return false;
    if (skip(&text, "/blob/") || skip(&text, "/resolve/") || skip(&text, "/tree/")) {
        take_revision(&text, "/?#", &out->revision);
        if (skip(&text, "/"))
            gguf_url_put_decoded(&out->path, take_until(&text, "?#"));
    } else if (skip(&text, ":")) {
        gguf_buf_put(&out->tag, take_until(&text, "?#"));
    }
    skip(&text, "/");
    return strchr("?#", text[0]) != NULL;
}

static bool skip_host(const char **text, const char *endpoint)
{
    const char *rest = *text;
    if (!skip(&rest, endpoint) || !skip(&rest, "/")) {
        rest = *text;
        skip(&rest, "https://");
        if (!skip(&rest, "hf.co/") && !skip(&rest, "huggingface.co/"))
            return false;
    }
    *text = rest;
    return true;
}

int gguf_hub_address_parse(const char *text, const char *endpoint, struct gguf_hub_address *out,
                           struct gguf_error *err)
{
    const char *rest = text;
    bool is_url = strncasecmp(text, "http", 4) == 0;
    bool is_valid = skip(&rest, "hf://") || skip(&rest, "hf:")
                        ? parse_short(rest, out)
                        : skip_host(&rest, endpoint) && parse_page(rest, out);
    if (!is_valid && is_url)
        return 1;
    while (gguf_str_ends(gguf_buf_str(&out->path), "/"))
        gguf_buf_cut(&out->path, out->path.n_bytes - 1);
    /* Ollama's name for no tag. */
    if (gguf_str_is_word(gguf_buf_str(&out->tag), "latest"))
        gguf_buf_free(&out->tag);
    if (out->repository.failed || out->revision.failed || out->path.failed || out->tag.failed)
        return gguf_fail_memory(err);
    if (!is_valid || strstr(gguf_buf_str(&out->revision).bytes, ".."))
        return gguf_fail(err, -EINVAL, "%s is no address of a model on the hub; " FORMS,
                         gguf_quote(gguf_str_of(text)).text);
    return 0;
}

void gguf_hub_address_free(struct gguf_hub_address *address)
{
    gguf_buf_free(&address->repository);
    gguf_buf_free(&address->revision);
    gguf_buf_free(&address->path);
    gguf_buf_free(&address->tag);
}
