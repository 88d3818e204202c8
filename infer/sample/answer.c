/* Stop strings across token boundaries, and output in whole characters. */
#include "infer/sample/answer.h"

#include <utf8proc.h>

#include "gguf/text/lines.h"

/* Whether these bytes, which are no character, are a lead byte with too few to follow it. */
static bool is_unfinished(struct gguf_str rest)
{
    size_t n_announced = (size_t)utf8proc_utf8class[(uint8_t)rest.bytes[0]];
    for (size_t i = 1; i < GGUF_MIN(rest.n_bytes, n_announced); i++)
        if ((rest.bytes[i] & 0xc0) != 0x80)
            return false;
    return rest.n_bytes < n_announced;
}

/* Append `bytes` as valid UTF-8 and return how many were used. */
static size_t put_characters(struct gguf_str bytes, bool is_last, struct gguf_buf *text)
{
    struct gguf_str rest = bytes;
    for (;;) {
        size_t n_valid = gguf_valid_utf8_bytes(rest);
        gguf_buf_append(text, rest.bytes, n_valid);
        rest = (struct gguf_str){rest.bytes + n_valid, rest.n_bytes - n_valid};
        if (rest.n_bytes == 0 || (!is_last && is_unfinished(rest)))
            return bytes.n_bytes - rest.n_bytes;
        gguf_buf_puts(text, "\xef\xbf\xbd");
        rest = (struct gguf_str){rest.bytes + 1, rest.n_bytes - 1};
    }
}

/* Where the longest tail of `held` starts that `stop` begins with. */
static size_t find_partial(struct gguf_str held, struct gguf_str stop)
{
    size_t at = held.n_bytes - GGUF_MIN(held.n_bytes, stop.n_bytes);
    while (at < held.n_bytes && memcmp(held.bytes + at, stop.bytes, held.n_bytes - at) != 0)
        at++;
    return at;
}

bool infer_answer_release(struct infer_answer *answer, bool is_last, struct gguf_buf *text)
{
    struct gguf_str held = gguf_buf_str(&answer->held);
    if (held.n_bytes == 0)
        return false;
    size_t first_stop = held.n_bytes;
    size_t first_partial = held.n_bytes;
    struct gguf_array stops = answer->stops;
    struct gguf_value element;
    struct gguf_str stop;
    while (gguf_array_next(&stops, &element) && gguf_value_string(&element, &stop)) {
        if (stop.n_bytes == 0)
            continue;
        const char *found = memmem(held.bytes, held.n_bytes, stop.bytes, stop.n_bytes);
        if (found)
            first_stop = GGUF_MIN(first_stop, (size_t)(found - held.bytes));
        size_t partial = find_partial(held, stop);
        first_partial = GGUF_MIN(first_partial, partial);
    }
    bool is_stopped = first_stop < held.n_bytes;
    is_last = is_last || is_stopped;
    struct gguf_str certain = {held.bytes, is_last ? first_stop : first_partial};
    size_t n_used = put_characters(certain, is_last, text);
    size_t n_left = is_last ? 0 : held.n_bytes - n_used;
    memmove(answer->held.bytes, held.bytes + n_used, n_left);
    gguf_buf_cut(&answer->held, n_left);
    return is_stopped;
}
