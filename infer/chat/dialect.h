/* The ways in which families of models write thoughts and calls of tools. */
#ifndef INFER_CHAT_DIALECT_H
#define INFER_CHAT_DIALECT_H

#include "gguf/base/bytes.h"

#define INFER_DIALECT_NAMES "Qwen, Hermes, Llama 3, Mistral, Gemma 4 and gpt-oss"

#define INFER_GEMMA_QUOTE "<|\"|>"
#define INFER_XML_FUNCTION "<function="
#define INFER_XML_FUNCTION_END "</function>"
#define INFER_XML_PARAMETER "<parameter="
#define INFER_XML_PARAMETER_END "</parameter>"
#define INFER_CHANNEL_TEXT "<|message|>"
#define INFER_CHANNEL_END "<|end|>"

struct infer_thought_style {
    const char *opening, *closing;
    const char *padding, *gap; /* the usual blanks within those, and behind the closing */
};

/* A call is its opening, a head, a body in brackets, and perhaps a closing. Either the head has the
 * tool's name and the body is its arguments, or the body holds both. NULL is what a family lacks.
 */
struct infer_dialect {
    const char *sign; /* text that only this family's templates have */
    const struct infer_thought_style *thought;
    /* A message's member for its thought, if nothing else can stand before a call. */
    const char *thought_key;
    const char *call_opening, *call_closing;
    const char *before_name, *before_arguments; /* in the head */
    /* What a call that is required has before the name, before the arguments, and behind them. */
    const char *frame[3];
    const char *separator; /* between such calls */
    const char
        *content_opening;   /* where each message of a turn has a header that names a channel */
    const char *markers;    /* the control tokens in all these, with blanks between */
    bool is_gemma;          /* arguments have bare keys, and raw strings in Gemma's quotes */
    bool has_xml;           /* a body may also be <function=NAME>, which needs no opening */
    bool is_bare;           /* a body needs no opening if the content starts with it */
    bool is_listed;         /* one opening is followed by a JSON list of bodies */
    bool is_single;         /* a turn has one call at most */
    bool has_thought_parts; /* the template takes an earlier thought as a part of the content */
    bool has_short_ids;     /* the template takes only ids of nine letters and digits */
};

/* That of a template's source. For an unknown one there are thoughts in <think>, and no calls. */
const struct infer_dialect *infer_dialect_of(struct gguf_str source);
/* Whether the template's model has a way to think. */
bool infer_dialect_thinks(const struct infer_dialect *dialect, struct gguf_str source);

#endif
