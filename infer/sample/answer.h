/* Turning the bytes of tokens into text that can be shown at once and never taken back: it is cut
 * at the first stop string, and it is valid UTF-8 at every moment. */
#ifndef INFER_SAMPLE_ANSWER_H
#define INFER_SAMPLE_ANSWER_H

#include "gguf/value.h"

/* Start with only `stops` set; free `held`. */
struct infer_answer {
    struct gguf_array stops; /* of strings; empty ones are ignored */
    /* Append each token's bytes here. What may begin a stop string or a character stays. */
    struct gguf_buf held;
};

/* Move to `text` what is now certain, or everything if no more will come. Bytes that are not
 * UTF-8 become U+FFFD. Returns whether a stop string was met; it and what follows are dropped. */
bool infer_answer_release(struct infer_answer *answer, bool is_last, struct gguf_buf *text);

#endif
