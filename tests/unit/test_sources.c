/* A model whose bytes are not files can be loaded, viewed and edited through an overlay. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <cmocka.h>

#include "gguf/split.h"
#include "gguf/store/store.h"
#include "gguf/view/view.h"

#define N_SHARDS 2
#define N_ELEMS 32

/* Shard N has the address "memory:N", and one I8 tensor "tN" of the values from N * N_ELEMS. */
static struct gguf_buf shards[N_SHARDS];
static int read_failure;

struct memory {
    struct gguf_source source;
    char address[16];
    const struct gguf_buf *bytes;
};

static const struct gguf_source_kind memory_kind;

static int open_memory(const struct gguf_source *beside, const char *address,
                       struct gguf_source **out, struct gguf_error *err)
{
    (void)beside, (void)err;
    struct memory *memory = calloc(1, sizeof *memory);
    assert_non_null(memory);
    snprintf(memory->address, sizeof memory->address, "%s", address);
    memory->bytes = &shards[address[strlen("memory:")] - '0'];
    memory->source = (struct gguf_source){.kind = &memory_kind,
                                          .address = memory->address,
                                          .canonical = memory->address,
                                          .n_bytes = memory->bytes->n_bytes,
                                          .n_pieces = 1,
                                          .why_unwritable = "is in memory"};
    gguf_source_init(*out = &memory->source);
    return 0;
}

static void free_memory(struct gguf_source *source)
{
    free(source);
}

static int read_memory(struct gguf_source *source, uint64_t offset, void *bytes, size_t n_bytes,
                       struct gguf_error *err)
{
    if (read_failure)
        return gguf_fail(err, read_failure, "%s is away", source->address);
    memcpy(bytes, ((struct memory *)source)->bytes->bytes + offset, n_bytes);
    return 0;
}

static bool find_shard(const struct gguf_source *source, const struct gguf_split *own,
                       uint64_t index, struct gguf_buf *address)
{
    (void)source, (void)own;
    gguf_buf_printf(address, "memory:%d", (int)index);
    return true;
}

static const struct gguf_source_kind memory_kind = {
    .open_shard = open_memory, .free = free_memory, .read = read_memory, .find_shard = find_shard};

static int make_shards(void **state)
{
    (void)state;
    static const uint64_t dims[] = {N_ELEMS};
    for (char i = 0; i < N_SHARDS; i++) {
        const char name[] = {'t', (char)('0' + i)}, count = N_SHARDS;
        const struct gguf_key keys[] = {
            {gguf_str_of(GGUF_KEY_SPLIT_NO), {GGUF_VALUE_U8, {&i, 1}}},
            {gguf_str_of(GGUF_KEY_SPLIT_COUNT), {GGUF_VALUE_U8, {&count, 1}}},
        };
        const struct gguf_tensor_info tensor = {{name, sizeof name}, 1, dims, GGUF_I8, 0};
        struct gguf_header_fields fields = {
            .version = 3, .n_keys = 2, .keys = keys, .n_tensors = 1, .tensors = &tensor};
        struct gguf_buf *file = &shards[(int)i];
        gguf_header_encode(&fields, file);
        gguf_buf_grow(file, gguf_round_up(file->n_bytes, GGUF_DEFAULT_ALIGNMENT) - file->n_bytes);
        for (int j = 0; j < N_ELEMS; j++)
            gguf_buf_putc(file, (char)(i * N_ELEMS + j));
    }
    return 0;
}

static struct gguf_store *open_store(const char *overlay)
{
    struct gguf_store_options options = {.no_history = true, .overlay = overlay};
    struct gguf_store *store = NULL;
    assert_int_equal(open_memory(NULL, "memory:1", &options.source, NULL), 0);
    assert_int_equal(gguf_store_open("memory:1", &options, &store, NULL), 0);
    gguf_source_unref(options.source);
    return store;
}

static int rename_tensor(struct gguf_store *store, const char *name, const char *new_name,
                         struct gguf_error *err)
{
    struct gguf_snapshot *base = gguf_store_snapshot(store);
    struct gguf_edit *edit;
    assert_int_equal(gguf_edit_new(base, &edit, NULL), 0);
    assert_int_equal(
        gguf_edit_rename_tensor(edit, gguf_str_of(name), 0, gguf_str_of(new_name), NULL), 0);
    int rc = gguf_store_commit(store, edit, 0, err);
    gguf_edit_free(edit);
    gguf_snapshot_unref(base);
    return rc;
}

/* 0 if there is no such tensor. */
static uint64_t content_id(struct gguf_store *store, const char *name)
{
    struct gguf_snapshot *snapshot = gguf_store_snapshot(store);
    const struct gguf_tensor *tensor = gguf_snapshot_tensor(snapshot, gguf_str_of(name));
    uint64_t id = tensor ? tensor->content_id : 0;
    gguf_snapshot_unref(snapshot);
    return id;
}

static void test_shards_are_found_and_never_written(void **state)
{
    (void)state;
    struct gguf_store *store = open_store(NULL);
    struct gguf_snapshot *snapshot = gguf_store_snapshot(store);
    assert_int_equal(snapshot->n_tensors, N_SHARDS);
    for (int i = 0; i < N_SHARDS; i++) {
        char value;
        assert_int_equal(gguf_tensor_read(&snapshot->tensors[i], 5, &value, 1, NULL), 0);
        assert_int_equal(value, i * N_ELEMS + 5);
    }
    struct gguf_error err;
    assert_int_equal(rename_tensor(store, "t0", "other", &err), -EROFS);
    assert_non_null(strstr(err.message, "memory:0 is in memory"));
    assert_non_null(strstr(err.message, "overlay=FILE"));
    gguf_snapshot_unref(snapshot);
    gguf_store_close(store);
}

static void test_overlay_keeps_edits_and_contents_their_ids(void **state)
{
    (void)state;
    char overlay[] = P_tmpdir "/ggufs-sources-XXXXXX";
    close(mkstemp(overlay));
    struct gguf_store *store = open_store(overlay);
    uint64_t id = content_id(store, "t1");
    /* Both have the same type, shape and offset. */
    assert_int_not_equal(content_id(store, "t0"), id);
    assert_int_equal(rename_tensor(store, "t1", "other", NULL), 0);
    assert_int_equal(content_id(store, "other"), id);
    assert_int_equal(gguf_store_apply(store, NULL), -EROFS);
    gguf_store_close(store);

    store = open_store(overlay);
    assert_int_equal(content_id(store, "t1"), 0);
    assert_int_equal(gguf_store_undo(store, 1, NULL), 0);
    assert_int_not_equal(content_id(store, "t1"), 0);
    gguf_store_close(store);
    unlink(overlay);
}

/* Four values give their sum and their first. */
static void summarize(const struct gguf_transform *transform, void *in, void *out, size_t n_blocks)
{
    (void)transform;
    const unsigned char *values = in;
    for (unsigned char *result = out; n_blocks-- > 0; values += 4) {
        *result++ = values[0] + values[1] + values[2] + values[3];
        *result++ = values[0];
    }
}

static void test_view_transforms_and_outlasts_a_failure(void **state)
{
    (void)state;
    struct gguf_store *store = open_store(NULL);
    struct gguf_snapshot *snapshot = gguf_store_snapshot(store);
    struct gguf_view *view = gguf_view_new(snapshot);
    gguf_view_add_transformed(view, &snapshot->tensors[1],
                              (struct gguf_transform){summarize, .in_bytes = 4, .out_bytes = 2});
    assert_int_equal(gguf_view_finish(view, 0, &view, NULL), 0);
    assert_int_equal(gguf_view_size(view), N_ELEMS / 2);
    unsigned char bytes[4];
    read_failure = -ETIMEDOUT;
    assert_int_equal(gguf_view_read(view, 1, bytes, sizeof bytes, NULL), -ETIMEDOUT);
    read_failure = 0;
    assert_int_equal(gguf_view_read(view, 1, bytes, sizeof bytes, NULL), 0);
    assert_memory_equal(bytes, ((unsigned char[]){32, 150, 36, 166}), sizeof bytes);
    gguf_view_free(view);
    gguf_snapshot_unref(snapshot);
    gguf_store_close(store);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_shards_are_found_and_never_written),
        cmocka_unit_test(test_overlay_keeps_edits_and_contents_their_ids),
        cmocka_unit_test(test_view_transforms_and_outlasts_a_failure),
    };
    return cmocka_run_group_tests(tests, make_shards, NULL);
}
