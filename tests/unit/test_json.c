/* metadata.json: what is printed, what is forgiven and what is refused. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "gguf/text/json.h"

#define ENTRY(name, type, value) "\"" name "\": {\"type\": \"" type "\", \"value\": " value "}"
#define ONLY(entry) "{\n  " entry "\n}\n"

static const struct gguf_key old_key = {{"old", 3}, {GGUF_VALUE_I16, {"\1\0", 2}}};
static struct gguf_error err;

static void assert_reads_as(const char *text, const char *expected)
{
    struct gguf_key_list list = {0};
    struct gguf_buf printed = {0};
    if (gguf_json_parse(gguf_str_of(text), &old_key, 1, &list, &err) < 0)
        fail_msg("%s: %s", text, err.message);
    assert_int_equal(gguf_json_render(list.keys, list.n_keys, &printed, &err), 0);
    assert_string_equal(printed.bytes, expected);
    for (size_t n = 0; text[n]; n++)
        assert_int_equal(gguf_json_check((struct gguf_str){text, n + 1}, n, &old_key, 1, &err), 0);
    gguf_buf_free(&printed);
    gguf_key_list_free(&list);
}

static void what_json_lacks_has_a_form_that_reads_back(void **state)
{
    (void)state;
    static const char *const texts[] = {
        "{\n}\n",
        ONLY(ENTRY("a", "u64", "9007199254740991")),
        ONLY(ENTRY("a", "u64", "\"9007199254740993\"")),
        ONLY(ENTRY("a", "f32", "-0.0")),
        ONLY(ENTRY("a", "f32", "\"-nan(0x1)\"")),
        ONLY(ENTRY("a", "f64", "\"inf\"")),
        ONLY(ENTRY("a", "bool", "\"true(0x2)\"")),
        ONLY(ENTRY("a", "string", "\"\\\"}\\u0000\\n\xc3\xa9\"")),
        ONLY(ENTRY("a", "string", "{\"escaped\": \"caf\\\\xe9\"}")),
        ONLY(ENTRY("a", "f32[]", "[]")),
        ONLY(ENTRY("a", "i8[][]", "[\n    [-1, 2],\n    []\n  ]")),
        ONLY(ENTRY("a", "array[]",
                   "[\n    {\"type\": \"u8[]\", \"value\": [1]},"
                   "\n    {\"type\": \"bool[]\", \"value\": []}\n  ]")),
        ONLY(ENTRY("a", "u8",
                   "1") ",\n  \"a#2\": {\"name\": \"a\", \"type\": \"u8\", \"value\": 2}"),
    };
    for (size_t i = 0; i < GGUF_COUNT(texts); i++)
        assert_reads_as(texts[i], texts[i]);
}

static void types_may_be_left_out_where_they_are_clear(void **state)
{
    (void)state;
    assert_reads_as("\xef\xbb\xbf\r\n{\"old\": 2}\r\n", ONLY(ENTRY("old", "i16", "2")));
    assert_reads_as("{\"old\": {\"value\": \"0x10\"}}", ONLY(ENTRY("old", "i16", "16")));
    assert_reads_as(ONLY(ENTRY("old", "UINT8", "1e2")), ONLY(ENTRY("old", "u8", "100")));
    assert_reads_as("{\"a\": \"7\"}", ONLY(ENTRY("a", "string", "\"7\"")));
    assert_reads_as("{\"\\u0061\":{\"value\":[[],[1]],\"\\u0074ype\":\"u8[][]\"}}",
                    ONLY(ENTRY("a", "u8[][]", "[\n    [],\n    [1]\n  ]")));
    assert_reads_as("{\"a\": true}", ONLY(ENTRY("a", "bool", "true")));
    assert_reads_as("{\"x.rope.freq_base\": 5}", ONLY(ENTRY("x.rope.freq_base", "f32", "5.0")));
}

static void bad_json_fails_the_last_write_and_says_where(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"[]", "not a JSON object"},
        {"{\n\"old\": 1,\n}", "line 3"},
        {"{\"old\": 1, \"old\": 2}", "remove one of the two"},
        {"{\"old\": \"caf\xe9\"}", "save the text as UTF-8"},
        {"{\"old\": 32768}", "key 'old': '32768' is out of range"},
        {"{\"old\": 1, \"\\u006fld\": 2}", "remove one of the two"},
        {"{\"a\": \"\xc3\xa9\" \"b\": 1}", "line 1, column 11: ',' or '}' expected"},
        {"{\n \"old\" 1}", "line 2, column 8: ':' expected"},
        {"{old: 1}", "a name in double quotes expected"},
        {"{\"old\": [1}}", "',' or ']' expected"},
        {"{\"old\": [1,]}", "final commas"},
        {"{\"old\": 01}", "column 9: invalid token"},
        {"{\"old\": 1e999}", "overflow"},
        {"{\"old\": 1} {}", "the end expected"},
        {"{\"a\": \"\t\"}", "control character"},
        {"{\"a\": \"\\x\"}", "invalid escape"},
        {"{\"a\\u0000\": true}", "cannot hold NUL"},
        {"{\"old\": {\"value\": 1, \"value\": 2}}", "not an entry"},
        {"{\"old\": null}", "null is no i16"},
        {"{\"a\": 1}", "a new key needs a type"},
        {"{\"a\": {\"typ\": \"u8\", \"value\": 1}}", "not an entry"},
        {ONLY(ENTRY("a", "u128", "1")), "'u128' is not a type"},
        {ONLY(ENTRY("a", "u64", "9007199254740993")), "put it in double quotes"},
        {ONLY(ENTRY("a", "u8[]", "1")), "needs an array"},
        {ONLY(ENTRY("a", "string[]", "[\"x\", 1]")), "element 1: this must be a string"},
        {ONLY(ENTRY("a", "array[]", "[[1]]")), "a type of its own"},
    };
    for (size_t i = 0; i < GGUF_COUNT(cases); i++) {
        struct gguf_str text = gguf_str_of(cases[i][0]);
        struct gguf_key_list list = {0};
        assert_true(gguf_json_check(text, 0, &old_key, 1, &err) < 0);
        assert_true(gguf_json_parse(text, &old_key, 1, &list, &err) < 0);
        if (!strstr(err.message, cases[i][1]))
            fail_msg("%s: %s", cases[i][0], err.message);
        gguf_key_list_free(&list);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_json_lacks_has_a_form_that_reads_back),
        cmocka_unit_test(types_may_be_left_out_where_they_are_clear),
        cmocka_unit_test(bad_json_fails_the_last_write_and_says_where),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
