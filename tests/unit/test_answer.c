/* Stop strings and whole characters, however the text is cut into tokens. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "gguf/text/lines.h"
#include "infer/sample/answer.h"

#define BAD "\xef\xbf\xbd"

static const struct example {
    const char *stops[3];
    const char *generated;
    const char *shown;
    bool is_stopped;
} examples[] = {
    {{NULL}, "aé€😀z", "aé€😀z", false},
    {{NULL}, "a\xff\x80z", "a" BAD BAD "z", false},
    {{NULL}, "\xe2\x82z", BAD BAD "z", false},
    {{NULL}, "end\xf0\x9f", "end" BAD BAD, false},
    {{NULL}, "\xed\xa0\x80", BAD BAD BAD, false}, /* a surrogate */
    {{NULL}, "\xc0\xaf", BAD BAD, false},         /* overlong */
    {{"STOP"}, "go STO STOP on", "go STO ", true},
    {{"STOP"}, "STOP", "", true},
    {{"STOP"}, "ends in STO", "ends in STO", false},
    {{"aab"}, "aaaab!", "aa", true},
    {{"", "z"}, "abz", "ab", true},
    {{"later", "\n\n"}, "one\ntwo\n\nlater", "one\ntwo", true},
    {{"€!"}, "€é€!", "€é", true},
    {{"😀"}, "😁😀", "😁", true},
};

/* Bit i of `cuts` ends a token after byte i. */
static void generate(const struct example *example, struct gguf_array stops, uint32_t cuts)
{
    struct infer_answer answer = {.stops = stops};
    struct gguf_buf text = {0};
    bool is_stopped = false;
    for (size_t i = 0; example->generated[i] && !is_stopped; i++) {
        gguf_buf_putc(&answer.held, example->generated[i]);
        if (cuts >> i & 1)
            is_stopped = infer_answer_release(&answer, false, &text);
        assert_int_equal(gguf_valid_utf8_bytes(gguf_buf_str(&text)), text.n_bytes);
    }
    is_stopped = is_stopped || infer_answer_release(&answer, true, &text);
    assert_string_equal(gguf_buf_str(&text).bytes, example->shown);
    assert_int_equal(is_stopped, example->is_stopped);
    gguf_buf_free(&answer.held);
    gguf_buf_free(&text);
}

static void test_every_cut_gives_the_same_text(void **state)
{
    (void)state;
    for (size_t i = 0; i < GGUF_COUNT(examples); i++) {
        struct gguf_buf payload = {0};
        struct gguf_array stops = {.element_type = GGUF_VALUE_STRING};
        for (; examples[i].stops[stops.n_elements]; stops.n_elements++)
            gguf_put_string(&payload, gguf_str_of(examples[i].stops[stops.n_elements]));
        stops.rest = gguf_buf_str(&payload);
        for (uint32_t cuts = 0; cuts < 1u << strlen(examples[i].generated); cuts++)
            generate(&examples[i], stops, cuts);
        gguf_buf_free(&payload);
    }
}

static void test_only_the_uncertain_is_held_back(void **state)
{
    (void)state;
    struct gguf_buf payload = {0};
    gguf_put_string(&payload, gguf_str_of("</a>"));
    struct infer_answer answer = {.stops = {GGUF_VALUE_STRING, 1, gguf_buf_str(&payload)}};
    struct gguf_buf text = {0};
    static const char *const steps[][2] = {
        {"x</", "x"}, {"b>", "x</b>"}, {"\xc3", "x</b>"}, {"\xa9<", "x</b>é"}};
    for (size_t i = 0; i < GGUF_COUNT(steps); i++) {
        gguf_buf_puts(&answer.held, steps[i][0]);
        assert_false(infer_answer_release(&answer, false, &text));
        assert_string_equal(text.bytes, steps[i][1]);
    }
    gguf_buf_free(&answer.held);
    gguf_buf_free(&text);
    gguf_buf_free(&payload);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_cut_gives_the_same_text),
        cmocka_unit_test(test_only_the_uncertain_is_held_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
