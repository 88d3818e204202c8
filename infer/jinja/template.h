/* Chat templates: Jinja, rendered as Jinja2 does when transformers sets it up.
 * Templates come from downloads, so nesting, steps, memory and output are all bounded.
 * Messages start with "line N: "; the caller says which template is meant. */
#ifndef INFER_JINJA_TEMPLATE_H
#define INFER_JINJA_TEMPLATE_H

#include <jansson.h>

#include "gguf/base/error.h"
#include "infer/token/range.h"

/* Limits, far above real use. Past one, the call fails with -EFBIG. */
#define INFER_MAX_TEMPLATE_BYTES (1 << 20)
#define INFER_MAX_RENDERED_BYTES (16 << 20)

/* Immutable, so any number of threads may render it at once. */
struct infer_template;

/* Copies the source. Fails with -EBADMSG if it does not parse. */
int infer_template_parse(struct gguf_str source, struct infer_template **out,
                         struct gguf_error *err);
void infer_template_free(struct infer_template *template);

struct infer_rendering {
    struct gguf_buf text;
    /* The parts of `text` that came from quoted variables, ready for infer_tokenize. */
    struct infer_text_range *quoted;
    size_t n_quoted;
};

/* Both sets of variables are JSON objects or NULL, and are only read.
 * `trusted` holds what may spell control tokens: bos_token, eos_token, add_generation_prompt.
 * `quoted` holds what users wrote: messages, tools and the rest. It wins where both have a name.
 * The bytes of its strings are followed into the output, except for a "role" that is a plain word,
 * since templates build control tokens from that. `tools` and `documents` default to none and
 * `add_generation_prompt` to false, as in transformers.
 * Fails with -EINVAL if the template fails or calls raise_exception; *out is then empty. */
int infer_template_render(const struct infer_template *template, const json_t *trusted,
                          const json_t *quoted, struct infer_rendering *out,
                          struct gguf_error *err);
/* Leaves the rendering empty. */
void infer_rendering_free(struct infer_rendering *rendering);

#endif
