/* The template engine for tests, many renderings to a process. Each line in is a JSON object with
 * "template", "trusted" and "quoted"; each line out has "text" and "spans", or "error". */
#include "infer/jinja/template.h"
#include "tests/tools/json_lines.h"

static json_t *answer(const json_t *request)
{
    const json_t *source = json_object_get(request, "template");
    struct gguf_error err;
    struct infer_template *template;
    struct infer_rendering rendering;
    int rc = infer_template_parse(
        (struct gguf_str){json_string_value(source), json_string_length(source)}, &template, &err);
    if (rc < 0)
        return json_pack("{ss si sb}", "error", err.message, "code", -rc, "parsed", false);
    rc = infer_template_render(template, json_object_get(request, "trusted"),
                               json_object_get(request, "quoted"), &rendering, &err);
    infer_template_free(template);
    if (rc < 0)
        return json_pack("{ss si sb}", "error", err.message, "code", -rc, "parsed", true);

    json_t *spans = json_array();
    for (size_t i = 0; i < rendering.n_quoted; i++)
        json_array_append_new(spans, json_pack("[II]", (json_int_t)rendering.quoted[i].start,
                                               (json_int_t)rendering.quoted[i].end));
    struct gguf_str text = gguf_buf_str(&rendering.text);
    json_t *result = json_pack("{ss% so}", "text", text.bytes, text.n_bytes, "spans", spans);
    infer_rendering_free(&rendering);
    return result;
}

int main(void)
{
    return answer_lines(answer);
}
