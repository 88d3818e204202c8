/* A template against the vocabulary. A marker is text such as <|im_start|> that frames a turn, and
 * that the model has learnt as one token. */
#ifndef INFER_CHAT_MARKERS_H
#define INFER_CHAT_MARKERS_H

#include "gguf/check/findings.h"
#include "infer/token/vocab.h"

/* What a template made of messages that hold no marker. A text that failed is empty. */
struct infer_specimen {
    struct gguf_str texts[3];         /* a question; that and its answer; those and another */
    struct gguf_str after_answers[2]; /* in the last two, up to the next message */
};

/* Report markers that are missing or typed as text, a turn's end that stops nothing, and a BOS or
 * EOS too many. `key` is the template's. */
void infer_check_markers(const struct gguf_snapshot *snapshot, const char *key,
                         const struct infer_vocab *vocab, const struct infer_specimen *specimen,
                         struct gguf_findings *findings);

#endif
