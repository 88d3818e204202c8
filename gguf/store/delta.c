/* A delta is the target's hash and padding, then runs: literal bytes, and a range to copy.
 *
 * Ranges are found as rsync finds them. The source is indexed by a hash at every 64th byte. The
 * target is scanned for a place that has such a hash, or that still lines up with the last range
 * or with the source's end, and the match is then extended both ways. */
#include "gguf/store/delta.h"

#include <stdlib.h>

#include "gguf/base/record.h"

#define ANCHOR_STRIDE 64
/* What is hashed; a shorter range would cost about as much as its bytes. */
#define MIN_COPY_BYTES 32
/* In place of an offset. Where a vocabulary was removed, __SPARE has megabytes of blanks. */
#define BLANKS UINT64_MAX

struct maker {
    struct gguf_str from, to;
    size_t n_slots;
    uint32_t *anchors;  /* [n_slots], by hash: an offset in `from`, or 0 */
    size_t n_spendable; /* in all no more is copied than `from` has, which bounds the result */
    size_t source_end, target_end; /* of the last range */
};

struct range {
    uint64_t source;
    size_t target, n_bytes;
};

static uint32_t *anchor_of(const struct maker *maker, const char *bytes)
{
    return &maker->anchors[gguf_hash((struct gguf_str){bytes, MIN_COPY_BYTES}, 0) % maker->n_slots];
}

static size_t n_common_bytes(const char *a, const char *b, size_t n_most)
{
    enum {
        CHUNK_BYTES = 256
    };
    size_t n_bytes = 0;
    while (n_most - n_bytes >= CHUNK_BYTES && memcmp(a + n_bytes, b + n_bytes, CHUNK_BYTES) == 0)
        n_bytes += CHUNK_BYTES;
    while (n_bytes < n_most && a[n_bytes] == b[n_bytes])
        n_bytes++;
    return n_bytes;
}

static struct range longest_range_at(const struct maker *maker, size_t target)
{
    struct gguf_str from = maker->from, to = maker->to;
    size_t n_left = to.n_bytes - target;
    /* The first two serve arrays such as the tokens' types, in which most anchors are alike. */
    size_t sources[] = {maker->source_end + (target - maker->target_end), from.n_bytes - n_left,
                        *anchor_of(maker, to.bytes + target)};
    struct range best = {BLANKS, target, 0};
    while (best.n_bytes < n_left && to.bytes[target + best.n_bytes] == ' ')
        best.n_bytes++;
    for (size_t i = 0; i < GGUF_COUNT(sources); i++) {
        if (sources[i] >= from.n_bytes)
            continue;
        size_t n_bytes = n_common_bytes(from.bytes + sources[i], to.bytes + target,
                                        GGUF_MIN(n_left, from.n_bytes - sources[i]));
        if (n_bytes > best.n_bytes)
            best = (struct range){sources[i], target, n_bytes};
    }
    return best;
}

/* Without one, it is empty and at the target's end. */
static struct range next_range(const struct maker *maker)
{
    /* The longer nothing matches, the longer the steps. They are odd, so they meet anchors. */
    for (size_t target = maker->target_end;
         target + MIN_COPY_BYTES <= maker->to.n_bytes && maker->n_spendable >= MIN_COPY_BYTES;
         target += 1 + (target - maker->target_end) / 16384 * 2) {
        struct range range = longest_range_at(maker, target);
        if (range.n_bytes < MIN_COPY_BYTES)
            continue;
        while (range.source != BLANKS && range.source > 0 && range.target > maker->target_end &&
               maker->from.bytes[range.source - 1] == maker->to.bytes[range.target - 1])
            range = (struct range){range.source - 1, range.target - 1, range.n_bytes + 1};
        range.n_bytes = GGUF_MIN(range.n_bytes, maker->n_spendable);
        return range;
    }
    return (struct range){.target = maker->to.n_bytes};
}

int gguf_delta_make(const struct gguf_header *from, const struct gguf_padded_header *to,
                    struct gguf_buf *out, struct gguf_error *err)
{
    struct maker maker = {from->raw, to->header->raw,
                          .n_slots = from->raw.n_bytes / ANCHOR_STRIDE * 2 + 1,
                          .n_spendable = from->raw.n_bytes};
    maker.anchors = calloc(maker.n_slots, sizeof *maker.anchors);
    if (!maker.anchors)
        return gguf_fail_memory(err);
    /* Backwards, so that of a repeated pattern the start is kept, which gives the longest range. */
    for (size_t i = from->raw.n_bytes / ANCHOR_STRIDE; i-- > 0;)
        *anchor_of(&maker, from->raw.bytes + i * ANCHOR_STRIDE) = i * ANCHOR_STRIDE;

    gguf_record_put_number(out, gguf_hash(maker.to, 0));
    gguf_record_put_number(out, to->is_odd);
    gguf_record_put_string(out, gguf_buf_str(&to->padding));
    while (maker.target_end < maker.to.n_bytes) {
        struct range range = next_range(&maker);
        gguf_record_put_string(out, (struct gguf_str){maker.to.bytes + maker.target_end,
                                                      range.target - maker.target_end});
        gguf_record_put_number(out, range.source);
        gguf_record_put_number(out, range.n_bytes);
        maker.source_end =
            (range.source == BLANKS ? maker.source_end : range.source) + range.n_bytes;
        maker.target_end = range.target + range.n_bytes;
        maker.n_spendable -= range.n_bytes;
    }
    free(maker.anchors);
    return gguf_buf_check(out, err);
}

static void expand(struct gguf_record_reader *runs, struct gguf_str from, struct gguf_buf *out)
{
    uint64_t n_spendable = from.n_bytes;
    while (!runs->failed && runs->rest.n_bytes > 0) {
        gguf_buf_put(out, gguf_record_get_string(runs));
        uint64_t start = gguf_record_get_number(runs), n_bytes = gguf_record_get_number(runs);
        runs->failed |=
            n_bytes > n_spendable || (start != BLANKS && start > from.n_bytes - n_bytes);
        char *range = runs->failed ? NULL : gguf_buf_grow(out, n_bytes);
        if (range && start == BLANKS)
            memset(range, ' ', n_bytes);
        else if (range)
            memcpy(range, from.bytes + start, n_bytes);
        n_spendable -= n_bytes;
    }
}

int gguf_delta_apply(struct gguf_str delta, const struct gguf_header *from,
                     struct gguf_padded_header *out, struct gguf_error *err)
{
    struct gguf_record_reader reader = {.rest = delta};
    struct gguf_buf raw = {0};
    uint64_t hash = gguf_record_get_number(&reader);
    bool is_odd = gguf_record_get_number(&reader);
    struct gguf_str padding = gguf_record_get_string(&reader);
    expand(&reader, from->raw, &raw);
    *out = (struct gguf_padded_header){0};
    int rc = gguf_buf_check(&raw, err);
    if (rc >= 0)
        rc = reader.failed ? -EBADMSG : gguf_header_parse(gguf_buf_str(&raw), &out->header, err);
    gguf_buf_free(&raw);
    const struct gguf_header *header = out->header;
    if (rc != -ENOMEM &&
        (rc < 0 || gguf_hash(header->raw, 0) != hash || header->alignment != from->alignment ||
         header->fields.order != from->fields.order ||
         padding.n_bytes > header->data_offset - header->raw.n_bytes))
        rc = gguf_fail_damaged(err);
    if (rc >= 0 && is_odd)
        rc = gguf_padded_set_padding(out, padding, err);
    if (rc < 0)
        gguf_padded_clear(out);
    return rc;
}
