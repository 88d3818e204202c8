/* Views give the same values on a host of either byte order, from a file of either. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <cmocka.h>

#include "gguf/source/load.h"
#include "gguf/view/export.h"
#include "gguf/view/npy.h"

#define N_ELEMS 64
#define Q8_0_ELEMS 32
#define F16_HALF 0x3800

/* An I32 tensor of 0, 1, 2..., and a Q8_0 tensor of half of that. */
static struct gguf_buf make_model(enum gguf_order order)
{
    static const uint64_t dims[] = {Q8_0_ELEMS, N_ELEMS / Q8_0_ELEMS};
    const struct gguf_tensor_info tensors[] = {
        {gguf_str_of("plain"), 2, dims, GGUF_I32, 0},
        {gguf_str_of("blocks"), 2, dims, GGUF_Q8_0, N_ELEMS * sizeof(int32_t)},
    };
    struct gguf_header_fields fields = {
        .version = 3, .order = order, .n_tensors = 2, .tensors = tensors};
    struct gguf_buf file = {0};
    gguf_header_encode(&fields, &file);
    gguf_buf_grow(&file, gguf_round_up(file.n_bytes, GGUF_DEFAULT_ALIGNMENT) - file.n_bytes);
    for (int i = 0; i < N_ELEMS; i++)
        gguf_buf_put_uint(&file, i, sizeof(int32_t), order);
    for (int i = 0; i < N_ELEMS; i++) {
        if (i % Q8_0_ELEMS == 0)
            gguf_buf_put_uint(&file, F16_HALF, 2, order);
        gguf_buf_putc(&file, (char)i);
    }
    return file;
}

static struct gguf_snapshot *open_model(enum gguf_order order)
{
    char path[] = P_tmpdir "/ggufs-views-XXXXXX";
    struct gguf_buf file = make_model(order);
    int fd = mkstemp(path);
    assert_int_equal(write(fd, file.bytes, file.n_bytes), file.n_bytes);
    close(fd);
    gguf_buf_free(&file);
    struct gguf_snapshot *snapshot = NULL;
    assert_int_equal(gguf_load(path, NULL, &snapshot, NULL), 0);
    unlink(path);
    return snapshot;
}

/* The view's bytes from `start` on, read from every offset in several lengths. Frees the view. */
static void assert_view_ends_with(struct gguf_view *view, size_t start, const void *expected,
                                  size_t n_bytes)
{
    char bytes[1024];
    assert_int_equal(gguf_view_size(view), start + n_bytes);
    for (size_t offset = 0; offset < n_bytes; offset++)
        for (size_t length = 1; length < sizeof bytes; length *= 3) {
            size_t n_read = GGUF_MIN(length, n_bytes - offset);
            assert_int_equal(gguf_view_read(view, start + offset, bytes, n_read, NULL), 0);
            assert_memory_equal(bytes, (const char *)expected + offset, n_read);
        }
    gguf_view_free(view);
}

static void test_model_equals_its_twin(void **state)
{
    (void)state;
    for (enum gguf_order stored = GGUF_LITTLE; stored <= GGUF_BIG; stored++)
        for (enum gguf_order served = GGUF_LITTLE; served <= GGUF_BIG; served++) {
            struct gguf_snapshot *snapshot = open_model(stored);
            struct gguf_buf twin = make_model(served);
            struct gguf_view *view;
            assert_int_equal(gguf_export_model(snapshot, served, &view, NULL), 0);
            gguf_snapshot_unref(snapshot);
            assert_view_ends_with(view, 0, twin.bytes, twin.n_bytes);
            gguf_buf_free(&twin);
        }
}

static void assert_npy(struct gguf_snapshot *snapshot, size_t index, const char *code,
                       const void *values)
{
    char header[129] = {0}, expected[80];
    struct gguf_view *view;
    assert_int_equal(gguf_npy_export(snapshot, &snapshot->tensors[index], &view, NULL), 0);
    assert_int_equal(gguf_view_read(view, 0, header, sizeof header - 1, NULL), 0);
    assert_memory_equal(header, "\x93NUMPY\x01\x00\x76\x00", 10);
    snprintf(expected, sizeof expected, "'%c%s'", GGUF_HOST_ORDER == GGUF_BIG ? '>' : '<', code);
    assert_non_null(strstr(header + 10, expected));
    assert_view_ends_with(view, sizeof header - 1, values, N_ELEMS * sizeof(float));
}

static void test_npy_is_in_host_order(void **state)
{
    (void)state;
    int32_t integers[N_ELEMS];
    float halves[N_ELEMS];
    for (int i = 0; i < N_ELEMS; i++) {
        integers[i] = i;
        halves[i] = (float)i / 2;
    }
    for (enum gguf_order stored = GGUF_LITTLE; stored <= GGUF_BIG; stored++) {
        struct gguf_snapshot *snapshot = open_model(stored);
        assert_npy(snapshot, 0, "i4", integers);
        assert_npy(snapshot, 1, "f4", halves);
        gguf_snapshot_unref(snapshot);
    }
}

static void test_only_unchanged_bytes_can_be_spliced(void **state)
{
    (void)state;
    struct gguf_snapshot *snapshot = open_model(GGUF_BIG);
    uint64_t start = snapshot->whole.data_offset, found = 0;
    struct gguf_view *same, *swapped;
    assert_int_equal(gguf_export_model(snapshot, GGUF_BIG, &same, NULL), 0);
    assert_int_equal(gguf_export_model(snapshot, GGUF_LITTLE, &swapped, NULL), 0);
    assert_ptr_equal(gguf_view_locate(same, start + 3, 300, &found), snapshot->shards[0].source);
    assert_int_equal(found, 3);
    assert_null(gguf_view_locate(same, start - 1, 2, &found));
    assert_null(gguf_view_locate(same, gguf_view_size(same) - 1, 2, &found));
    assert_null(gguf_view_locate(swapped, start, 4, &found));
    gguf_view_free(same);
    gguf_view_free(swapped);
    gguf_snapshot_unref(snapshot);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_model_equals_its_twin),
        cmocka_unit_test(test_npy_is_in_host_order),
        cmocka_unit_test(test_only_unchanged_bytes_can_be_spliced),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
