/* Python's strings: arrays of code points. The top bit of each says that it came from a quoted
 * variable, so whatever copies characters also carries their origin. Comparisons ignore it. */
#ifndef INFER_JINJA_TEXT_H
#define INFER_JINJA_TEXT_H

#include "infer/jinja/run.h"

#define JINJA_QUOTED 0x80000000U
/* Plus a byte that is not valid UTF-8, which is thus passed through. */
#define JINJA_RAW_BYTE 0x110000

/* Immutable; it lives as long as its run. */
typedef struct {
    const uint32_t *chars;
    size_t length;
} jinja_text;

struct jinja_builder {
    uint32_t *chars;
    size_t length, capacity;
};

/* The code point alone, or -1 past the end. */
static inline int32_t jinja_at(jinja_text text, size_t at)
{
    return at < text.length ? (int32_t)(text.chars[at] & ~JINJA_QUOTED) : -1;
}

static inline jinja_text jinja_part(jinja_text text, size_t start, size_t end)
{
    return start < end ? (jinja_text){text.chars + start, end - start} : (jinja_text){0};
}

static inline jinja_text jinja_built(const struct jinja_builder *builder)
{
    return (jinja_text){builder->chars, builder->length};
}

/* `origin` is JINJA_QUOTED or 0. */
jinja_text jinja_decode(struct jinja_run *run, struct gguf_str utf8, uint32_t origin);
/* Write one character's UTF-8, at most four bytes, and return their number. */
size_t jinja_encode_char(uint32_t character, char *bytes);
/* UTF-8 with a terminator. */
const char *jinja_encode(struct jinja_run *run, jinja_text text);
/* For messages. */
const char *jinja_quote(struct jinja_run *run, jinja_text text);

void jinja_put(struct jinja_run *run, struct jinja_builder *out, jinja_text text);
void jinja_put_char(struct jinja_run *run, struct jinja_builder *out, uint32_t character);
void jinja_put_repeated(struct jinja_run *run, struct jinja_builder *out, jinja_text text,
                        int64_t count);
void jinja_put_ascii(struct jinja_run *run, struct jinja_builder *out, const char *ascii);
/* An escape for `original`, with its origin. */
void jinja_put_instead(struct jinja_run *run, struct jinja_builder *out, uint32_t original,
                       const char *ascii);
/* Fill up to `width`; `alignment` is '<', '>' or '^'. */
void jinja_put_aligned(struct jinja_run *run, struct jinja_builder *out, jinja_text text,
                       int64_t width, uint32_t fill, int32_t alignment);

bool jinja_has_at(jinja_text text, size_t at, const char *ascii);
bool jinja_text_is(jinja_text text, const char *ascii);
int jinja_text_order(struct jinja_run *run, jinja_text a, jinja_text b);
bool jinja_matches_at(struct jinja_run *run, jinja_text text, size_t at, jinja_text needle);
/* The first position from `start` on, or the last of all; -1 if there is none. */
int64_t jinja_find(struct jinja_run *run, jinja_text text, jinja_text needle, size_t start);
int64_t jinja_find_last(struct jinja_run *run, jinja_text text, jinja_text needle);

/* Classes of code points, as Python has them. All are false for -1. */
bool jinja_is_among(int32_t code, const char *ascii);
bool jinja_is_space(int32_t code);
bool jinja_is_letter(int32_t code);
bool jinja_is_digit(int32_t code);
bool jinja_is_numeric(int32_t code);
bool jinja_is_alphanumeric(int32_t code);
bool jinja_is_lower(int32_t code);
bool jinja_is_upper(int32_t code);

enum jinja_side {
    JINJA_LEFT = 1,
    JINJA_RIGHT = 2,
    JINJA_BOTH = 3,
};
/* Without `set`, white space. */
jinja_text jinja_strip(struct jinja_run *run, jinja_text text, const jinja_text *set,
                       enum jinja_side sides);

enum jinja_case {
    JINJA_LOWER,
    JINJA_UPPER,
    JINJA_CAPITALIZED,
    JINJA_TITLE,       /* str.title: a word starts after anything without case */
    JINJA_TITLE_WORDS, /* the filter: after white space, a hyphen or a bracket */
};
jinja_text jinja_recase(struct jinja_run *run, jinja_text text, enum jinja_case style);

#endif
