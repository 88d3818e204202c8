/* The way in: from source to tree, and from tree and JSON to text.
 *
 * lex.c, statement.c and expression.c parse a template once, and eval.c walks the tree for each
 * rendering. Every character remembers whether it came from a quoted variable (see text.h). At the
 * end those marks become ranges of bytes, within which the tokenizer makes no control token. So a
 * message that spells <|im_end|> cannot end its own turn. */
#include "infer/jinja/template.h"

#include <stdlib.h>

#include "infer/jinja/eval.h"

struct infer_template {
    struct jinja_run run;   /* owns the tree */
    struct gguf_str source; /* only while parsing */
    const struct jinja_node *statements;
};

static void parse(struct jinja_run *run, void *context)
{
    struct infer_template *template = context;
    if (template->source.n_bytes > INFER_MAX_TEMPLATE_BYTES)
        jinja_fail_limit(run, "has more bytes", INFER_MAX_TEMPLATE_BYTES);
    template->statements = jinja_parse(run, template->source);
}

int infer_template_parse(struct gguf_str source, struct infer_template **out,
                         struct gguf_error *err)
{
    struct infer_template *template = *out = calloc(1, sizeof *template);
    if (!template)
        return gguf_fail_memory(err);
    template->source = source;
    int rc = jinja_protect(&template->run, parse, template, err);
    if (rc < 0) {
        infer_template_free(template);
        *out = NULL;
    }
    return rc == -EINVAL ? -EBADMSG : rc;
}

void infer_template_free(struct infer_template *template)
{
    if (template)
        jinja_run_free(&template->run);
    free(template);
}

struct request {
    const struct jinja_node *statements;
    const json_t *trusted, *quoted;
    struct infer_rendering *rendering;
    struct gguf_buf ranges;
};

static void define_all(struct jinja_run *run, struct jinja_scope *scope, const json_t *variables,
                       uint32_t origin)
{
    if (!json_is_object(variables))
        return;
    jinja_list dict = jinja_items(jinja_from_json(run, variables, origin));
    for (size_t i = 0; i < dict.length; i += 2)
        jinja_define(run, scope, dict.items[i].text, dict.items[i + 1]);
}

static void put_output(struct jinja_run *run, struct request *request, jinja_text output)
{
    struct gguf_buf *text = &request->rendering->text;
    for (size_t at = 0; at < output.length;) {
        uint32_t origin = output.chars[at] & JINJA_QUOTED;
        struct infer_text_range range = {.start = text->n_bytes};
        for (; at < output.length && (output.chars[at] & JINJA_QUOTED) == origin; at++) {
            char bytes[4];
            gguf_buf_append(text, bytes, jinja_encode_char(output.chars[at], bytes));
        }
        range.end = text->n_bytes;
        if (origin)
            gguf_buf_append(&request->ranges, &range, sizeof range);
    }
    if (text->n_bytes > INFER_MAX_RENDERED_BYTES)
        jinja_fail_limit(run, "gives more MiB of text", INFER_MAX_RENDERED_BYTES >> 20);
}

static void render(struct jinja_run *run, void *context)
{
    struct request *request = context;
    struct jinja_scope *scope = jinja_scope_new(run, NULL);
    jinja_define(run, scope, jinja_literal(run, "tools").text, jinja_none());
    jinja_define(run, scope, jinja_literal(run, "documents").text, jinja_none());
    jinja_define(run, scope, jinja_literal(run, "add_generation_prompt").text, jinja_bool(false));
    define_all(run, scope, request->trusted, 0);
    define_all(run, scope, request->quoted, JINJA_QUOTED);
    run->out = JINJA_NEW(run, struct jinja_builder);
    jinja_execute(run, scope, request->statements);
    put_output(run, request, jinja_built(run->out));
}

int infer_template_render(const struct infer_template *template, const json_t *trusted,
                          const json_t *quoted, struct infer_rendering *out, struct gguf_error *err)
{
    *out = (struct infer_rendering){0};
    struct request request = {template->statements, trusted, quoted, out, {0}};
    struct jinja_run run = {0};
    int rc = jinja_protect(&run, render, &request, err);
    jinja_run_free(&run);
    out->quoted = (void *)request.ranges.bytes;
    out->n_quoted = request.ranges.n_bytes / sizeof *out->quoted;
    if (rc == 0 && (out->text.failed || request.ranges.failed))
        rc = gguf_fail_memory(err);
    if (rc < 0)
        infer_rendering_free(out);
    return rc;
}

void infer_rendering_free(struct infer_rendering *rendering)
{
    gguf_buf_free(&rendering->text);
    free(rendering->quoted);
    *rendering = (struct infer_rendering){0};
}
