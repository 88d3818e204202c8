/* Any template gives a message, or text with its quoted spans in order.
 * The input is the source, then perhaps a NUL and the variables as JSON. */
#include <assert.h>

#include "infer/chat/transcript.h"
#include "infer/jinja/template.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t n_bytes);

static void check_rendering(const struct infer_rendering *rendering)
{
    struct gguf_str text = gguf_buf_str(&rendering->text);
    size_t at = 0;
    for (size_t i = 0; i < rendering->n_quoted; i++) {
        assert(at <= rendering->quoted[i].start);
        at = rendering->quoted[i].end;
        assert(rendering->quoted[i].start < at && at <= text.n_bytes);
    }
}

/* Whether variables are trusted must change the spans and nothing else. */
static void render(const struct infer_template *template, const json_t *variables, bool may_vary)
{
    struct gguf_error err = {0};
    struct infer_rendering quoted, trusted;
    int rc = infer_template_render(template, NULL, variables, &quoted, &err);
    assert(rc == 0 || err.message[0]);
    check_rendering(&quoted);
    if (rc == 0 && infer_template_render(template, variables, NULL, &trusted, &err) == 0) {
        assert(trusted.n_quoted == 0);
        assert(may_vary || gguf_str_equal(gguf_buf_str(&quoted.text), gguf_buf_str(&trusted.text)));
        infer_rendering_free(&trusted);
    }
    infer_rendering_free(&quoted);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t n_bytes)
{
    struct gguf_str source = {(const char *)bytes, strnlen((const char *)bytes, n_bytes)};
    struct gguf_error err = {0};
    struct infer_template *template;
    if (infer_template_parse(source, &template, &err) < 0) {
        assert(err.message[0]);
        return 0;
    }
    json_t *variables = NULL;
    size_t start = GGUF_MIN(source.n_bytes + 1, n_bytes);
    infer_transcript_parse((struct gguf_str){source.bytes + start, n_bytes - start}, &variables,
                           &err);
    render(template, variables, memmem(bytes, n_bytes, "strftime_now", strlen("strftime_now")));
    json_decref(variables);
    infer_template_free(template);
    return 0;
}
