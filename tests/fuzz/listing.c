/* The first line is a tag, and the rest a page of the hub's list of files. */
#include <assert.h>
#include <stdlib.h>

#include "gguf/remote/listing.h"
#include "gguf/text/lines.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t n_bytes);

static void check_files(const struct gguf_listing *listing)
{
    for (size_t i = 0; i < gguf_listing_count(listing); i++) {
        const struct gguf_listed *file = gguf_listing_at(listing, i);
        assert(file->path[0] != '/' && !strstr(file->path, "/../"));
        assert(file->digest[strspn(file->digest, "0123456789abcdef")] == '\0');
        assert(strcmp(gguf_listing_find(listing, file->path)->path, file->path) == 0);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t n_bytes)
{
    struct gguf_str page = {(const char *)bytes, n_bytes}, line;
    if (!gguf_line_next(&page, &line))
        return 0;
    char *tag = strndup(line.bytes, line.n_bytes);
    struct gguf_listing listing = {0};
    const struct gguf_listed *chosen = NULL;
    struct gguf_error err;
    int rc = gguf_listing_add_page(&listing, page, &err);
    gguf_listing_sort(&listing);
    check_files(&listing);
    if (rc == 0)
        rc = gguf_listing_choose(&listing, "", tag, &chosen, &err);
    assert(!chosen || (strcasestr(chosen->path, tag) && strstr(chosen->path, ".gguf")));
    assert(rc == 0 ||
           (gguf_is_utf8(gguf_str_of(err.message)) && !strpbrk(err.message, "\n\r\033")));
    gguf_listing_free(&listing);
    free(tag);
    return 0;
}
