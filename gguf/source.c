/* What all kinds of source share: counting, bounds, slices and the lock on where the data is. */
#include "gguf/source.h"

#include <stdlib.h>

void gguf_source_init(struct gguf_source *source)
{
    static atomic_uint_fast64_t last_id;
    source->id = atomic_fetch_add(&last_id, 1) + 1;
    atomic_init(&source->n_references, 1);
    /* Or a stream of readers would starve a commit. */
    pthread_rwlockattr_t attributes;
    pthread_rwlockattr_init(&attributes);
    pthread_rwlockattr_setkind_np(&attributes, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
    pthread_rwlock_init(&source->lock, &attributes);
    pthread_rwlockattr_destroy(&attributes);
}

void gguf_source_init_computed(struct gguf_source *source, const struct gguf_source_kind *kind,
                               const char *address, uint64_t n_bytes)
{
    *source = (struct gguf_source){kind,
                                   address,
                                   address,
                                   n_bytes,
                                   .n_pieces = 1,
                                   .why_unwritable = "is computed",
                                   .data_bytes = n_bytes};
    gguf_source_init(source);
}

struct gguf_source *gguf_source_ref(struct gguf_source *source)
{
    atomic_fetch_add(&source->n_references, 1);
    return source;
}

void gguf_source_unref(struct gguf_source *source)
{
    if (!source || atomic_fetch_sub(&source->n_references, 1) > 1)
        return;
    pthread_rwlock_destroy(&source->lock);
    source->kind->free(source);
}

const char *gguf_source_name(const struct gguf_source *source)
{
    return basename(source->address);
}

static int check_range(const struct gguf_source *source, uint64_t offset, size_t n_bytes,
                       uint64_t end, struct gguf_error *err)
{
    if (n_bytes > 0 && (offset > end || n_bytes > end - offset))
        return gguf_fail(err, -EIO, "%s ends before the bytes asked for; download it again",
                         source->address);
    return 0;
}

int gguf_source_read_absolute(void *source, uint64_t offset, void *bytes, size_t n_bytes,
                              struct gguf_error *err)
{
    struct gguf_source *self = source;
    int rc = check_range(self, offset, n_bytes, self->n_bytes, err);
    return rc < 0 || n_bytes == 0 ? rc : self->kind->read(self, offset, bytes, n_bytes, err);
}

void gguf_source_set_data(struct gguf_source *source, struct gguf_placement placement,
                          uint64_t n_bytes)
{
    source->placement = placement;
    source->data_bytes = n_bytes;
}

void gguf_source_set_data_offset(struct gguf_source *source, uint64_t data_offset)
{
    data_offset = GGUF_MIN(data_offset, source->n_bytes);
    gguf_source_set_data(source, (struct gguf_placement){.offset = data_offset},
                         source->n_bytes - data_offset);
}

int gguf_source_read(struct gguf_source *source, uint64_t offset, void *bytes, size_t n_bytes,
                     struct gguf_error *err)
{
    int rc = check_range(source, offset, n_bytes, source->data_bytes, err);
    if (rc < 0)
        return rc;
    pthread_rwlock_rdlock(&source->lock);
    const struct gguf_placement *at = &source->placement;
    size_t n_early = offset < at->n_early_bytes ? GGUF_MIN(n_bytes, at->n_early_bytes - offset) : 0;
    if (n_early > 0)
        rc = source->kind->read(source, at->early_offset + offset, bytes, n_early, err);
    if (rc >= 0 && n_early < n_bytes)
        rc = source->kind->read(source, at->offset + offset + n_early, (char *)bytes + n_early,
                                n_bytes - n_early, err);
    pthread_rwlock_unlock(&source->lock);
    return rc;
}

void gguf_source_expect_absolute(struct gguf_source *source, uint64_t offset, uint64_t n_bytes)
{
    if (source->kind->expect && n_bytes > 0 && offset < source->n_bytes)
        source->kind->expect(source, offset, GGUF_MIN(n_bytes, source->n_bytes - offset));
}

void gguf_source_expect(struct gguf_source *source, uint64_t offset, uint64_t n_bytes)
{
    /* Only whole local files move their data, and those expect nothing. So this needs no lock. */
    if (source->kind->expect)
        gguf_source_expect_absolute(source, source->placement.offset + offset, n_bytes);
}

static int pin_absolute(struct gguf_source *source, uint64_t offset, size_t n_bytes,
                        struct gguf_pin *pin, struct gguf_error *err)
{
    return source->kind->pin ? source->kind->pin(source, offset, n_bytes, pin, err) : -ENOTSUP;
}

int gguf_source_pin(struct gguf_source *source, uint64_t offset, size_t n_bytes,
                    struct gguf_pin *pin, struct gguf_error *err)
{
    int rc = check_range(source, offset, n_bytes, source->data_bytes, err);
    if (rc < 0)
        return rc;
    pthread_rwlock_rdlock(&source->lock);
    const struct gguf_placement *at = &source->placement;
    rc = offset < at->n_early_bytes ? -ENOTSUP
                                    : pin_absolute(source, at->offset + offset, n_bytes, pin, err);
    if (rc < 0)
        pthread_rwlock_unlock(&source->lock);
    return rc;
}

void gguf_source_unpin(struct gguf_source *source, struct gguf_pin *pin)
{
    pin->release(pin->holder);
    pthread_rwlock_unlock(&source->lock);
}

void gguf_source_pause(struct gguf_source *source)
{
    pthread_rwlock_wrlock(&source->lock);
}

void gguf_source_resume(struct gguf_source *source, struct gguf_placement placement)
{
    source->placement = placement;
    pthread_rwlock_unlock(&source->lock);
}

struct slice {
    struct gguf_source source;
    struct gguf_source *whole;
    uint64_t start;
};

static void free_slice(struct gguf_source *source)
{
    gguf_source_unref(((struct slice *)source)->whole);
    free(source);
}

static int read_slice(struct gguf_source *source, uint64_t offset, void *bytes, size_t n_bytes,
                      struct gguf_error *err)
{
    const struct slice *slice = (struct slice *)source;
    return gguf_source_read_absolute(slice->whole, slice->start + offset, bytes, n_bytes, err);
}

static int pin_slice(struct gguf_source *source, uint64_t offset, size_t n_bytes,
                     struct gguf_pin *pin, struct gguf_error *err)
{
    const struct slice *slice = (struct slice *)source;
    return pin_absolute(slice->whole, slice->start + offset, n_bytes, pin, err);
}

static void expect_slice(struct gguf_source *source, uint64_t offset, uint64_t n_bytes)
{
    const struct slice *slice = (struct slice *)source;
    gguf_source_expect_absolute(slice->whole, slice->start + offset, n_bytes);
}

int gguf_source_slice(struct gguf_source *whole, uint64_t start, uint64_t n_bytes,
                      struct gguf_source **out, struct gguf_error *err)
{
    /* It is never asked for its neighbours. */
    static const struct gguf_source_kind kind = {
        .free = free_slice, .read = read_slice, .pin = pin_slice, .expect = expect_slice};
    struct slice *slice = malloc(sizeof *slice);
    if (!slice)
        return gguf_fail_memory(err);
    struct gguf_source source = {
        .kind = &kind,
        .address = whole->address,
        .canonical = whole->canonical,
        .n_bytes = n_bytes,
        .time = whole->time,
        .n_pieces = whole->n_pieces,
        .why_unwritable = whole->why_unwritable ? whole->why_unwritable : "is shards joined by cat",
        .is_slice = true,
    };
    *slice = (struct slice){source, gguf_source_ref(whole), start};
    gguf_source_init(*out = &slice->source);
    return 0;
}
