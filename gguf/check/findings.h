/* What is wrong with a model, as the lines of info/problems, and the changes that would mend it. */
#ifndef GGUF_CHECK_FINDINGS_H
#define GGUF_CHECK_FINDINGS_H

#include "gguf/value.h"

enum gguf_severity {
    GGUF_ERROR,   /* llama.cpp refuses the model or certainly runs it wrongly */
    GGUF_WARNING, /* it may, or some versions or tools do; also what may be newer than we are */
};

enum gguf_action {
    GGUF_SET_KEY,
    GGUF_REMOVE_KEY,
    GGUF_RENAME_KEY,
    GGUF_REMOVE_TENSOR, /* from here on they need an overlay */
    GGUF_WIDEN_TENSOR,  /* to F32 */
};

struct gguf_change {
    enum gguf_action action;
    struct gguf_str name;
    size_t nth;              /* among equal names */
    struct gguf_value value; /* to set; for a rename, its payload is the new name */
    struct gguf_change *next;
};

struct gguf_finding {
    enum gguf_severity severity;
    struct gguf_error line;
    /* Only if the remedy has one right answer: that, and what to say once it is done. */
    struct gguf_change *changes;
    struct gguf_error cure;
    struct gguf_finding *next;
};

/* Start from {0}. */
struct gguf_findings {
    struct gguf_finding *first[2], *last[2]; /* by severity */
    size_t n_found[2];
    struct gguf_finding *latest; /* NULL if it was only counted */
    bool explains_loader; /* the engine would refuse what some llama.cpp takes, or what is found */
    bool failed;          /* for lack of memory */
};

/* Add one sentence in the manner of a gguf_error: the cause, a semicolon, the remedy. Pass text
 * from the model through gguf_quote. Past a limit findings are only counted. */
void gguf_findings_add(struct gguf_findings *findings, enum gguf_severity severity,
                       const char *format, ...) GGUF_PRINTF(3);

/* These make the latest finding one that a repair mends. The first says what was done, in the past
 * tense. The others add a change, and copy what they are given. */
void gguf_findings_cure(struct gguf_findings *findings, const char *format, ...) GGUF_PRINTF(2);
void gguf_findings_change(struct gguf_findings *findings, struct gguf_change change);
void gguf_findings_set_number(struct gguf_findings *findings, const char *name,
                              enum gguf_value_type type, uint64_t number);

/* Whether a warning is about the key that `message` is about: both start with "key 'NAME'". */
bool gguf_findings_warn_of(const struct gguf_findings *findings, const char *message);

bool gguf_finding_needs_overlay(const struct gguf_finding *finding);

/* Append lines that start with "error: ", then lines that start with "warning: ". */
int gguf_findings_render(const struct gguf_findings *findings, struct gguf_buf *text,
                         struct gguf_error *err);
/* Append the same as the members "errors", "warnings" and "findings" of a JSON object. */
int gguf_findings_render_json(const struct gguf_findings *findings, struct gguf_buf *text,
                              struct gguf_error *err);
/* Leaves them empty and usable. */
void gguf_findings_free(struct gguf_findings *findings);

#endif
