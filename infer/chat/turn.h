/* How the assistant's next turn is written: where its thoughts and its calls of tools stand. */
#ifndef INFER_CHAT_TURN_H
#define INFER_CHAT_TURN_H

#include "infer/jinja/template.h"
#include "infer/schema/grammar.h"
#include "infer/token/vocab.h"

/* A family's way to write those, told from its chat template. Static. */
struct infer_dialect;

/* infer_prompt_build fills it in. {0} is text that merely goes on, with no thoughts or calls. */
struct infer_turn {
    const struct infer_dialect *dialect;
    enum {
        INFER_TURN_AT_START,
        INFER_TURN_IN_THOUGHT,
        INFER_TURN_IN_CONTENT,
    } start;               /* where the prompt leaves off */
    struct gguf_str given; /* the text that is continued there; borrowed from the transcript */
    bool thinks;           /* the template knows of thoughts */
};

/* What a request lets the model call. {0} is nothing. */
struct infer_tool_use {
    json_t *tools; /* OpenAI's list, of just those that may be called; or NULL */
    bool is_required;
    bool is_single; /* one call at most */
};

/* Find where `prompt` leaves off, which a template with this source rendered up to the answer. If
 * there is a `message`, add its thought and content as if the model had written them there. */
int infer_turn_open(struct gguf_str source, const json_t *message, struct infer_rendering *prompt,
                    struct infer_turn *turn, struct gguf_error *err);
/* Append the control tokens that the parser must see, and so are written as they are spelt. */
int infer_turn_markers(const struct infer_turn *turn, const struct infer_vocab *vocab,
                       struct infer_tokens *markers, struct gguf_error *err);
/* The grammar of the turn, or NULL if it is free. `schema`, for the content, may be NULL. */
int infer_turn_grammar(const struct infer_turn *turn, const struct infer_tool_use *use,
                       const json_t *schema, struct infer_grammar **out, struct gguf_error *err);

#endif
