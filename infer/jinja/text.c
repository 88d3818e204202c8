/* Building, searching and classifying strings. */
#include "infer/jinja/text.h"

#include <utf8proc.h>

/* Looking at this many characters counts as one step. */
#define CHARS_PER_STEP 8

jinja_text jinja_decode(struct jinja_run *run, struct gguf_str utf8, uint32_t origin)
{
    uint32_t *chars = jinja_allocate(run, utf8.n_bytes, sizeof *chars);
    const uint8_t *bytes = (const uint8_t *)utf8.bytes;
    size_t length = 0;
    for (size_t at = 0; at < utf8.n_bytes;) {
        int32_t code;
        ssize_t n_bytes = utf8proc_iterate(bytes + at, (ssize_t)(utf8.n_bytes - at), &code);
        chars[length++] = (uint32_t)(n_bytes < 0 ? JINJA_RAW_BYTE + bytes[at] : code) | origin;
        at += n_bytes < 0 ? 1 : (size_t)n_bytes;
    }
    return (jinja_text){chars, length};
}

size_t jinja_encode_char(uint32_t character, char *bytes)
{
    int32_t code = (int32_t)(character & ~JINJA_QUOTED);
    if (code < JINJA_RAW_BYTE)
        return (size_t)utf8proc_encode_char(code, (uint8_t *)bytes);
    bytes[0] = (char)(code - JINJA_RAW_BYTE);
    return 1;
}

const char *jinja_encode(struct jinja_run *run, jinja_text text)
{
    char *bytes = jinja_allocate(run, text.length + 1, 4);
    for (size_t at = 0, n_bytes = 0; at < text.length; at++)
        n_bytes += jinja_encode_char(text.chars[at], bytes + n_bytes);
    return bytes;
}

const char *jinja_quote(struct jinja_run *run, jinja_text text)
{
    struct gguf_quoted *quoted = JINJA_NEW(run, struct gguf_quoted);
    text.length = GGUF_MIN(text.length, sizeof quoted->text);
    *quoted = gguf_quote(gguf_str_of(jinja_encode(run, text)));
    return quoted->text;
}

static uint32_t *extend(struct jinja_run *run, struct jinja_builder *out, size_t n_chars)
{
    out->chars = jinja_reserve(run, out->chars, out->length, &out->capacity, out->length + n_chars,
                               sizeof *out->chars);
    out->length += n_chars;
    return out->chars + out->length - n_chars;
}

void jinja_put(struct jinja_run *run, struct jinja_builder *out, jinja_text text)
{
    if (text.length)
        memcpy(extend(run, out, text.length), text.chars, text.length * sizeof *text.chars);
}

void jinja_put_char(struct jinja_run *run, struct jinja_builder *out, uint32_t character)
{
    *extend(run, out, 1) = character;
}

void jinja_put_repeated(struct jinja_run *run, struct jinja_builder *out, jinja_text text,
                        int64_t count)
{
    if (count <= 0 || text.length == 0)
        return;
    /* A count that is cut here is still refused. */
    size_t n_chars = text.length * GGUF_MIN((size_t)count, JINJA_MAX_MEMORY);
    uint32_t *chars = extend(run, out, n_chars);
    for (size_t at = 0; at < n_chars; at++)
        chars[at] = at < text.length ? text.chars[at] : chars[at - text.length];
}

void jinja_put_instead(struct jinja_run *run, struct jinja_builder *out, uint32_t original,
                       const char *ascii)
{
    for (; *ascii; ascii++)
        jinja_put_char(run, out, (uint8_t)*ascii | (original & JINJA_QUOTED));
}

void jinja_put_ascii(struct jinja_run *run, struct jinja_builder *out, const char *ascii)
{
    jinja_put_instead(run, out, 0, ascii);
}

void jinja_put_aligned(struct jinja_run *run, struct jinja_builder *out, jinja_text text,
                       int64_t width, uint32_t fill, int32_t alignment)
{
    int64_t n_missing = GGUF_MAX(width, (int64_t)text.length) - (int64_t)text.length;
    int64_t n_before = alignment == '<' ? 0 : alignment == '>' ? n_missing : n_missing / 2;
    jinja_put_repeated(run, out, (jinja_text){&fill, 1}, n_before);
    jinja_put(run, out, text);
    jinja_put_repeated(run, out, (jinja_text){&fill, 1}, n_missing - n_before);
}

bool jinja_has_at(jinja_text text, size_t at, const char *ascii)
{
    while (*ascii && jinja_at(text, at++) == *ascii)
        ascii++;
    return !*ascii;
}

bool jinja_text_is(jinja_text text, const char *ascii)
{
    return jinja_has_at(text, 0, ascii) && text.length == strlen(ascii);
}

int jinja_text_order(struct jinja_run *run, jinja_text a, jinja_text b)
{
    size_t at = 0;
    while (at < a.length && jinja_at(a, at) == jinja_at(b, at))
        at++;
    jinja_charge(run, at / CHARS_PER_STEP);
    return jinja_at(a, at) - jinja_at(b, at);
}

bool jinja_matches_at(struct jinja_run *run, jinja_text text, size_t at, jinja_text needle)
{
    return at + needle.length <= text.length &&
           jinja_text_order(run, needle, jinja_part(text, at, at + needle.length)) == 0;
}

int64_t jinja_find(struct jinja_run *run, jinja_text text, jinja_text needle, size_t start)
{
    for (size_t at = start; at + needle.length <= text.length; at++) {
        jinja_charge(run, (at - start) % CHARS_PER_STEP == 0);
        if (jinja_matches_at(run, text, at, needle))
            return (int64_t)at;
    }
    return -1;
}

int64_t jinja_find_last(struct jinja_run *run, jinja_text text, jinja_text needle)
{
    int64_t at = (int64_t)text.length;
    for (; at >= 0 && !jinja_matches_at(run, text, (size_t)at, needle); at--)
        jinja_charge(run, at % CHARS_PER_STEP == 0);
    return at;
}

bool jinja_is_among(int32_t code, const char *ascii)
{
    return code > 0 && code < 0x80 && strchr(ascii, code);
}

static bool is_in_categories(int32_t code, utf8proc_category_t first, utf8proc_category_t last)
{
    utf8proc_category_t category = utf8proc_category(code);
    return category >= first && category <= last;
}

bool jinja_is_space(int32_t code)
{
    return (code >= '\t' && code <= '\r') || (code >= 0x1c && code <= ' ') || code == 0x85 ||
           is_in_categories(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool jinja_is_letter(int32_t code)
{
    return is_in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}

bool jinja_is_digit(int32_t code)
{
    return utf8proc_category(code) == UTF8PROC_CATEGORY_ND;
}

bool jinja_is_numeric(int32_t code)
{
    return is_in_categories(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool jinja_is_alphanumeric(int32_t code)
{
    return jinja_is_letter(code) || jinja_is_numeric(code);
}

bool jinja_is_lower(int32_t code)
{
    return utf8proc_category(code) == UTF8PROC_CATEGORY_LL;
}

bool jinja_is_upper(int32_t code)
{
    return utf8proc_category(code) == UTF8PROC_CATEGORY_LU;
}

static bool is_stripped(struct jinja_run *run, jinja_text text, size_t at, const jinja_text *set)
{
    jinja_charge(run, 1);
    return set ? jinja_find(run, *set, jinja_part(text, at, at + 1), 0) >= 0
               : jinja_is_space(jinja_at(text, at));
}

jinja_text jinja_strip(struct jinja_run *run, jinja_text text, const jinja_text *set,
                       enum jinja_side sides)
{
    size_t start = 0, end = text.length;
    while (sides & JINJA_LEFT && start < end && is_stripped(run, text, start, set))
        start++;
    while (sides & JINJA_RIGHT && start < end && is_stripped(run, text, end - 1, set))
        end--;
    return jinja_part(text, start, end);
}

static bool has_case(int32_t code)
{
    return is_in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT);
}

static bool is_raised(jinja_text text, size_t at, enum jinja_case style)
{
    int32_t before = jinja_at(text, at - 1);
    if (style == JINJA_TITLE)
        return !has_case(before);
    if (style == JINJA_TITLE_WORDS)
        return at == 0 || jinja_is_space(before) || jinja_is_among(before, "-({[<");
    return style == JINJA_UPPER || (style == JINJA_CAPITALIZED && at == 0);
}

/* Fill `codes` and return their number: ß rises to SS, and İ keeps its dot. */
static ssize_t map_case(jinja_text text, size_t at, enum jinja_case style, int32_t codes[static 4])
{
    int32_t code = jinja_at(text, at);
    if (!is_raised(text, at, style)) {
        bool ends_word = has_case(jinja_at(text, at - 1)) && !has_case(jinja_at(text, at + 1));
        codes[0] = code == 0x3a3 && ends_word ? 0x3c2 : utf8proc_tolower(code);
        codes[1] = 0x307;
        return code == 0x130 ? 2 : 1;
    }
    ssize_t n_codes =
        jinja_is_lower(code) ? utf8proc_decompose_char(code, codes, 4, UTF8PROC_CASEFOLD, NULL) : 1;
    if (n_codes < 2 || n_codes > 4) {
        codes[0] = code;
        n_codes = 1;
    }
    if (style == JINJA_TITLE || style == JINJA_CAPITALIZED)
        codes[0] = utf8proc_totitle(codes[0]);
    else
        for (ssize_t i = 0; i < n_codes; i++)
            codes[i] = utf8proc_toupper(codes[i]);
    return n_codes;
}

jinja_text jinja_recase(struct jinja_run *run, jinja_text text, enum jinja_case style)
{
    struct jinja_builder out = {0};
    jinja_charge(run, text.length);
    for (size_t at = 0; at < text.length; at++) {
        int32_t codes[4];
        ssize_t n_codes = map_case(text, at, style, codes);
        for (ssize_t i = 0; i < n_codes; i++)
            jinja_put_char(run, &out, (uint32_t)codes[i] | (text.chars[at] & JINJA_QUOTED));
    }
    return jinja_built(&out);
}
