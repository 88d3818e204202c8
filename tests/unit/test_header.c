/* Parsing and encoding headers. The inputs are spelt out field by field. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "gguf/header.h"

struct spelling {
    struct gguf_buf bytes;
    enum gguf_order order;
    size_t count_width;
};

static void number(struct spelling *file, uint64_t value, size_t width)
{
    for (size_t i = 0; i < width; i++)
        gguf_buf_putc(&file->bytes, value >> 8 * (file->order == GGUF_BIG ? width - 1 - i : i));
}

static void count(struct spelling *file, uint64_t value)
{
    number(file, value, file->count_width);
}

static void string(struct spelling *file, const char *text)
{
    count(file, strlen(text));
    gguf_buf_puts(&file->bytes, text);
}

static void key(struct spelling *file, const char *name, uint32_t type)
{
    string(file, name);
    number(file, type, 4);
}

static void array(struct spelling *file, uint32_t element_type, uint64_t n_elements)
{
    number(file, element_type, 4);
    count(file, n_elements);
}

static struct spelling start(uint32_t version, enum gguf_order order, uint64_t n_tensors,
                             uint64_t n_keys)
{
    struct spelling file = {.order = order, .count_width = version == 1 ? 4 : 8};
    gguf_buf_puts(&file.bytes, "GGUF");
    number(&file, version, 4);
    count(&file, n_tensors);
    count(&file, n_keys);
    return file;
}

static struct spelling example(uint32_t version, enum gguf_order order)
{
    struct spelling file = start(version, order, 1, 5);
    key(&file, "general.alignment", 4);
    number(&file, 24, 4);
    key(&file, "negative", 3);
    number(&file, 0xfffe, 2);
    key(&file, "half", 6);
    number(&file, 0x3f000000, 4);
    key(&file, "name", 8);
    string(&file, "caf\xe9");
    key(&file, "nested", 9);
    array(&file, 9, 2);
    array(&file, 8, 1);
    string(&file, "x");
    array(&file, 2, 2);
    number(&file, 0x0102, 2);
    number(&file, 0x0304, 2);
    string(&file, "weights");
    number(&file, 2, 4);
    count(&file, 32);
    count(&file, 3);
    number(&file, 8, 4);
    number(&file, 48, 8);
    return file;
}

static struct gguf_header *parsed(const struct spelling *file)
{
    struct gguf_header *header = NULL;
    assert_int_equal(gguf_header_parse(gguf_buf_str(&file->bytes), &header, NULL), 0);
    return header;
}

static void assert_refused(struct spelling file, int code, const char *cause)
{
    struct gguf_header *header;
    struct gguf_error err;
    assert_int_equal(gguf_header_parse(gguf_buf_str(&file.bytes), &header, &err), code);
    assert_non_null(strstr(err.message, cause));
    gguf_buf_free(&file.bytes);
}

static void assert_example_values(const struct gguf_header *header)
{
    int64_t integer = 0;
    uint64_t natural = 0;
    double real = 0;
    struct gguf_str text = {0};
    assert_true(gguf_value_int(gguf_header_find(header, "negative"), &integer) && integer == -2);
    assert_false(gguf_value_uint(gguf_header_find(header, "negative"), &natural));
    assert_true(gguf_value_float(gguf_header_find(header, "half"), &real) && real == 0.5);
    assert_true(gguf_value_string(gguf_header_find(header, "name"), &text));
    assert_true(gguf_str_is(text, "caf\xe9"));

    struct gguf_array outer, inner;
    struct gguf_value element;
    assert_true(gguf_value_array(gguf_header_find(header, "nested"), &outer));
    assert_true(gguf_array_next(&outer, &element) && gguf_array_next(&outer, &element));
    assert_true(gguf_value_array(&element, &inner) && gguf_array_next(&inner, &element));
    assert_true(gguf_value_uint(&element, &natural) && natural == 0x0102);
    assert_false(gguf_array_next(&outer, &element));
}

static void every_version_and_order_reads_alike(void **state)
{
    (void)state;
    for (int form = 0; form < 6; form++) {
        struct spelling file = example(1 + form / 2, form % 2);
        struct gguf_header *header = parsed(&file);
        assert_example_values(header);
        const struct gguf_tensor_info *tensor = header->fields.tensors;
        assert_true(gguf_str_is(tensor->name, "weights"));
        assert_int_equal(gguf_tensor_n_elements(tensor), 96);
        assert_int_equal(tensor->type_id, 8);
        assert_int_equal(tensor->offset, 48);
        assert_int_equal(header->data_offset % 24, 0);
        assert_in_range(header->data_offset - file.bytes.n_bytes, 0, 23);
        gguf_header_unref(header);
        gguf_buf_free(&file.bytes);
    }
}

static void any_form_encodes_to_either_order(void **state)
{
    (void)state;
    for (int form = 0; form < 12; form++) {
        uint32_t version = 1 + form / 4;
        struct spelling file = example(version, form % 2);
        struct spelling expected = example(version == 1 ? 3 : version, form / 2 % 2);
        struct gguf_header *header = parsed(&file);
        struct gguf_header_fields fields = header->fields;
        fields.order = expected.order;
        struct gguf_buf encoded = {0};
        gguf_header_encode(&fields, &encoded);
        assert_true(gguf_str_equal(gguf_buf_str(&encoded), gguf_buf_str(&expected.bytes)));
        assert_int_equal(gguf_header_encoded_size(&fields), encoded.n_bytes);
        gguf_header_unref(header);
        gguf_buf_free(&encoded);
        gguf_buf_free(&expected.bytes);
        gguf_buf_free(&file.bytes);
    }
}

static void every_cut_is_an_incomplete_download(void **state)
{
    (void)state;
    struct spelling whole = example(3, GGUF_LITTLE);
    for (size_t n_bytes = 4; n_bytes < whole.bytes.n_bytes; n_bytes++) {
        struct spelling file = example(3, GGUF_LITTLE);
        gguf_buf_cut(&file.bytes, n_bytes);
        assert_refused(file, -ENODATA, "incomplete download");
    }
    gguf_buf_free(&whole.bytes);
}

static struct spelling nested(int depth)
{
    struct spelling file = start(3, GGUF_LITTLE, 0, 1);
    key(&file, "deep", 9);
    for (int level = 1; level < depth; level++)
        array(&file, 9, 1);
    array(&file, 0, 0);
    return file;
}

static void limits_are_refused_by_name(void **state)
{
    (void)state;
    assert_refused(start(3, GGUF_BIG, GGUF_MAX_TENSORS + 1, 0), -EFBIG, "number of tensors");
    assert_refused(start(3, GGUF_LITTLE, 0, UINT64_MAX), -EFBIG, "number of keys");
    assert_refused(start(0, GGUF_LITTLE, 0, 0), -EBADMSG, "version");
    assert_refused(nested(GGUF_MAX_NESTING + 1), -EFBIG, "nested");
    struct spelling file = nested(GGUF_MAX_NESTING);
    gguf_header_unref(parsed(&file));
    gguf_buf_free(&file.bytes);

    file = start(3, GGUF_LITTLE, 0, 1);
    key(&file, "wraps", 9);
    array(&file, 10, (uint64_t)1 << 61);
    assert_refused(file, -EFBIG, "1 GiB");

    file = start(3, GGUF_LITTLE, 0, 1);
    key(&file, "untyped", 13);
    assert_refused(file, -EBADMSG, "unknown value type, 13");

    file = start(3, GGUF_LITTLE, 1, 0);
    string(&file, "wraps");
    number(&file, 3, 4);
    count(&file, (uint64_t)1 << 32);
    count(&file, 0);
    count(&file, (uint64_t)1 << 32);
    assert_refused(file, -EFBIG, "dimension");
}

static void the_data_offset_key_is_set_or_refused(void **state)
{
    (void)state;
    char long_name[256] = {0};
    struct gguf_key keys[] = {
        {gguf_str_of(GGUF_KEY_DATA_OFFSET), {GGUF_VALUE_U8, {"\1", 1}}},
        {{long_name, sizeof long_name}, {GGUF_VALUE_BOOL, {"\1", 1}}},
    };
    struct gguf_header_fields fields = {.version = 3, .n_keys = 1, .keys = keys};
    struct gguf_buf encoded = {0};
    assert_int_equal(gguf_header_encode_placed(&fields, &encoded, NULL), 0);
    assert_int_equal(encoded.n_bytes, 56);
    assert_int_equal(encoded.bytes[55], 64);
    fields.n_keys = 2;
    assert_int_equal(gguf_header_encode_placed(&fields, &encoded, NULL), -ERANGE);
    gguf_buf_free(&encoded);
}

static void messages_keep_foreign_text_harmless(void **state)
{
    (void)state;
    struct gguf_error err;
    struct gguf_str name = {"\x1b[2J\n\0\\\xc2\x9b\xff\xc3\xa9", 12};
    gguf_error_set(&err, "key %s", gguf_quote(name).text);
    gguf_error_set(&err, "%s: %s", "a\tb", err.message);
    assert_string_equal(err.message, "a\\tb: key '\\x1b[2J\\n\\x00\\\\\\xc2\\x9b\\xff\xc3\xa9'");

    char long_name[1000];
    memset(long_name, 0xff, sizeof long_name);
    struct gguf_quoted quoted = gguf_quote((struct gguf_str){long_name, sizeof long_name});
    assert_true(gguf_str_ends(gguf_str_of(quoted.text), "\\xff...'"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_version_and_order_reads_alike),
        cmocka_unit_test(any_form_encodes_to_either_order),
        cmocka_unit_test(every_cut_is_an_incomplete_download),
        cmocka_unit_test(limits_are_refused_by_name),
        cmocka_unit_test(the_data_offset_key_is_set_or_refused),
        cmocka_unit_test(messages_keep_foreign_text_harmless),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
