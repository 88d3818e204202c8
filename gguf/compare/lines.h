/* The lines in which two texts differ. */
#ifndef GGUF_COMPARE_LINES_H
#define GGUF_COMPARE_LINES_H

#include "gguf/base/error.h"

struct gguf_edit_line {
    char mark;            /* ' ' if both have it, '-' if A does, '+' if B does */
    size_t n_before[2];   /* lines of A, of B */
    struct gguf_str text; /* without its line feed */
};

/* Every line of both, in the order of a unified diff. Start from {0}, and free `lines`. */
struct gguf_script {
    size_t n_lines;
    struct gguf_edit_line *lines;
};

/* Each line of the texts ends in a line feed. The script is a shortest one, unless that has over a
 * thousand changes. Of equally short ones, it prefers to compare line n with line n; with
 * `keeps_places` it does so whenever the texts have equally many. */
int gguf_script_make(struct gguf_str a_text, struct gguf_str b_text, bool keeps_places,
                     struct gguf_script *out, struct gguf_error *err);

#endif
