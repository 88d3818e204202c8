/* ollama:[HOST/][NAMESPACE/]MODEL[:TAG]: a manifest in Ollama's store names the blob that is the
 * GGUF. Ollama itself need not run. */
#include <ctype.h>
#include <fcntl.h>
#include <glob.h>
#include <stdlib.h>

#include "gguf/base/io.h"
#include "gguf/remote/state.h"
#include "gguf/source/local.h"
#include "gguf/text/json_lookup.h"
#include "gguf/text/lines.h"

#define SERVICE_STORE "/usr/share/ollama/.ollama/models"
#define LAYER_PREFIX "application/vnd.ollama.image."
#define DIGEST_PREFIX "sha256:"
#define MAX_MANIFEST_BYTES ((uint64_t)4 << 20)

/* A pattern for the manifest's path below the store. Ollama ignores the case of names. */
static bool put_pattern(struct gguf_buf *pattern, const char *name)
{
    static const char *const defaults[] = {"registry.ollama.ai/library/", "registry.ollama.ai/",
                                           ""};
    size_t n_slashes = 0;
    for (const char *at = name; *at; at++)
        n_slashes += *at == '/';
    if (n_slashes >= GGUF_COUNT(defaults))
        return false;
    const char *colon = strchr(basename(name), ':');
    gguf_buf_printf(pattern, "/manifests/%s", defaults[n_slashes]);
    bool is_at_start = true;
    for (const char *at = name; *at; at++) {
        unsigned char byte = at == colon ? '/' : *at;
        if (!isalnum(byte) && byte != '_' && (is_at_start || !strchr("-.:/", byte)))
            return false;
        if (isalpha(byte))
            gguf_buf_printf(pattern, "[%c%c]", tolower(byte), toupper(byte));
        else
            gguf_buf_putc(pattern, (char)byte);
        is_at_start = byte == '/';
    }
    gguf_buf_puts(pattern, colon ? "" : "/latest");
    return !is_at_start;
}

/* Returns 1 if this store has no such model. */
static int read_manifest(const char *store, const char *pattern, struct gguf_buf *manifest,
                         struct gguf_error *err)
{
    struct gguf_buf whole = {0};
    for (const char *at = store; *at; at++)
        gguf_buf_printf(&whole, "%s%c", *at == '/' ? "" : "\\", *at);
    gguf_buf_puts(&whole, pattern);
    glob_t found = {0};
    int rc = gguf_buf_check(&whole, err);
    if (rc == 0 && glob(whole.bytes, 0, NULL, &found) != 0)
        rc = 1;
    else if (rc == 0 &&
             gguf_io_read_file(AT_FDCWD, found.gl_pathv[0], MAX_MANIFEST_BYTES, manifest) < 0)
        rc = gguf_fail_errno(err, "cannot read %s", found.gl_pathv[0]);
    globfree(&found);
    gguf_buf_free(&whole);
    return rc;
}

static int find_manifest(const char *name, struct gguf_buf *store, struct gguf_buf *manifest,
                         struct gguf_error *err)
{
    struct gguf_buf pattern = {0};
    const char *given = getenv("OLLAMA_MODELS"), *home = getenv("HOME");
    bool is_given = given && given[0];
    gguf_buf_printf(store, "%s%s",
                    is_given ? given
                    : home   ? home
                             : "",
                    is_given ? "" : "/.ollama/models");
    int rc =
        put_pattern(&pattern, name)
            ? read_manifest(gguf_buf_str(store).bytes, gguf_buf_str(&pattern).bytes, manifest, err)
            : gguf_fail(err, -EINVAL, "%s is no name of Ollama's; write ollama:NAME[:TAG]",
                        gguf_quote(gguf_str_of(name)).text);
    if (rc == 1 && !is_given &&
        (rc = read_manifest(SERVICE_STORE, gguf_buf_str(&pattern).bytes, manifest, err)) == 0) {
        gguf_buf_free(store);
        gguf_buf_puts(store, SERVICE_STORE);
    }
    gguf_buf_free(&pattern);
    return rc != 1 ? rc
                   : gguf_fail(err, -ENOENT,
                               "Ollama has no model %s that you may read in %s%s; run ollama pull "
                               "%s, or set OLLAMA_MODELS to its store",
                               name, gguf_buf_str(store).bytes,
                               is_given ? "" : " or " SERVICE_STORE, name);
}

/* Find the digest of the GGUF, and tell of the layers that would change Ollama's answers. */
static int read_layers(struct gguf_remote *remote, struct gguf_str json, char *digest,
                       struct gguf_error *err)
{
    static const char *const beside[] = {"template", "system", "params", "adapter", "projector"};
    struct gguf_buf type = {0}, name = {0}, unused = {0};
    struct gguf_str layers = gguf_json_validate(&json, true, err) == 0
                                 ? gguf_json_member(json, "layers")
                                 : gguf_str_of("");
    bool is_list = gguf_json_starts(layers, '[');
    for (struct gguf_str layer; is_list && gguf_json_next(&layers, &layer); gguf_buf_free(&type)) {
        gguf_json_put_member(&type, layer, "mediaType");
        if (!gguf_str_starts(gguf_buf_str(&type), LAYER_PREFIX))
            continue;
        const char *role = type.bytes + strlen(LAYER_PREFIX);
        if (strcmp(role, "model") == 0 && name.n_bytes == 0)
            gguf_json_put_member(&name, layer, "digest");
        for (size_t i = 0; i < GGUF_COUNT(beside); i++)
            if (strcmp(role, beside[i]) == 0)
                gguf_buf_printf(&unused, "%s%s", unused.n_bytes ? ", " : "", role);
    }
    struct gguf_str digits = gguf_buf_str(&name);
    size_t n_prefix =
        gguf_str_starts(digits, DIGEST_PREFIX) ? strlen(DIGEST_PREFIX) : digits.n_bytes;
    digits = (struct gguf_str){digits.bytes + n_prefix, digits.n_bytes - n_prefix};
    int rc = 0;
    if (is_list && name.n_bytes == 0)
        rc = gguf_fail(err, -EMEDIUMTYPE,
                       "%s has no GGUF, since it runs in Ollama's cloud or is in another format; "
                       "choose another tag",
                       remote->address.bytes);
    else if (!gguf_is_hex(digits, GGUF_DIGEST_DIGITS))
        rc = gguf_fail(err, -EBADMSG, "the manifest of %s is damaged; run ollama pull again",
                       remote->address.bytes);
    else
        memcpy(digest, digits.bytes, digits.n_bytes);
    if (rc == 0 && unused.n_bytes > 0)
        gguf_remote_notice(remote->options,
                           "only the GGUF of %s is used, and not what Ollama keeps beside it (%s), "
                           "so answers may differ from Ollama's",
                           remote->address.bytes, unused.bytes);
    gguf_buf_free(&name);
    gguf_buf_free(&unused);
    return rc;
}

static bool find_no_shard(const struct gguf_source *source, const struct gguf_split *own,
                          uint64_t index, struct gguf_buf *address)
{
    (void)source, (void)own, (void)index, (void)address;
    return false;
}

int gguf_ollama_open(struct gguf_remote *remote, const char *name, struct gguf_source **out,
                     struct gguf_error *err)
{
    static const struct gguf_source_kind kind = {GGUF_REMOTE_FILE_KIND,
                                                 .find_shard = find_no_shard};
    gguf_buf_printf(&remote->address, "ollama:%s", name);
    struct gguf_remote_file *file =
        remote->address.failed ? NULL : gguf_remote_file_new(remote, &kind, "is in Ollama's store");
    if (!file)
        return gguf_fail_memory(err);
    struct gguf_target *target = &file->fetched.target;
    struct gguf_buf path = {0}, manifest = {0};
    gguf_buf_puts(&file->address, remote->address.bytes);
    int rc = find_manifest(name, &path, &manifest, err);
    if (rc == 0)
        rc = read_layers(remote, gguf_skip_mark(gguf_buf_str(&manifest)), target->digest, err);
    gguf_buf_printf(&path, "/blobs/sha256-%s", target->digest);
    if (rc == 0 && (rc = gguf_local_open_file(gguf_buf_str(&path).bytes, &file->local, err)) == 0)
        target->version.time = file->local->time;
    gguf_buf_free(&path);
    gguf_buf_free(&manifest);
    return gguf_remote_file_finish(file, rc, out, err);
}
