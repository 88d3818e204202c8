/* The variables and the token file, as huggingface_hub reads them. */
#include <ctype.h>
#include <fcntl.h>
#include <stdlib.h>

#include "gguf/base/io.h"
#include "gguf/remote/hub.h"
#include "gguf/text/lines.h"

#define MAX_TOKEN_BYTES 65536

/* NULL if it is unset or blank. */
static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && gguf_str_trim(gguf_str_of(value)).n_bytes > 0 ? value : NULL;
}

static bool is_set(const char *name)
{
    struct gguf_str value = gguf_str_trim(gguf_str_of(variable(name) ? variable(name) : ""));
    return gguf_str_is(value, "1") || gguf_str_is_word(value, "on") ||
           gguf_str_is_word(value, "yes") || gguf_str_is_word(value, "true");
}

bool gguf_hub_is_offline(void)
{
    return is_set("HF_HUB_OFFLINE") || is_set("TRANSFORMERS_OFFLINE");
}

/* Append the path in a variable, if it has one. */
static bool put_path(struct gguf_buf *path, const char *name)
{
    const char *value = variable(name);
    bool is_at_home = value && gguf_str_starts(gguf_str_of(value), "~/") && variable("HOME");
    if (value)
        gguf_buf_printf(path, "%s%s", is_at_home ? variable("HOME") : "", value + is_at_home);
    return value != NULL;
}

static void put_under_home(struct gguf_buf *path, const char *name)
{
    if (!put_path(path, "HF_HOME")) {
        gguf_put_cache_home(path);
        gguf_buf_puts(path, "/huggingface");
    }
    gguf_buf_printf(path, "/%s", name);
}

void gguf_hub_put_local_path(struct gguf_buf *path, const char *repository)
{
    if (!put_path(path, "HF_HUB_CACHE") && !put_path(path, "HUGGINGFACE_HUB_CACHE"))
        put_under_home(path, "hub");
    int n_owner = (int)strcspn(repository, "/");
    gguf_buf_printf(path, "/models--%.*s--%s", n_owner, repository, repository + n_owner + 1);
}

static void find_token(struct gguf_http *http)
{
    const char *name = variable("HF_TOKEN") ? "HF_TOKEN" : "HUGGING_FACE_HUB_TOKEN";
    struct gguf_buf path = {0}, text = {0};
    if (variable(name)) {
        gguf_buf_puts(&text, variable(name));
    } else {
        if (!put_path(&path, "HF_TOKEN_PATH"))
            put_under_home(&path, "token");
        name = gguf_buf_str(&path).bytes;
        if (gguf_io_read_file(AT_FDCWD, name, MAX_TOKEN_BYTES, &text) < 0 && errno != ENOENT &&
            errno != ENOTDIR)
            gguf_remote_notice(http->options, "going on without the token in %s: %s", name,
                               strerror(errno));
    }
    struct gguf_str token = gguf_str_trim(gguf_skip_mark(gguf_buf_str(&text)));
    for (size_t i = 0; i < token.n_bytes; i++)
        if (!isgraph((unsigned char)token.bytes[i]))
            gguf_error_set(&http->hub_obstacle,
                           "%s holds more than a token; put the token alone in it, as UTF-8", name);
    if (token.n_bytes > 0)
        gguf_buf_put(&http->token, token);
    gguf_buf_free(&path);
    gguf_buf_free(&text);
}

int gguf_hub_configure(struct gguf_remote *remote, struct gguf_error *err)
{
    const char *given = variable("HF_ENDPOINT");
    int rc = gguf_url_follow(&remote->http.hub, given ? given : "https://huggingface.co", err);
    if (rc < 0)
        return gguf_fail(err, rc,
                         "HF_ENDPOINT is %s; set it to one such as https://HOST, or unset it",
                         err->message);
    struct gguf_str endpoint = gguf_buf_str(&remote->http.hub.whole);
    while (gguf_str_ends(endpoint, "/"))
        endpoint.n_bytes--;
    gguf_buf_put(&remote->endpoint, endpoint);
    if (!is_set("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
        find_token(&remote->http);
    return gguf_buf_check(&remote->endpoint, err);
}
