/* Any schema gives a message, or a grammar with no dead ends whose whole texts are JSON.
 * The input is a byte of flags, the schema, then perhaps a NUL and bytes that steer a walk. */
#include <assert.h>

#include "gguf/text/json_text.h"
#include "gguf/text/lines.h"
#include "infer/schema/match.h"

#define N_UNSTEERED 16

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t n_bytes);

/* Take the first byte from `wish` on that fits. */
static bool take_near(struct schema_matcher *matcher, int wish, struct gguf_buf *text)
{
    for (int i = 0; i <= UINT8_MAX; i++) {
        struct gguf_str next = {&(char){(char)(wish + i)}, 1};
        if (schema_may_follow(matcher, next)) {
            gguf_buf_put(text, next);
            return schema_matcher_advance(matcher, next, NULL) == 0;
        }
    }
    assert(matcher->is_overrun || schema_is_whole(matcher));
    return false;
}

static void walk(const struct infer_grammar *grammar, struct gguf_str wishes, bool is_json)
{
    struct schema_matcher matcher;
    struct gguf_buf text = {0};
    bool goes_on = schema_matcher_start(&matcher, grammar, NULL) == 0;
    for (size_t i = 0; goes_on && i < wishes.n_bytes + N_UNSTEERED; i++)
        goes_on = take_near(&matcher, i < wishes.n_bytes ? wishes.bytes[i] : '"', &text);
    struct gguf_str answer = gguf_buf_str(&text);
    if (is_json && schema_is_whole(&matcher))
        assert(gguf_is_utf8(answer) && gguf_json_validate(&answer, false, NULL) == 0);
    schema_matcher_end(&matcher);
    gguf_buf_free(&text);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t n_bytes)
{
    if (n_bytes == 0)
        return 0;
    const char *start = (const char *)bytes + 1;
    struct gguf_str text = {start, strnlen(start, n_bytes - 1)};
    size_t n_before = GGUF_MIN(text.n_bytes + 1, n_bytes - 1);
    struct gguf_error err = {0};
    json_t *schema = NULL;
    struct infer_grammar *grammar = NULL;
    int rc = infer_schema_parse(text, &schema, &err);
    bool is_framed = bytes[0] & 1;
    struct infer_form_branch branch = {is_framed ? "f(" : "", schema, is_framed ? ")" : "",
                                       bytes[0] & 2, is_framed ? "" : NULL};
    struct infer_form form = {is_framed ? "<" : NULL, "aab", .branches = &branch, .n_branches = 1};
    if (rc == 0)
        rc = infer_grammar_new(&form, &grammar, &err);
    json_decref(schema);
    assert(rc == 0 || (err.message[0] && gguf_is_utf8(gguf_str_of(err.message))));
    if (rc == 0)
        walk(grammar, (struct gguf_str){start + n_before, n_bytes - 1 - n_before}, !(bytes[0] & 3));
    infer_grammar_free(grammar);
    return 0;
}
