/* A template's source as tokens, with trim_blocks, lstrip_blocks and the - and + signs applied. */
#ifndef INFER_JINJA_LEX_H
#define INFER_JINJA_LEX_H

#include "infer/jinja/value.h"

enum jinja_token_kind {
    LEX_END, /* of the template */
    LEX_DATA,
    LEX_OPEN_OUTPUT,
    LEX_OPEN_TAG,
    LEX_CLOSE,
    LEX_NAME,
    LEX_SIGN,
    LEX_CONSTANT,
};

struct jinja_token {
    enum jinja_token_kind kind;
    int line;
    jinja_text source;
    jinja_value value; /* of a constant */
};

/* An array that ends with LEX_END. */
const struct jinja_token *jinja_lex(struct jinja_run *run, struct gguf_str source);

#endif
