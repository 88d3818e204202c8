/* Grammars for tests/peer/test_schemas.py: a case on each line of standard input, and its result on
 * the same line of the output, both as JSON.
 *
 *   matcher         tries each of "texts", and takes "walks" random walks, byte by byte
 *   matcher MODEL   takes those walks by sampling from random logits with "settings", and checks at
 *                   each token that the short cuts give what trying every token gives
 *
 * A case has "branches", each with the members of infer_form_branch and its schema as text, and
 * perhaps the other members of infer_form. Texts are in hex. A dead end aborts. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "gguf/source/load.h"
#include "infer/sample/sampler.h"
#include "infer/schema/match.h"

enum {
    MAX_BRANCHES = 16,
    HURRY_BYTES = 60,
    MAX_WALK_BYTES = 3000,
    MAX_WALK_TOKENS = 60
};

#define need(condition) ((condition) ? (void)0 : fail(#condition))

static _Noreturn void fail(const char *condition)
{
    fprintf(stderr, "this is false: %s\n", condition);
    abort();
}

static const char *string_in(const json_t *object, const char *name, const char *fallback)
{
    const char *text = json_string_value(json_object_get(object, name));
    return text ? text : fallback;
}

static int make_grammar(const json_t *task, struct infer_grammar **out, struct gguf_error *err)
{
    struct infer_form_branch branches[MAX_BRANCHES];
    json_t *schemas[MAX_BRANCHES] = {0};
    const json_t *listed = json_object_get(task, "branches");
    struct infer_form form = {string_in(task, "thought_opening", NULL),
                              string_in(task, "thought_closing", NULL),
                              json_is_true(json_object_get(task, "starts_in_thought")),
                              gguf_str_of(string_in(task, "given", "")),
                              branches,
                              GGUF_MIN(json_array_size(listed), MAX_BRANCHES)};
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < form.n_branches; i++) {
        const json_t *branch = json_array_get(listed, i);
        rc = infer_schema_parse(gguf_str_of(string_in(branch, "schema", "")), &schemas[i], err);
        branches[i] = (struct infer_form_branch){string_in(branch, "opening", ""), schemas[i],
                                                 string_in(branch, "closing", ""),
                                                 json_is_true(json_object_get(branch, "is_gemma")),
                                                 string_in(branch, "separator", NULL)};
    }
    if (rc == 0)
        rc = infer_grammar_new(&form, out, err);
    for (size_t i = 0; i < form.n_branches; i++)
        json_decref(schemas[i]);
    return rc;
}

/* Frees the text. */
static json_t *hex_of(struct gguf_buf *text)
{
    struct gguf_buf hex = {0};
    for (size_t i = 0; i < text->n_bytes; i++)
        gguf_buf_printf(&hex, "%02x", (uint8_t)text->bytes[i]);
    json_t *string = json_string(gguf_buf_str(&hex).bytes);
    gguf_buf_free(&hex);
    gguf_buf_free(text);
    return string;
}

static bool fits(const struct infer_grammar *grammar, const char *hex)
{
    struct schema_matcher matcher;
    int rc = schema_matcher_start(&matcher, grammar, NULL);
    for (; rc == 0 && *hex; hex += 2) {
        char byte = (char)strtol((char[]){hex[0], hex[1], 0}, NULL, 16);
        rc = schema_matcher_advance(&matcher, (struct gguf_str){&byte, 1}, NULL);
    }
    bool is_whole = rc == 0 && schema_is_whole(&matcher);
    schema_matcher_end(&matcher);
    return is_whole;
}

/* Mostly a byte that matters to JSON, and more often one that closes as the text grows. */
static char draw_byte(size_t n_bytes)
{
    static const char marks[] = "\"\"\"]}],:[{\\u<|>-.0a ", closers[] = "\"]}";
    if (n_bytes > HURRY_BYTES && random() % 4)
        return closers[random() % strlen(closers)];
    return (char)(random() % 2 ? marks[random() % strlen(marks)]
                               : random() % (random() % 8 ? 128 : 256));
}

/* null if it grows too long. */
static json_t *walk_bytes(const struct infer_grammar *grammar)
{
    struct schema_matcher matcher;
    struct gguf_buf text = {0};
    need(schema_matcher_start(&matcher, grammar, NULL) == 0);
    while (text.n_bytes < MAX_WALK_BYTES && !(schema_is_whole(&matcher) && random() % 3 == 0)) {
        char byte = 0;
        struct gguf_str next = {&byte, 1};
        bool is_found = false;
        for (int i = 0, start = (int)random() % 256; i < 64 + 256 && !is_found; i++) {
            byte = (char)(i < 64 ? draw_byte(text.n_bytes) : start + 77 * i);
            is_found = schema_may_follow(&matcher, next);
        }
        if (!is_found && schema_is_whole(&matcher))
            break;
        if (!is_found)
            fprintf(stderr, "a dead end after %s\n", gguf_buf_str(&text).bytes);
        need(is_found && schema_matcher_advance(&matcher, next, NULL) == 0);
        gguf_buf_putc(&text, byte);
    }
    bool is_whole = schema_is_whole(&matcher);
    schema_matcher_end(&matcher);
    if (is_whole)
        return hex_of(&text);
    gguf_buf_free(&text);
    return json_null();
}

struct model {
    struct infer_lexicon *lexicon;
    struct infer_compute *compute;
    float *logits; /* [3][n_vocab] */
};

/* `samplers` have the same seed, and only the first has the constraint. */
static int32_t sample_both_ways(struct model *model, struct infer_constraint *constraint,
                                struct infer_sampler *samplers[2])
{
    size_t n_vocab = model->lexicon->facts.n_vocab;
    float *lazy = model->logits, *tried = lazy + n_vocab, *masked = tried + n_vocab;
    for (int32_t id = 0; (size_t)id < n_vocab; id++) {
        struct gguf_str spelling = infer_vocab_spelling(model->lexicon->vocab, id);
        bool closes = gguf_str_ends(spelling, "\"") || gguf_str_ends(spelling, "}") ||
                      gguf_str_ends(spelling, "]") || gguf_str_ends(spelling, ">");
        /* Coarse, so that there are ties. */
        lazy[id] = masked[id] = (float)(random() % 48 + random() % 48) / 4 + 3.0f * closes;
        tried[id] = infer_constraint_allows(constraint, id) ? lazy[id] : -INFINITY;
    }
    int32_t id = infer_sample(samplers[0], model->compute, lazy, NULL, 0);
    need(infer_constraint_mask(constraint, masked, false));
    for (size_t i = 0; i < n_vocab; i++)
        need(masked[i] == tried[i]);
    need(id >= 0 && id == infer_sample(samplers[1], model->compute, tried, NULL, 0));
    return id;
}

static json_t *walk_tokens(struct model *model, const struct infer_grammar *grammar, json_t *task)
{
    const struct infer_vocab *vocab = model->lexicon->vocab;
    double temperature, top_p, min_p;
    int top_k;
    need(json_unpack(task, "{s[FiFF]}", "settings", &temperature, &top_k, &top_p, &min_p) == 0);
    struct infer_settings settings = {.temperature = (float)temperature,
                                      .top_k = top_k,
                                      .top_p = (float)top_p,
                                      .min_p = (float)min_p,
                                      .repeat_penalty = 1};
    int32_t marker = infer_vocab_id_of(vocab, gguf_str_of(string_in(task, "marker", "")));
    struct infer_tokens markers = {&marker, marker != INFER_NO_TOKEN, 1};
    struct infer_constraint *constraint;
    struct infer_sampler *samplers[2];
    uint32_t seed = (uint32_t)random();
    need(infer_constraint_new(grammar, model->lexicon, &markers, &constraint, NULL) == 0);
    for (size_t i = 0; i < GGUF_COUNT(samplers); i++)
        need(infer_sampler_new(&settings, seed, model->lexicon->facts.n_vocab, &samplers[i],
                               NULL) == 0);
    infer_sampler_constrain(samplers[0], constraint);
    struct gguf_buf text = {0};
    bool is_over = false;
    for (size_t i = 0; i < MAX_WALK_TOKENS && !is_over; i++) {
        int32_t id = sample_both_ways(model, constraint, samplers);
        if ((is_over = infer_vocab_is_end(vocab, id)))
            break;
        if (id == marker)
            gguf_buf_put(&text, infer_vocab_spelling(vocab, id));
        else
            infer_vocab_put_text(vocab, id, &text);
        need(infer_constraint_accept(constraint, id, NULL) == 0);
        is_over = infer_constraint_is_finished(constraint);
    }
    infer_sampler_free(samplers[0]);
    infer_sampler_free(samplers[1]);
    infer_constraint_free(constraint);
    if (is_over)
        return hex_of(&text);
    gguf_buf_free(&text);
    return json_null();
}

static json_t *run_case(struct model *model, json_t *task)
{
    struct infer_grammar *grammar;
    struct gguf_error err;
    int rc = make_grammar(task, &grammar, &err);
    if (rc < 0)
        return json_pack("{siss}", "code", -rc, "error", err.message);
    json_t *verdicts = json_array();
    json_t *walks = json_array();
    const json_t *texts = json_object_get(task, "texts");
    for (size_t i = 0; i < json_array_size(texts); i++)
        json_array_append_new(
            verdicts, json_boolean(fits(grammar, json_string_value(json_array_get(texts, i)))));
    for (json_int_t i = 0; i < json_integer_value(json_object_get(task, "walks")); i++)
        json_array_append_new(walks, model->lexicon ? walk_tokens(model, grammar, task)
                                                    : walk_bytes(grammar));
    infer_grammar_free(grammar);
    return json_pack("{soso}", "fits", verdicts, "walks", walks);
}

int main(int argc, char **argv)
{
    struct model model = {0};
    if (argc > 1) {
        struct gguf_snapshot *snapshot;
        need(gguf_load(argv[1], NULL, &snapshot, NULL) == 0);
        need(infer_lexicon_new(snapshot, &model.lexicon, NULL) == 0);
        need(infer_compute_new(1, NULL, &model.compute, NULL) == 0);
        need((model.logits = calloc(3 * model.lexicon->facts.n_vocab, sizeof *model.logits)));
        gguf_snapshot_unref(snapshot);
    }
    for (json_t *task; (task = json_loadf(stdin, JSON_DISABLE_EOF_CHECK, NULL));) {
        json_t *result = run_case(&model, task);
        json_dumpf(result, stdout, 0);
        putchar('\n');
        fflush(stdout);
        json_decref(result);
        json_decref(task);
    }
    free(model.logits);
    infer_compute_free(model.compute);
    infer_lexicon_unref(model.lexicon);
    return 0;
}
