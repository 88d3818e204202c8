/* Between text and the way that tokens spell it. SentencePiece writes a space as U+2581.
 * Byte-level BPE has a printable character for each byte: most bytes stand for themselves, and the
 * 68 that would be blank or invisible become U+0100 onwards, in order. */
#include <ctype.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "infer/token/table.h"

static const struct {
    int32_t first_byte, n_bytes, first_character;
} moved[] = {{0x00, 33, 0x100}, {0x7f, 34, 0x121}, {0xad, 1, 0x143}};

static int32_t character_of(int32_t byte)
{
    for (size_t i = 0; i < GGUF_COUNT(moved); i++)
        if (byte >= moved[i].first_byte && byte < moved[i].first_byte + moved[i].n_bytes)
            return byte - moved[i].first_byte + moved[i].first_character;
    return byte;
}

/* Negative if the character is not in the alphabet. */
static int32_t byte_of(int32_t character)
{
    for (size_t i = 0; i < GGUF_COUNT(moved); i++)
        if (character >= moved[i].first_character &&
            character < moved[i].first_character + moved[i].n_bytes)
            return character - moved[i].first_character + moved[i].first_byte;
    return character < 0x100 && character_of(character) == character ? character : -1;
}

void infer_vocab_spell(const struct infer_vocab *vocab, struct gguf_str text, struct gguf_buf *out)
{
    size_t start = out->n_bytes;
    char *end = gguf_buf_grow(out, text.n_bytes * strlen(SPACE_MARK));
    if (!end)
        return;
    const char *first = end;
    for (size_t at = 0; at < text.n_bytes; at++) {
        if (vocab->byte_level)
            end += utf8proc_encode_char(character_of((uint8_t)text.bytes[at]), (uint8_t *)end);
        else if (text.bytes[at] == ' ' && !(vocab->pre_flags & PRE_PLAIN))
            end = mempcpy(end, SPACE_MARK, strlen(SPACE_MARK));
        else
            *end++ = text.bytes[at];
    }
    gguf_buf_cut(out, start + (size_t)(end - first));
}

static void put_decoded(const struct infer_vocab *vocab, struct gguf_str spelling,
                        struct gguf_buf *out)
{
    for (size_t at = 0; at < spelling.n_bytes;) {
        struct gguf_str character = {spelling.bytes + at, infer_character_bytes(spelling, at)};
        int32_t code;
        utf8proc_iterate((const uint8_t *)character.bytes, (ssize_t)character.n_bytes, &code);
        int32_t byte = vocab->byte_level ? byte_of(code) : code == 0x2581 ? ' ' : -1;
        if (byte >= 0)
            gguf_buf_putc(out, (char)byte);
        else
            gguf_buf_put(out, character);
        at += character.n_bytes;
    }
}

static bool is_byte_spelling(struct gguf_str spelling)
{
    return spelling.n_bytes == 6 && gguf_str_starts(spelling, "<0x") &&
           isxdigit((uint8_t)spelling.bytes[3]) && isxdigit((uint8_t)spelling.bytes[4]) &&
           spelling.bytes[5] == '>';
}

void infer_vocab_put_text(const struct infer_vocab *vocab, int32_t id, struct gguf_buf *out)
{
    struct gguf_str spelling = infer_vocab_spelling(vocab, id);
    uint32_t flags = spelling.n_bytes ? vocab->tokens[id].flags : 0;
    if (flags & TOKEN_VERBATIM || (flags & TOKEN_ENCODED && vocab->pre_flags & PRE_PLAIN))
        gguf_buf_put(out, spelling);
    else if (flags & TOKEN_BYTE && is_byte_spelling(spelling))
        gguf_buf_putc(out, (char)strtol(spelling.bytes + 3, NULL, 16));
    else if (flags & (TOKEN_ENCODED | TOKEN_BYTE))
        put_decoded(vocab, spelling, out);
}
