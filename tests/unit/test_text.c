/* Values as text: what is printed, what is forgiven, what is refused, and changes of type. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "gguf/text/scalar.h"
#include "gguf/text/text.h"

#define MARK "\xef\xbb\xbf"
#define NAME gguf_str_of("key")

static struct gguf_error err;

static struct gguf_owned_value make(const char *type_name, const char *text)
{
    struct gguf_form form;
    struct gguf_owned_value made = {0};
    assert_int_equal(gguf_form_parse(gguf_str_of(type_name), &form, &err), 0);
    assert_int_equal(gguf_text_parse_as(form, gguf_str_of(text), &made.storage, &err), 0);
    made.value = (struct gguf_value){gguf_form_type(form), gguf_buf_str(&made.storage)};
    return made;
}

/* Some value of that type, to be replaced. */
static struct gguf_owned_value any(const char *type_name)
{
    return make(type_name, strstr(type_name, "[][]") ? "[]" : "1");
}

/* `expected` is the type, a blank and the text; or, after a '!', words of the refusal. */
static void expect(int rc, struct gguf_owned_value *result, const char *expected)
{
    struct gguf_buf shown = {0};
    if (rc == 0) {
        gguf_text_type(&result->value, &shown);
        gguf_buf_putc(&shown, ' ');
        gguf_text_render(&result->value, &shown);
    } else {
        assert_true(rc == -EBADMSG || rc == -ERANGE || rc == -EFBIG);
        assert_true(gguf_str_starts(gguf_str_of(err.message), "key '"));
        gguf_buf_printf(&shown, "!%s",
                        strstr(err.message, expected + 1) ? expected + 1 : err.message);
    }
    assert_string_equal(shown.bytes, expected);
    gguf_buf_free(&shown);
    gguf_buf_free(&result->storage);
}

static const struct {
    const char *type, *text, *expected;
} saves[] = {
    {"u32", " \t+7 \r\n", "u32 7\n"},
    {"u32", MARK "0x1F\n\n", "u32 31\n"},
    {"u32", "1e6", "u32 1000000\n"},
    {"u32", "4096.0", "u32 4096\n"},
    {"u32", "010", "u32 10\n"},
    {"u32", "128_000\xc2\xa0", "u32 128000\n"},
    {"u32", "4294967295", "u32 4294967295\n"},
    {"u32", "4294967296", "!holds 0 to 4294967295"},
    {"u32", "-1", "!out of range"},
    {"u32", "1.5", "!not a whole number"},
    {"u32", "32.000", "!ambiguous"},
    {"u32", "32,000", "!ambiguous"},
    {"u32", "1\n2\n", "!not a number"},
    {"u32", "4k", "!not a number"},
    {"u32", "", "!not a number"},
    {"i8",
     "\xe2\x88\x92"
     "128",
     "i8 -128\n"},
    {"i8", "128", "!holds -128 to 127"},
    {"u64", "1.8446744073709551615e19", "u64 18446744073709551615\n"},
    {"u64", "18446744073709551616", "!out of range"},
    {"u64", "1e999999999999999999999", "!out of range"},
    {"i64", "-9223372036854775808", "i64 -9223372036854775808\n"},
    {"f32", "1E-5", "f32 1e-05\n"},
    {"f32", "10000", "f32 10000.0\n"},
    {"f32", ".1", "f32 0.1\n"},
    {"f32", "-0", "f32 -0.0\n"},
    {"f32", "-Infinity", "f32 -inf\n"},
    {"f32", "NaN", "f32 nan\n"},
    {"f32", "1,5", "!ambiguous"},
    {"f32", "1e39", "!out of range"},
    {"f32", "1e-46", "!out of range"},
    {"f64", "5e-324", "f64 5e-324\n"},
    {"bool", "True\r\n", "bool true\n"},
    {"bool", "0", "bool false\n"},
    {"bool", "2", "!not a boolean"},
    {"string", MARK " a \r\n\r\n", "string  a \r\n\n"},
    {"string", "a\\n", "string a\\n\n"},
    {"string", "", "string \n"},
    {"string[]", MARK "a\r\n\r\nb ", "string[] a\n\nb\\x20\n"},
    {"string[]", "\\\\\\n\\r\t\\x41\x01\xff\n", "string[] \\\\\\n\\r\\tA\\x01\\xff\n"},
    {"string[]", "a\nC:\\dir\n", "!line 2: a backslash"},
    {"string[]", "a\rb\r", "!line 1: it holds a bare carriage return"},
    {"string[]", "", "string[] "},
    {"i32[]", " 1\r\n-2\r\n\r\n", "i32[] 1\n-2\n"},
    {"i32[]", "1\n\n2\n", "!line 2: it is blank"},
    {"i32[]", "1\n2\n3, 4\n", "!line 3: '3, 4' is ambiguous"},
    {"u8[][]", "[1,2]\n[ ]\n", "u8[][] [1, 2]\n[]\n"},
    {"u8[][]", "[1]\n[256]\n", "!line 2: element 0"},
    {"u8[][]", "[1,\n", "!line 1: bad JSON"},
};

static void saved_text_keeps_the_type_or_is_refused(void **state)
{
    (void)state;
    for (size_t i = 0; i < GGUF_COUNT(saves); i++) {
        struct gguf_owned_value old = any(saves[i].type), saved = {0};
        int rc = gguf_text_parse(NAME, &old.value, gguf_str_of(saves[i].text), &saved, &err);
        expect(rc, &saved, saves[i].expected);
        gguf_buf_free(&old.storage);
    }
}

/* Shells ignore a failed close, so the write that ends a bad line has to fail. */
static void drafts_fail_with_the_line_that_is_bad(void **state)
{
    (void)state;
    for (size_t i = 0; i < GGUF_COUNT(saves); i++) {
        struct gguf_owned_value old = any(saves[i].type);
        struct gguf_buf text = {0};
        gguf_buf_printf(&text, "%s\n", saves[i].text);
        size_t step = old.value.type == GGUF_VALUE_ARRAY ? 1 : text.n_bytes;
        int rc = 0;
        for (size_t n = 0; rc == 0 && n < text.n_bytes; n += step)
            rc =
                gguf_text_check(NAME, &old.value, (struct gguf_str){text.bytes, n + step}, n, &err);
        if ((rc < 0) != (saves[i].expected[0] == '!'))
            fail_msg("%s %s gives %d", saves[i].type, text.bytes, rc);
        gguf_buf_free(&text);
        gguf_buf_free(&old.storage);
    }
}

static void new_keys_get_the_known_type_or_the_first_that_fits(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"x", "TRUE\n", "bool true\n"},
        {"x", "yes\n", "string yes\n"},
        {"x", "1\n", "u32 1\n"},
        {"x", "-1\n", "i32 -1\n"},
        {"x", "4294967296\n", "u64 4294967296\n"},
        {"x", "-2147483649\n", "i64 -2147483649\n"},
        {"x", "1.0\n", "f32 1.0\n"},
        {"x", "123456789012345678901234\n", "string 123456789012345678901234\n"},
        {"x", "1\n2\n", "string 1\n2\n"},
        {"general.name", "7\n", "string 7\n"},
        {"general.base_model.0.version", "1.0\n", "string 1.0\n"},
        {"general.base_model.count", "1\n", "u32 1\n"},
        {"general.tags", "a\nb\n", "string[] a\nb\n"},
        {"general.context_length", "x\n", "string x\n"},
        {"newest.rope.freq_base", "1000000\n", "f32 1000000.0\n"},
        {"llama.context_length", "long\n", "!not a number"},
        {"llama.attention.head_count", "8\n", "u32 8\n"},
        {"llama.attention.head_count", "8\n4\n", "i32[] 8\n4\n"},
        {"tokenizer.ggml.add_bos_token", "1\n", "bool true\n"},
        {"tokenizer.ggml.scores", "0\n", "f32[] 0.0\n"},
    };
    for (size_t i = 0; i < GGUF_COUNT(cases); i++) {
        struct gguf_owned_value made = {0};
        int rc =
            gguf_text_parse(gguf_str_of(cases[i][0]), NULL, gguf_str_of(cases[i][1]), &made, &err);
        expect(rc, &made, cases[i][2]);
    }
}

static void a_change_of_type_loses_nothing(void **state)
{
    (void)state;
    static const char *const cases[][4] = {
        {"u64", "4096", "u32", "u32 4096\n"},
        {"u64", "4294967296", "u32", "!out of range"},
        {"i32", "-1", " UINT32\n", "!out of range"},
        {"u32", "16777217", "f32", "!would be rounded"},
        {"f32", "1e-5", "f64", "f64 1e-05\n"},
        {"f32", "1e12", "u64", "u64 999999995904\n"},
        {"f64", "0.5", "i32", "!not a whole number"},
        {"u8", "1", "bool", "bool true\n"},
        {"u8", "2", "bool", "!not a boolean"},
        {"bool", "true", "u8", "u8 1\n"},
        {"u32", "8", "i32[]", "i32[] 8\n"},
        {"i32[]", "8", "u32", "u32 8\n"},
        {"i32[]", "8\n4", "u32", "!it has 2 elements"},
        {"u64[]", "1\n300", "u8[]", "!element 1"},
        {"string", "1\n2", "u8[]", "u8[] 1\n2\n"},
        {"string", "", "f32[]", "f32[] "},
        {"f32", "0.5", "string", "string 0.5\n"},
        {"u32", "1", "integer", "!not a type"},
        {"u32", "1", "array[]", "!holds only arrays"},
    };
    for (size_t i = 0; i < GGUF_COUNT(cases); i++) {
        struct gguf_owned_value old = make(cases[i][0], cases[i][1]), converted = {0};
        int rc = gguf_text_convert(NAME, &old.value, gguf_str_of(cases[i][2]), &converted, &err);
        expect(rc, &converted, cases[i][3]);
        gguf_buf_free(&old.storage);
    }
}

static void every_bit_pattern_reads_back(void **state)
{
    (void)state;
    uint64_t random = 1;
    for (enum gguf_value_type type = 0; type < GGUF_N_VALUE_TYPES; type++) {
        size_t n_bits = 8 * gguf_value_traits[type].width;
        for (int i = 0; n_bits > 0 && i < 3000; i++) {
            random = random * 6364136223846793005u + 1442695040888963407u;
            /* Runs of zeros and ones reach subnormals, powers of two, infinities and NaNs. */
            uint64_t patterns[] = {random, random >> i % 64, random << i % 64, ~(random >> i % 64)};
            uint64_t bits = patterns[i / 64 % 4] >> (64 - n_bits), again = 0;
            struct gguf_scalar_text text = gguf_scalar_render(type, bits);
            assert_int_equal(gguf_scalar_parse(type, gguf_str_of(text.text), &again, &err), 0);
            assert_int_equal(again, bits);
        }
    }
}

static void unchanged_text_keeps_what_a_save_would_drop(void **state)
{
    (void)state;
    const struct gguf_str strings[] = {
        gguf_str_of(MARK "a"), gguf_str_of("a\r"), {"\xff\xfe\0", 3}};
    for (size_t i = 0; i < GGUF_COUNT(strings); i++) {
        struct gguf_buf payload = {0}, text = {0};
        gguf_put_string(&payload, strings[i]);
        struct gguf_value old = {GGUF_VALUE_STRING, gguf_buf_str(&payload)};
        gguf_text_render(&old, &text);
        struct gguf_owned_value saved = {0};
        assert_int_equal(gguf_text_check(NAME, &old, gguf_buf_str(&text), 0, &err), 0);
        assert_int_equal(gguf_text_parse(NAME, &old, gguf_buf_str(&text), &saved, &err), 0);
        assert_true(gguf_value_equal(&saved.value, &old));
        gguf_buf_free(&saved.storage);
        gguf_buf_free(&text);
        gguf_buf_free(&payload);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(saved_text_keeps_the_type_or_is_refused),
        cmocka_unit_test(drafts_fail_with_the_line_that_is_bad),
        cmocka_unit_test(new_keys_get_the_known_type_or_the_first_that_fits),
        cmocka_unit_test(a_change_of_type_loses_nothing),
        cmocka_unit_test(every_bit_pattern_reads_back),
        cmocka_unit_test(unchanged_text_keeps_what_a_save_would_drop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
