/* Making a grammar of a form, and reading the text of a schema. */
#include "infer/schema/grammar.h"

#include <stdlib.h>

#include "gguf/text/lines.h"
#include "infer/schema/match.h"

static struct gguf_str keep(struct schema_build *build, struct gguf_str text)
{
    return (struct gguf_str){schema_copy(&build->kept, text.bytes, text.n_bytes), text.n_bytes};
}

static struct gguf_str keep_optional(struct schema_build *build, const char *text)
{
    return text ? keep(build, gguf_str_of(text)) : (struct gguf_str){0};
}

static void fill(struct schema_build *build, const struct infer_form *form,
                 struct infer_grammar *grammar)
{
    *grammar = (struct infer_grammar){
        .thought_opening = keep_optional(build, form->thought_opening),
        .thought_closing =
            keep_optional(build, form->thought_opening ? form->thought_closing : NULL),
        .given = keep(build, form->given),
        .starts_in_thought = form->starts_in_thought,
        .branches = schema_allocate(&build->kept, form->n_branches, sizeof *grammar->branches),
        .n_branches = form->n_branches,
    };
    for (size_t i = 0; i < form->n_branches; i++) {
        const struct infer_form_branch *branch = &form->branches[i];
        grammar->branches[i] = (struct schema_branch){
            keep_optional(build, branch->opening), keep_optional(build, branch->closing),
            keep_optional(build, branch->separator),
            schema_compile(build, branch->schema, branch->is_gemma), branch->is_gemma};
    }
}

/* On its own, since the locals of a function that calls setjmp do not survive the jump. */
static void try_to_fill(struct schema_build *build, const struct infer_form *form,
                        struct infer_grammar *grammar)
{
    jmp_buf escape;
    build->escape = &escape;
    if (setjmp(escape) == 0)
        fill(build, form, grammar);
    build->escape = NULL;
}

int infer_grammar_new(const struct infer_form *form, struct infer_grammar **out,
                      struct gguf_error *err)
{
    struct infer_grammar *grammar = calloc(1, sizeof *grammar);
    if (!grammar)
        return gguf_fail_memory(err);
    struct schema_build build = {.kept = {.build = &build}, .scratch = {.build = &build}};
    build.patterns[0] = build.patterns[1] = build.names = build.products =
        (struct schema_map){.arena = &build.kept};
    try_to_fill(&build, form, grammar);
    schema_arena_clear(&build.scratch);
    grammar->arena = build.kept;
    grammar->arena.build = NULL;
    int rc = build.rc < 0 ? schema_explain(&build, err) : 0;
    struct schema_matcher matcher = {0};
    if (rc == 0 && form->given.n_bytes > 0)
        rc = schema_matcher_start(&matcher, grammar, err);
    schema_matcher_end(&matcher);
    if (rc < 0)
        infer_grammar_free(grammar);
    else
        *out = grammar;
    return rc;
}

void infer_grammar_free(struct infer_grammar *grammar)
{
    if (grammar)
        schema_arena_clear(&grammar->arena);
    free(grammar);
}

int infer_schema_parse(struct gguf_str text, json_t **out, struct gguf_error *err)
{
    if (text.n_bytes > SCHEMA_MAX_TEXT_BYTES)
        return gguf_fail(err, -EFBIG,
                         "the schema is longer than %zu MiB; share parts through $defs",
                         SCHEMA_MAX_TEXT_BYTES >> 20);
    int rc = gguf_lines_start(&text, err);
    if (rc < 0)
        return rc;
    if (gguf_str_is_word(gguf_str_trim(text), "json"))
        text = gguf_str_of("{}");
    json_error_t fault;
    *out = json_loadb(text.bytes, text.n_bytes,
                      JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &fault);
    if (*out)
        return 0;
    if (json_error_code(&fault) == json_error_out_of_memory)
        return gguf_fail_memory(err);
    if (json_error_code(&fault) == json_error_numeric_overflow)
        return gguf_fail(err, -ERANGE,
                         "the schema has a number that is too large (line %d: %s); write it with "
                         "an exponent, like 1e19, and below 1e308",
                         fault.line, fault.text);
    return gguf_fail(
        err, -EBADMSG,
        "the schema cannot be read (line %d: %s); write it like {\"type\": \"object\"}, "
        "or as the word json for any JSON",
        fault.line, fault.text);
}

int infer_schema_check(struct gguf_str text, struct gguf_error *err)
{
    json_t *schema = NULL;
    struct infer_grammar *grammar = NULL;
    int rc = infer_schema_parse(text, &schema, err);
    struct infer_form_branch branch = {.opening = "", .schema = schema, .closing = ""};
    if (rc == 0)
        rc = infer_grammar_new(&(struct infer_form){.branches = &branch, .n_branches = 1}, &grammar,
                               err);
    infer_grammar_free(grammar);
    json_decref(schema);
    return rc;
}
