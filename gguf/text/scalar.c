/* Prints and reads numbers and booleans.
 *
 * Two rare kinds of value get a form of their own so that nothing is lost: a NaN with a payload is
 * nan(0x1234), and a boolean that is stored as neither 0 nor 1 is true(0x2). */
#include "gguf/text/scalar.h"

#include <ctype.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define MINUS_SIGN "\xe2\x88\x92" /* U+2212, as pasted from papers and web pages */

/* Text in lower case, without outer blanks or the underscores of 1_000. */
struct word {
    char text[GGUF_MAX_SCALAR_BYTES + 1];
};

static const struct {
    const char *text;
    bool value;
} bool_words[] = {{"true", true}, {"false", false}, {"1", true},  {"0", false},
                  {"yes", true},  {"no", false},    {"on", true}, {"off", false}};

static const char *const float_words[] = {"nan", "inf", "infinity"};

static uint64_t all_bits(enum gguf_value_type type)
{
    return UINT64_MAX >> (64 - 8 * gguf_value_traits[type].width);
}

static uint64_t sign_bit(enum gguf_value_type type)
{
    return all_bits(type) / 2 + 1;
}

static uint64_t fraction_bits(enum gguf_value_type type)
{
    return ((uint64_t)1 << (type == GGUF_VALUE_F32 ? FLT_MANT_DIG - 1 : DBL_MANT_DIG - 1)) - 1;
}

static uint64_t infinity_bits(enum gguf_value_type type)
{
    return (sign_bit(type) - 1) & ~fraction_bits(type);
}

static uint64_t quiet_bit(enum gguf_value_type type)
{
    return fraction_bits(type) / 2 + 1;
}

union single {
    float value;
    uint32_t bits;
};

union wide {
    double value;
    uint64_t bits;
};

static uint64_t read_float(enum gguf_value_type type, const char *text, char **end)
{
    return type == GGUF_VALUE_F32 ? (union single){strtof(text, end)}.bits
                                  : (union wide){strtod(text, end)}.bits;
}

/* digits * 10^exponent */
struct decimal {
    uint64_t digits;
    int exponent;
};

static struct decimal round_to_digits(double value, int n_digits)
{
    char text[40];
    snprintf(text, sizeof text, "%.*e", n_digits - 1, value);
    struct decimal decimal = {0};
    const char *at = text;
    for (; *at != 'e'; at++)
        if (*at != '.')
            decimal.digits = decimal.digits * 10 + (*at - '0');
    decimal.exponent = (int)strtol(at + 1, NULL, 10) - (n_digits - 1);
    return decimal;
}

static bool reads_back(enum gguf_value_type type, struct decimal decimal, uint64_t bits)
{
    char text[40];
    snprintf(text, sizeof text, "%" PRIu64 "e%d", decimal.digits, decimal.exponent);
    return read_float(type, text, NULL) == bits;
}

/* Whether the error of a product of doubles, below 1e10, could have taken it across an integer. */
static bool is_doubtful(double product)
{
    return !(fabs(product - rint(product)) > 1e-4);
}

/* What the search below finds, many times faster, since a vocabulary may have a million scores. It
 * works on the range of numbers that read back, scaled to nine digits. Returns false if in doubt.
 */
static bool estimate_single(uint32_t bits, struct decimal *out)
{
    double value = (union single){.bits = bits}.value;
    int exponent = (int)floor(log10(value)) - (FLT_DECIMAL_DIG - 1);
    double scale = pow(10, -exponent), unit = 1;
    double low = (value + (union single){.bits = bits - 1}.value) / 2 * scale;
    double high = (value + (union single){.bits = bits + 1}.value) / 2 * scale;
    if (is_doubtful(low) || is_doubtful(high))
        return false;
    uint64_t below = (uint64_t)low, last = (uint64_t)high;
    for (; below / 10 < last / 10; below /= 10, last /= 10, unit *= 10)
        exponent++;
    double rounded = value * scale / unit + 0.5;
    *out = (struct decimal){GGUF_MAX((uint64_t)rounded, below + 1), exponent};
    return !is_doubtful(rounded);
}

/* `bits` are those of a finite number with no sign. */
static struct decimal shortest_decimal(enum gguf_value_type type, uint64_t bits)
{
    bool is_single = type == GGUF_VALUE_F32;
    double value =
        is_single ? (union single){.bits = bits}.value : (union wide){.bits = bits}.value;
    if (value <= 1 << FLT_MANT_DIG && value == floor(value)) /* most token scores */
        return (struct decimal){(uint64_t)value, 0};
    struct decimal estimate;
    if (is_single && estimate_single(bits, &estimate))
        return estimate;
    /* So many digits of a normal number are exact, and so end in zeros if fewer would do. */
    int n_digits = bits <= fraction_bits(type) ? 1 : is_single ? FLT_DIG : DBL_DIG;
    for (;; n_digits++) {
        struct decimal nearest = round_to_digits(value, n_digits);
        if (n_digits == DBL_DECIMAL_DIG || reads_back(type, nearest, bits))
            return nearest;
        /* Floats lie twice as far apart above a power of two as below it. */
        struct decimal above = {nearest.digits + 1, nearest.exponent};
        if ((bits & fraction_bits(type)) == 0 && reads_back(type, above, bits))
            return above;
    }
}

/* As "%" PRIu64, in a fraction of the time. Returns the length. */
static int print_digits(char *text, uint64_t number)
{
    int n_digits = 1;
    for (uint64_t rest = number; rest >= 10; rest /= 10)
        n_digits++;
    text[n_digits] = '\0';
    for (int i = n_digits; i-- > 0; number /= 10)
        text[i] = (char)('0' + number % 10);
    return n_digits;
}

/* As Python lays a float out, so that it never looks like an integer. */
static void print_decimal(char *text, size_t size, struct decimal decimal)
{
    for (; decimal.digits != 0 && decimal.digits % 10 == 0; decimal.digits /= 10)
        decimal.exponent++;
    char digits[21];
    int n_digits = print_digits(digits, decimal.digits);
    int n_whole = n_digits + decimal.exponent;
    if (n_whole < -3 || n_whole > 16) {
        snprintf(text, size, "%c%s%se%+03d", digits[0], n_digits > 1 ? "." : "", digits + 1,
                 n_whole - 1);
        return;
    }
    /* Zeros fill the places from the digits to the point, and one on either side of it. */
    for (int i = GGUF_MIN(n_whole - 1, 0); i < GGUF_MAX(n_digits, n_whole + 1); i++) {
        if (i == n_whole)
            *text++ = '.';
        *text++ = (char)(i >= 0 && i < n_digits ? digits[i] : '0');
    }
    *text = '\0';
}

static void print_float(char *text, size_t size, enum gguf_value_type type, uint64_t bits)
{
    if (bits & sign_bit(type)) {
        *text++ = '-';
        size--;
        bits ^= sign_bit(type);
    }
    uint64_t payload = bits & fraction_bits(type);
    if (bits < infinity_bits(type))
        print_decimal(text, size, shortest_decimal(type, bits));
    else if (payload == 0 || payload == quiet_bit(type))
        snprintf(text, size, "%s", payload ? "nan" : "inf");
    else
        snprintf(text, size, "nan(0x%" PRIx64 ")", payload);
}

struct gguf_scalar_text gguf_scalar_render(enum gguf_value_type type, uint64_t bits)
{
    struct gguf_scalar_text out = {"-"};
    enum gguf_value_kind kind = gguf_value_traits[type].kind;
    if (kind == GGUF_KIND_FLOAT)
        print_float(out.text, sizeof out.text, type, bits);
    else if (kind == GGUF_KIND_BOOL && bits > 1)
        snprintf(out.text, sizeof out.text, "true(0x%" PRIx64 ")", bits);
    else if (kind == GGUF_KIND_BOOL)
        snprintf(out.text, sizeof out.text, "%s", bits ? "true" : "false");
    else if (kind == GGUF_KIND_SIGNED && (bits & sign_bit(type)))
        print_digits(out.text + 1, -bits & all_bits(type));
    else
        print_digits(out.text, bits);
    return out;
}

struct gguf_str gguf_scalar_trim(struct gguf_str text)
{
    static const char *const wide_blanks[] = {"\xc2\xa0", "\xe2\x80\xaf", "\xe2\x80\x8b",
                                              "\xe3\x80\x80"};
    for (size_t n_before = SIZE_MAX; text.n_bytes < n_before;) {
        text = gguf_str_trim(text);
        n_before = text.n_bytes;
        for (size_t i = 0; i < GGUF_COUNT(wide_blanks); i++) {
            size_t width = strlen(wide_blanks[i]);
            if (gguf_str_starts(text, wide_blanks[i]))
                text = (struct gguf_str){text.bytes + width, text.n_bytes - width};
            if (gguf_str_ends(text, wide_blanks[i]))
                text.n_bytes -= width;
        }
    }
    return text;
}

/* Fails if the text is too long or holds a NUL. */
static bool make_word(struct gguf_str text, struct word *word)
{
    text = gguf_scalar_trim(text);
    if (text.n_bytes > GGUF_MAX_SCALAR_BYTES || memchr(text.bytes, 0, text.n_bytes))
        return false;
    const unsigned char *bytes = (const unsigned char *)text.bytes;
    char *at = word->text;
    size_t i = 0;
    if (gguf_str_starts(text, MINUS_SIGN)) {
        *at++ = '-';
        i = strlen(MINUS_SIGN);
    }
    for (; i < text.n_bytes; i++) {
        bool groups_digits = bytes[i] == '_' && i > 0 && i + 1 < text.n_bytes &&
                             isdigit(bytes[i - 1]) && isdigit(bytes[i + 1]);
        if (!groups_digits)
            *at++ = (char)tolower(bytes[i]);
    }
    *at = 0;
    return true;
}

static const char *skip_sign(const char *text)
{
    return text + (*text == '-' || *text == '+');
}

/* `prefix`, hexadecimal digits, `suffix` and nothing else. */
static int parse_hex(const char *text, const char *prefix, const char *suffix, uint64_t *out)
{
    if (strncmp(text, prefix, strlen(prefix)) != 0)
        return -EBADMSG;
    text += strlen(prefix);
    size_t n_digits = strspn(text, "0123456789abcdef");
    if (n_digits == 0 || strcmp(text + n_digits, suffix) != 0)
        return -EBADMSG;
    errno = 0;
    *out = strtoull(text, NULL, 16);
    return errno ? -ERANGE : 0;
}

/* Exact, where a double would round 1.8446744073709551615e19. -EDOM if it has a fraction. */
static int parse_whole_decimal(const char *text, uint64_t *out)
{
    size_t n_whole = strspn(text, "0123456789");
    const char *fraction = text + n_whole + (text[n_whole] == '.');
    size_t n_fraction = strspn(fraction, "0123456789");
    char *end = (char *)fraction + n_fraction;
    long exponent = 0;
    if (*end == 'e' && isdigit((unsigned char)*skip_sign(end + 1)))
        exponent = strtol(end + 1, &end, 10);
    if (*end || n_whole + n_fraction == 0)
        return -EBADMSG;
    /* Beyond this only zero is in range, so the loop need not run longer. */
    const long max_exponent = GGUF_MAX_SCALAR_BYTES + 32;
    long point = (long)n_whole + GGUF_MAX(-max_exponent, GGUF_MIN(exponent, max_exponent));
    long n_digits = (long)(n_whole + n_fraction);
    *out = 0;
    for (long i = 0; i < GGUF_MAX(point, n_digits); i++) {
        int digit = i < n_digits ? text[i + (i >= (long)n_whole)] - '0' : 0; /* past the point */
        if (i >= point && digit != 0)
            return -EDOM;
        if (i < point &&
            (__builtin_mul_overflow(*out, 10, out) || __builtin_add_overflow(*out, digit, out)))
            return -ERANGE;
    }
    return 0;
}

/* In much of the world 32.000 is thirty-two thousand. */
static bool may_group_thousands(const char *digits)
{
    size_t n_whole = strspn(digits, "0123456789");
    return *digits != '0' && n_whole >= 1 && n_whole <= 3 && strcmp(digits + n_whole, ".000") == 0;
}

static int parse_integer(enum gguf_value_type type, const char *text, uint64_t *bits)
{
    const char *digits = skip_sign(text);
    uint64_t magnitude;
    int rc = parse_hex(digits, "0x", "", &magnitude);
    if (rc == -EBADMSG)
        rc = parse_whole_decimal(digits, &magnitude);
    if (rc < 0)
        return rc;
    if (may_group_thousands(digits))
        return -EILSEQ;
    bool is_negative = *text == '-';
    uint64_t most = is_negative ? 0 : all_bits(type);
    if (gguf_value_traits[type].kind == GGUF_KIND_SIGNED)
        most = sign_bit(type) - !is_negative;
    *bits = (is_negative ? -magnitude : magnitude) & all_bits(type);
    return magnitude > most ? -ERANGE : 0;
}

static int parse_float(enum gguf_value_type type, const char *text, uint64_t *bits)
{
    const char *digits = skip_sign(text);
    uint64_t sign = *text == '-' ? sign_bit(type) : 0;
    if (strncmp(digits, "nan", 3) == 0) {
        uint64_t payload = quiet_bit(type);
        int rc = digits[3] ? parse_hex(digits, "nan(0x", ")", &payload) : 0;
        *bits = sign | infinity_bits(type) | payload;
        return rc == 0 && (payload == 0 || payload > fraction_bits(type)) ? -ERANGE : rc;
    }
    char *end;
    errno = 0;
    *bits = read_float(type, text, &end);
    if (end == text || *end)
        return -EBADMSG;
    uint64_t magnitude = *bits & ~sign_bit(type);
    return errno == ERANGE && (magnitude == 0 || magnitude == infinity_bits(type)) ? -ERANGE : 0;
}

static int parse_bool(const char *text, uint64_t *bits)
{
    for (size_t i = 0; i < GGUF_COUNT(bool_words); i++) {
        if (strcmp(text, bool_words[i].text) == 0) {
            *bits = bool_words[i].value;
            return 0;
        }
    }
    bool is_odd = parse_hex(text, "true(0x", ")", bits) == 0 && *bits >= 1 && *bits <= UINT8_MAX;
    return is_odd ? 0 : -EBADMSG;
}

/* Fails with -EBADMSG, -ERANGE, -EDOM (not whole) or -EILSEQ (ambiguous). */
static int parse_word(enum gguf_value_type type, const char *text, uint64_t *bits)
{
    switch (gguf_value_traits[type].kind) {
    case GGUF_KIND_BOOL:
        return parse_bool(text, bits);
    case GGUF_KIND_FLOAT:
        return parse_float(type, text, bits);
    default:
        return parse_integer(type, text, bits);
    }
}

static int explain_range(enum gguf_value_type type, const char *quoted, struct gguf_error *err)
{
    const struct gguf_value_traits *traits = &gguf_value_traits[type];
    uint64_t least = 0, most = all_bits(type);
    if (traits->kind == GGUF_KIND_SIGNED) {
        least = sign_bit(type);
        most = least - 1;
    } else if (traits->kind == GGUF_KIND_FLOAT) {
        least = 1;
        most = infinity_bits(type) - 1;
    }
    return gguf_fail(err, -ERANGE,
                     "%s is out of range: %s holds %s%s to %s; write a number in that range or "
                     "change the key's type",
                     quoted, traits->name, traits->kind == GGUF_KIND_FLOAT ? "sizes from " : "",
                     gguf_scalar_render(type, least).text, gguf_scalar_render(type, most).text);
}

static int explain(enum gguf_value_type type, struct gguf_str text, int code,
                   struct gguf_error *err)
{
    const struct gguf_value_traits *traits = &gguf_value_traits[type];
    struct gguf_quoted quoted = gguf_quote(text);
    bool has_comma = memchr(text.bytes, ',', text.n_bytes);
    if (code == -ERANGE)
        return explain_range(type, quoted.text, err);
    if (code == -EDOM)
        return gguf_fail(err, -ERANGE,
                         "%s is not a whole number, which %s needs; round it or change the key's "
                         "type",
                         quoted.text, traits->name);
    if (traits->kind == GGUF_KIND_BOOL)
        return gguf_fail(err, -EBADMSG, "%s is not a boolean; write true or false", quoted.text);
    if (code == -EILSEQ ||
        (has_comma && strspn(quoted.text, "'+-0123456789., ") == strlen(quoted.text)))
        return gguf_fail(err, -EBADMSG,
                         "%s is ambiguous; write one number to a line, with no thousands "
                         "separator and with a point before any fraction",
                         quoted.text);
    return gguf_fail(err, -EBADMSG, "%s is not a number, which %s needs; write one such as %s",
                     quoted.text, traits->name,
                     traits->kind == GGUF_KIND_FLOAT ? "0.5 or 1e-5" : "4096");
}

int gguf_scalar_parse(enum gguf_value_type type, struct gguf_str text, uint64_t *bits,
                      struct gguf_error *err)
{
    struct word word = {""};
    int rc = make_word(text, &word) ? parse_word(type, word.text, bits) : -EBADMSG;
    return rc < 0 ? explain(type, gguf_scalar_trim(text), rc, err) : 0;
}

static bool starts_word(const char *text, const char *word)
{
    return strncmp(text, word, strlen(text)) == 0;
}

/* Whether the text stops within a UTF-8 character, which may be a blank or a minus sign. */
static bool ends_mid_character(struct gguf_str text)
{
    const unsigned char *end = (const unsigned char *)text.bytes + text.n_bytes;
    return (text.n_bytes >= 1 && end[-1] >= 0xc2) || (text.n_bytes >= 2 && end[-2] >= 0xe0);
}

bool gguf_scalar_is_unfinished(enum gguf_value_type type, struct gguf_str text)
{
    static const char *const endings[] = {"0", ")", "1)", "x1)", "0x1)"};
    struct word word = {""};
    if (!make_word(text, &word))
        return false;
    if (ends_mid_character(text))
        return true;
    enum gguf_value_kind kind = gguf_value_traits[type].kind;
    for (size_t i = 0; kind == GGUF_KIND_BOOL && i < GGUF_COUNT(bool_words); i++)
        if (starts_word(word.text, bool_words[i].text))
            return true;
    for (size_t i = 0; kind == GGUF_KIND_FLOAT && i < GGUF_COUNT(float_words); i++)
        if (starts_word(skip_sign(word.text), float_words[i]))
            return true;
    uint64_t bits;
    if (parse_word(type, word.text, &bits) != -EBADMSG)
        return false;
    for (size_t i = 0; i < GGUF_COUNT(endings); i++) {
        char longer[sizeof word.text + 8];
        snprintf(longer, sizeof longer, "%s%s", word.text, endings[i]);
        struct word finished = {""};
        if (make_word(gguf_str_of(longer), &finished) &&
            parse_word(type, finished.text, &bits) != -EBADMSG)
            return true;
    }
    return false;
}

enum gguf_value_type gguf_scalar_guess(struct gguf_str text)
{
    static const enum gguf_value_type integers[] = {GGUF_VALUE_U32, GGUF_VALUE_I32, GGUF_VALUE_U64,
                                                    GGUF_VALUE_I64};
    struct word word = {""};
    if (!make_word(text, &word))
        return GGUF_VALUE_STRING;
    if (strcmp(word.text, "true") == 0 || strcmp(word.text, "false") == 0)
        return GGUF_VALUE_BOOL;
    uint64_t bits;
    /* A point marks a float, so that `cp` keeps 10000.0 one. */
    bool has_point = strchr(word.text, '.');
    for (size_t i = 0; !has_point && i < GGUF_COUNT(integers); i++)
        if (parse_integer(integers[i], word.text, &bits) == 0)
            return integers[i];
    /* Digits that overflow 64 bits are an identifier, which f32 would garble. */
    const char *digits = skip_sign(word.text);
    bool is_identifier = digits[strspn(digits, "0123456789")] == 0 || strncmp(digits, "0x", 2) == 0;
    bool is_float = !is_identifier && parse_float(GGUF_VALUE_F32, word.text, &bits) == 0;
    return is_float ? GGUF_VALUE_F32 : GGUF_VALUE_STRING;
}
