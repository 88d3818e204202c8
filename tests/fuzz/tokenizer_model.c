/* A tokenizer.model is refused with a message, or gives as many sound pieces as it promised. */
#include <assert.h>

#include "gguf/import/sentencepiece.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t n_bytes);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t n_bytes)
{
    struct gguf_str file = {(const char *)bytes, n_bytes};
    struct gguf_sentencepiece model;
    struct gguf_error err = {""};
    if (gguf_sentencepiece_parse(file, &model, &err) < 0) {
        assert(err.message[0]);
        return 0;
    }
    size_t n_pieces = 0;
    for (struct gguf_piece piece; gguf_sentencepiece_next(&model, &piece); n_pieces++) {
        assert(piece.type >= GGUF_TOKEN_NORMAL && piece.type <= GGUF_TOKEN_BYTE);
        assert(piece.text.bytes > file.bytes &&
               piece.text.bytes + piece.text.n_bytes <= file.bytes + n_bytes);
    }
    assert(n_pieces == model.n_pieces);
    return 0;
}
