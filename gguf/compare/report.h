/* A comparison as text for a terminal, and as JSON. docs/comparing.md gives the forms. */
#ifndef GGUF_COMPARE_REPORT_H
#define GGUF_COMPARE_REPORT_H

#include "gguf/compare/compare.h"

/* These append nothing if nothing differs. */
int gguf_report_keys(const struct gguf_comparison *comparison, struct gguf_buf *text,
                     struct gguf_error *err);
int gguf_report_tensors(const struct gguf_comparison *comparison, struct gguf_buf *text,
                        struct gguf_error *err);

/* Append the members of an object, without its braces. */
void gguf_report_json(const struct gguf_comparison *comparison, struct gguf_buf *text);
/* Append a number or, as metadata.json has infinity, "inf". */
void gguf_report_number(struct gguf_buf *text, double number);

/* "retyped" */
const char *gguf_change_name(enum gguf_tensor_change change);
/* Append what the error does not tell, if anything, as words of ASCII without quotes. */
void gguf_pair_put_note(struct gguf_buf *text, const struct gguf_tensor_pair *pair);

#endif
