/* A message is a row of fields. Each has a tag, which is its number and its form, and then a number
 * or a run of bytes. The numbers here are those of SentencePiece's schema. */
#include "gguf/import/sentencepiece.h"

#include <math.h>

#include "gguf/base/half.h"

enum form {
    VARINT,
    FIXED64,
    BYTES,
    FIXED32 = 5,
};
#define TAG(number, form) ((number) << 3 | (form))

enum tag {
    MODEL_PIECE = TAG(1, BYTES),
    MODEL_TRAINER = TAG(2, BYTES),
    MODEL_NORMALIZER = TAG(3, BYTES),
    PIECE_TEXT = TAG(1, BYTES),
    PIECE_SCORE = TAG(2, FIXED32),
    PIECE_TYPE = TAG(3, VARINT),
    TRAINER_ALGORITHM = TAG(3, VARINT),
    TRAINER_SPACE_IS_SUFFIX = TAG(24, VARINT),
    NORMALIZER_CHARACTER_MAP = TAG(2, BYTES),
    NORMALIZER_ADDS_SPACE = TAG(3, VARINT),
    NORMALIZER_SQUEEZES_SPACES = TAG(4, VARINT),
    NORMALIZER_ESCAPES_SPACES = TAG(5, VARINT),
};
#define ALGORITHM_BPE 2

struct field {
    uint64_t tag;
    uint64_t number; /* or the length of the bytes */
    struct gguf_str bytes;
};

static bool take_varint(struct gguf_str *rest, uint64_t *out)
{
    *out = 0;
    for (unsigned shift = 0; shift < 64 && rest->n_bytes > 0; shift += 7) {
        unsigned char byte = *rest->bytes++;
        rest->n_bytes--;
        *out |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

/* A damaged field is not taken, so a message is whole if nothing is left after the last. */
static bool next_field(struct gguf_str *message, struct field *field)
{
    struct gguf_str rest = *message;
    *field = (struct field){0};
    if (!take_varint(&rest, &field->tag))
        return false;
    unsigned form = field->tag & 7;
    bool is_fixed = form == FIXED32 || form == FIXED64;
    if (!is_fixed && ((form != VARINT && form != BYTES) || !take_varint(&rest, &field->number)))
        return false;
    uint64_t n_bytes = form == BYTES ? field->number : form == FIXED32 ? 4 : is_fixed ? 8 : 0;
    if (n_bytes > rest.n_bytes)
        return false;
    field->bytes = (struct gguf_str){rest.bytes, n_bytes};
    if (is_fixed)
        field->number = gguf_load_uint(rest.bytes, n_bytes, GGUF_LITTLE);
    *message = (struct gguf_str){rest.bytes + n_bytes, rest.n_bytes - n_bytes};
    return true;
}

static bool parse_piece(struct gguf_str message, struct gguf_piece *piece)
{
    *piece = (struct gguf_piece){{"", 0}, 0, GGUF_TOKEN_NORMAL};
    for (struct field field; next_field(&message, &field);) {
        if (field.tag == PIECE_TEXT)
            piece->text = field.bytes;
        else if (field.tag == PIECE_SCORE)
            piece->score = gguf_float_of_bits(field.number);
        else if (field.tag == PIECE_TYPE && field.number - 1 < GGUF_TOKEN_BYTE)
            piece->type = field.number;
        else if (field.tag == PIECE_TYPE)
            return false;
    }
    return message.n_bytes == 0 && piece->text.n_bytes > 0 && !isnan(piece->score);
}

static uint64_t number_in(struct gguf_str message, uint64_t tag, uint64_t fallback)
{
    for (struct field field; next_field(&message, &field);)
        if (field.tag == tag)
            fallback = field.number;
    return fallback;
}

static bool is_whole(struct gguf_str message)
{
    for (struct field field; next_field(&message, &field);)
        continue;
    return message.n_bytes == 0;
}

static const char *find_oddity(struct gguf_str trainer, struct gguf_str normalizer)
{
    if (number_in(trainer, TRAINER_ALGORITHM, 1) != ALGORITHM_BPE)
        return "a model_type other than BPE";
    if (number_in(trainer, TRAINER_SPACE_IS_SUFFIX, false))
        return "treat_whitespace_as_suffix";
    if (number_in(normalizer, NORMALIZER_CHARACTER_MAP, 0) > 0)
        return "a precompiled_charsmap";
    if (number_in(normalizer, NORMALIZER_SQUEEZES_SPACES, true))
        return "remove_extra_whitespaces";
    return number_in(normalizer, NORMALIZER_ESCAPES_SPACES, true) ? NULL : "no escape_whitespaces";
}

int gguf_sentencepiece_parse(struct gguf_str bytes, struct gguf_sentencepiece *out,
                             struct gguf_error *err)
{
    *out = (struct gguf_sentencepiece){.rest = bytes};
    struct gguf_str trainer = {"", 0}, normalizer = {"", 0};
    struct gguf_piece piece;
    bool is_sound = true;
    for (struct field field; is_sound && next_field(&bytes, &field);) {
        if (field.tag == MODEL_PIECE) {
            is_sound = parse_piece(field.bytes, &piece);
            out->n_pieces++;
        } else if (field.tag == MODEL_TRAINER) {
            is_sound = is_whole(trainer = field.bytes);
        } else if (field.tag == MODEL_NORMALIZER) {
            is_sound = is_whole(normalizer = field.bytes);
        }
    }
    /* The settings come last, so a file that was cut between two pieces lacks them. */
    if (!is_sound || bytes.n_bytes > 0 || out->n_pieces == 0 || normalizer.n_bytes == 0)
        return gguf_fail(err, -EBADMSG,
                         "is damaged, or is not SentencePiece's; download it again, or replace it "
                         "with the model's tokenizer.json");
    const char *oddity = find_oddity(trainer, normalizer);
    if (oddity)
        return gguf_fail(err, -ENOTSUP,
                         "has %s, which GGUF cannot express; run the model with transformers",
                         oddity);
    out->adds_space = number_in(normalizer, NORMALIZER_ADDS_SPACE, true);
    return 0;
}

bool gguf_sentencepiece_next(struct gguf_sentencepiece *model, struct gguf_piece *piece)
{
    for (struct field field; next_field(&model->rest, &field);)
        if (field.tag == MODEL_PIECE)
            return parse_piece(field.bytes, piece);
    return false;
}
