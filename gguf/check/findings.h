/* What is wrong with a model, as the lines of info/problems. */
#ifndef GGUF_CHECK_FINDINGS_H
#define GGUF_CHECK_FINDINGS_H

#include "gguf/base/error.h"

enum gguf_severity {
    GGUF_ERROR,   /* llama.cpp refuses the model or certainly runs it wrongly */
    GGUF_WARNING, /* it may, or some tools do; also whatever may just be newer than we are */
};

/* Start from {0}. */
struct gguf_findings {
    struct gguf_buf lines[2]; /* by severity */
    size_t n_found[2];
};

/* Add one sentence in the manner of a gguf_error: the cause, a semicolon, the remedy. Pass text
 * from the model through gguf_quote. Past a limit findings are only counted. */
void gguf_findings_add(struct gguf_findings *findings, enum gguf_severity severity,
                       const char *format, ...) GGUF_PRINTF(3);

/* Append lines that start with "error: ", then lines that start with "warning: ". */
int gguf_findings_render(const struct gguf_findings *findings, struct gguf_buf *text,
                         struct gguf_error *err);
void gguf_findings_free(struct gguf_findings *findings);

#endif
