/* A delta is the target's hash and padding, then runs: literal bytes, and a range to copy. */
#include "gguf/store/delta.h"

#include <stdlib.h>

#include "gguf/store/record.h"

#define HEADER_START_BYTES 24
/* A shorter range costs more than its bytes. */
#define MIN_COPY_BYTES 24

struct maker {
    struct gguf_str from, to;
    size_t n_spendable; /* in all no more is copied than `from` has, which bounds the result */
    /* The open run: to[literal_start, copy_start) and then a copy. */
    size_t literal_start, copy_start, source_start, n_copied;
    struct gguf_buf *out;
};

static void close_run(struct maker *maker)
{
    gguf_record_put_string(maker->out, (struct gguf_str){maker->to.bytes + maker->literal_start,
                                                         maker->copy_start - maker->literal_start});
    gguf_record_put_number(maker->out, maker->source_start);
    gguf_record_put_number(maker->out, maker->n_copied);
    maker->literal_start = maker->copy_start + maker->n_copied;
}

static void add_copy(struct maker *maker, size_t source, size_t target, size_t n_bytes)
{
    bool continues = source == maker->source_start + maker->n_copied &&
                     target == maker->copy_start + maker->n_copied;
    if (n_bytes > maker->n_spendable || (!continues && n_bytes < MIN_COPY_BYTES))
        return;
    if (!continues) {
        close_run(maker);
        maker->source_start = source;
        maker->copy_start = target;
        maker->n_copied = 0;
    }
    maker->n_copied += n_bytes;
    maker->n_spendable -= n_bytes;
}

struct range {
    size_t start, end;
};

/* Copy what two ranges have in common at their starts and at their ends. */
static void match(struct maker *maker, struct range source, struct range target)
{
    const char *a = maker->from.bytes, *b = maker->to.bytes;
    size_t n_most = GGUF_MIN(source.end - source.start, target.end - target.start);
    size_t n_before = memcmp(a + source.start, b + target.start, n_most) == 0 ? n_most : 0;
    size_t n_after = 0;
    while (n_before < n_most && a[source.start + n_before] == b[target.start + n_before])
        n_before++;
    while (n_before + n_after < n_most &&
           a[source.end - n_after - 1] == b[target.end - n_after - 1])
        n_after++;
    add_copy(maker, source.start, target.start, n_before);
    add_copy(maker, source.end - n_after, target.end - n_after, n_after);
}

/* Where each key starts, and then the tensor infos. For v1 these are wrong, which costs only
 * matches. */
static size_t *find_key_starts(const struct gguf_header *header)
{
    const struct gguf_outline *outline = &header->outline;
    size_t *starts = calloc(outline->n_keys + 1, sizeof *starts), start = HEADER_START_BYTES;
    for (size_t i = 0; starts && i <= outline->n_keys; i++) {
        starts[i] = GGUF_MIN(start, header->raw.n_bytes);
        if (i < outline->n_keys)
            start += 8 + outline->keys[i].name.n_bytes + 4 + outline->keys[i].value.payload.n_bytes;
    }
    return starts;
}

int gguf_delta_make(const struct gguf_header *from, const struct gguf_head *to,
                    struct gguf_buf *out, struct gguf_error *err)
{
    const struct gguf_outline *old = &from->outline, *new = &to->header->outline;
    struct maker maker = {from->raw, to->header->raw, .n_spendable = from->raw.n_bytes, .out = out};
    struct gguf_index names = {0};
    size_t *sources = find_key_starts(from), *targets = find_key_starts(to->header);
    int rc = sources && targets ? gguf_index_init(&names, old->n_keys, err) : gguf_fail_memory(err);
    if (rc < 0)
        goto out;
    gguf_record_put_number(out, gguf_hash(maker.to, 0));
    gguf_record_put_number(out, to->is_odd);
    gguf_record_put_string(out, gguf_buf_str(&to->padding));
    for (size_t i = 0; i < old->n_keys; i++)
        gguf_index_add(&names, old->keys[i].name, i);
    for (size_t i = 0; i < new->n_keys; i++) {
        int64_t found = gguf_index_find(&names, new->keys[i].name);
        if (found >= 0)
            match(&maker, (struct range){sources[found], sources[found + 1]},
                  (struct range){targets[i], targets[i + 1]});
    }
    match(&maker, (struct range){sources[old->n_keys], maker.from.n_bytes},
          (struct range){targets[new->n_keys], maker.to.n_bytes});
    close_run(&maker);
    maker.copy_start = maker.to.n_bytes;
    maker.n_copied = 0;
    close_run(&maker);
    rc = gguf_buf_check(out, err);
out:
    gguf_index_free(&names);
    free(sources);
    free(targets);
    return rc;
}

static void expand(struct gguf_fields *runs, struct gguf_str from, struct gguf_buf *out)
{
    uint64_t n_spendable = from.n_bytes;
    while (!runs->failed && runs->rest.n_bytes > 0) {
        gguf_buf_put(out, gguf_fields_string(runs));
        uint64_t start = gguf_fields_number(runs), n_bytes = gguf_fields_number(runs);
        runs->failed |= n_bytes > n_spendable || start > from.n_bytes - n_bytes;
        if (!runs->failed)
            gguf_buf_append(out, from.bytes + start, n_bytes);
        n_spendable -= n_bytes;
    }
}

int gguf_delta_apply(struct gguf_str delta, const struct gguf_header *from, struct gguf_head *out,
                     struct gguf_error *err)
{
    struct gguf_fields fields = {.rest = delta};
    struct gguf_buf raw = {0};
    uint64_t hash = gguf_fields_number(&fields);
    bool is_odd = gguf_fields_number(&fields);
    struct gguf_str padding = gguf_fields_string(&fields);
    expand(&fields, from->raw, &raw);
    *out = (struct gguf_head){0};
    int rc = gguf_buf_check(&raw, err);
    if (rc >= 0)
        rc = fields.failed ? -EBADMSG : gguf_header_parse(gguf_buf_str(&raw), &out->header, err);
    gguf_buf_free(&raw);
    const struct gguf_header *header = out->header;
    if (rc != -ENOMEM &&
        (rc < 0 || gguf_hash(header->raw, 0) != hash || header->alignment != from->alignment ||
         header->outline.order != from->outline.order ||
         padding.n_bytes > header->data_offset - header->raw.n_bytes))
        rc = gguf_fail_damaged(err);
    if (rc >= 0 && is_odd)
        rc = gguf_head_set_padding(out, padding, err);
    if (rc < 0)
        gguf_head_clear(out);
    return rc;
}
