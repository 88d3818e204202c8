/* The texts that an answer may be: JSON that fits a schema, in a frame of fixed text.
 * A grammar is immutable, so any number of threads may use it at once. */
#ifndef INFER_SCHEMA_GRAMMAR_H
#define INFER_SCHEMA_GRAMMAR_H

#include <jansson.h>

#include "gguf/base/error.h"

/* opening, a value that fits the schema, closing. */
struct infer_form_branch {
    const char *opening;
    const json_t *schema;
    const char *closing;
    bool is_gemma;         /* the value has bare keys, and raw strings between <|"|> */
    const char *separator; /* after which another branch that has one may follow; or NULL */
};

/* An optional thought, which is any text, and then one of the branches. */
struct infer_form {
    const char *thought_opening; /* NULL if the model has no way to think */
    const char *thought_closing;
    bool starts_in_thought; /* the prompt has opened one */
    struct gguf_str given;  /* the start of the branch, if the prompt holds it already */
    const struct infer_form_branch *branches;
    size_t n_branches;
};

struct infer_grammar;

/* Copies what it needs. Fails with -ENOTSUP, naming it and its place, for a keyword that we cannot
 * enforce, with -EBADMSG for a schema that is broken or that nothing fits, and with -EFBIG. */
int infer_grammar_new(const struct infer_form *form, struct infer_grammar **out,
                      struct gguf_error *err);
void infer_grammar_free(struct infer_grammar *grammar);

/* Read the text of the option `schema`: a JSON schema, or the word json for any JSON. */
int infer_schema_parse(struct gguf_str text, json_t **out, struct gguf_error *err);
/* Whether a grammar can be made of that text. */
int infer_schema_check(struct gguf_str text, struct gguf_error *err);

#endif
