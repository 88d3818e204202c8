/* The keys and the names of shards. */
#include "gguf/split.h"

#include <inttypes.h>
#include <stdlib.h>

bool gguf_split_read(const struct gguf_header *header, struct gguf_split *out)
{
    *out = (struct gguf_split){GGUF_SPLIT_UNSTATED, GGUF_SPLIT_UNSTATED, GGUF_SPLIT_UNSTATED};
    gguf_value_uint(gguf_header_find(header, GGUF_KEY_SPLIT_NO), &out->index);
    gguf_value_uint(gguf_header_find(header, GGUF_KEY_SPLIT_COUNT), &out->n_shards);
    gguf_value_uint(gguf_header_find(header, GGUF_KEY_SPLIT_TENSORS), &out->n_tensors);
    return out->n_shards != GGUF_SPLIT_UNSTATED && out->n_shards > 1;
}

size_t gguf_split_strip(const struct gguf_key *keys, size_t n_keys, struct gguf_key *out)
{
    size_t n_kept = 0;
    for (size_t i = 0; i < n_keys; i++)
        if (!gguf_str_starts(keys[i].name, GGUF_SPLIT_PREFIX))
            out[n_kept++] = keys[i];
    return n_kept;
}

bool gguf_shard_name_parse(const char *path, struct gguf_shard_name *out)
{
    static const char digits[] = "0123456789", link[] = "-of-";
    bool found = false;
    for (const char *at = basename(path); *at;) {
        size_t n_digits = strspn(at, digits);
        const char *after = at + n_digits;
        if (n_digits > 0 && strncasecmp(after, link, strlen(link)) == 0 &&
            strspn(after + strlen(link), digits) > 0) {
            *out = (struct gguf_shard_name){
                .before = {path, at - path},
                .after = gguf_str_of(after),
                .n_digits = at[0] == '0' ? (int)n_digits : 1,
                .index = strtoull(at, NULL, 10) - 1,
                .n_shards = strtoull(after + strlen(link), NULL, 10),
            };
            /* 10 of 12 shows no zero, so only the usual width is taken to mean padding. */
            if (n_digits == 5)
                out->n_digits = 5;
            found = true;
        }
        at += GGUF_MAX(n_digits, 1);
    }
    return found;
}

bool gguf_shard_name_fits(const char *path, const struct gguf_split *own,
                          struct gguf_shard_name *out)
{
    return gguf_shard_name_parse(path, out) && out->index == own->index &&
           out->n_shards == own->n_shards;
}

void gguf_shard_name_format(const struct gguf_shard_name *name, uint64_t index,
                            struct gguf_buf *path)
{
    gguf_buf_cut(path, 0);
    gguf_buf_put(path, name->before);
    gguf_buf_printf(path, "%0*" PRIu64, name->n_digits, index + 1);
    gguf_buf_put(path, name->after);
}
