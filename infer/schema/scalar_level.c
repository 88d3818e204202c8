/* Steps within a string, a number or a word: UTF-8, escapes, lengths, and texts that must differ.
 * Part of a character stands for a range of codes, and fits if one of them does. */
#include <ctype.h>

#include "infer/schema/level.h"

enum phase {
    BETWEEN_CHARACTERS,
    IN_UTF8,
    AFTER_BACKSLASH,
    IN_HEX,
    BEFORE_LOW_BACKSLASH, /* of a surrogate pair */
    BEFORE_LOW_U,
    IN_LOW_HEX,
};

struct range {
    int32_t first, last;
};

static struct range clip(struct range range, int32_t first, int32_t last)
{
    return (struct range){GGUF_MAX(range.first, first), GGUF_MIN(range.last, last)};
}

static bool take_hex(struct schema_partial *partial, uint8_t byte)
{
    partial->code =
        partial->code << 4 | (isdigit(byte) ? byte - '0' : (tolower(byte) - 'a' + 10) & 15);
    if (--partial->n_left > 0)
        return isxdigit(byte);
    bool is_sound = partial->code < ' ' || partial->code > '~';
    if (partial->phase == IN_LOW_HEX) {
        is_sound = partial->code >> 10 == 0xdc00 >> 10;
        partial->code = partial->high + (partial->code & 0x3ff);
    } else if (partial->code >> 10 == 0xd800 >> 10) {
        partial->high = 0x10000 + ((partial->code & 0x3ff) << 10);
        partial->phase = BEFORE_LOW_BACKSLASH;
        return isxdigit(byte);
    }
    partial->phase = BETWEEN_CHARACTERS;
    return is_sound && isxdigit(byte);
}

static bool take_escape(struct schema_partial *partial, uint8_t byte)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = byte ? strchr(letters, byte) : NULL;
    *partial = letter ? (struct schema_partial){.code = meanings[letter - letters]}
                      : (struct schema_partial){IN_HEX, .n_left = 4};
    return letter || byte == 'u';
}

/* Whether the byte is good syntax. Between characters, `code` is the one that just ended. */
static bool take_byte(struct schema_partial *partial, uint8_t byte, bool is_quoted)
{
    switch (partial->phase) {
    case BETWEEN_CHARACTERS:
        if (byte < 0x80) {
            partial->phase = is_quoted && byte == '\\' ? AFTER_BACKSLASH : BETWEEN_CHARACTERS;
            partial->code = byte;
            return byte >= ' ' || !is_quoted;
        }
        uint8_t n_bytes = byte >= 0xf0 ? 4 : byte >= 0xe0 ? 3 : 2;
        *partial =
            (struct schema_partial){IN_UTF8, n_bytes - 1, n_bytes, byte & 0x7f >> n_bytes, 0};
        return byte >= 0xc2 && byte <= 0xf4;
    case IN_UTF8:
        partial->code = partial->code << 6 | (byte & 0x3f);
        partial->phase = --partial->n_left ? IN_UTF8 : BETWEEN_CHARACTERS;
        return (byte & 0xc0) == 0x80;
    case AFTER_BACKSLASH:
        return take_escape(partial, byte);
    case BEFORE_LOW_BACKSLASH:
        partial->phase = BEFORE_LOW_U;
        return byte == '\\';
    case BEFORE_LOW_U:
        *partial = (struct schema_partial){IN_LOW_HEX, 4, .high = partial->high};
        return byte == 'u';
    default:
        return take_hex(partial, byte);
    }
}

/* The codes that the character may become. Printable ASCII is never written as \u00XX, which would
 * only let a model dodge the words that it is held to. */
static size_t find_ranges(const struct schema_partial *partial, struct range ranges[static 5])
{
    static const int32_t least_of_length[] = {[2] = 0x80, 0x800, 0x10000};
    int n_bits = partial->n_left * (partial->phase == IN_UTF8 ? 6 : 4);
    struct range open = {partial->code << n_bits, ((partial->code + 1) << n_bits) - 1};
    struct range half = clip(open, partial->phase == IN_HEX ? 0xd800 : 0xdc00,
                             partial->phase == IN_HEX ? 0xdbff : 0xdfff);
    switch (partial->phase) {
    case IN_UTF8:
        ranges[0] = clip(open, least_of_length[partial->n_bytes], SCHEMA_LAST_CODE);
        return 1;
    case AFTER_BACKSLASH:
        memcpy(ranges,
               (struct range[]){
                   {0, 0x1f}, {'"', '"'}, {'/', '/'}, {'\\', '\\'}, {0x7f, SCHEMA_LAST_CODE}},
               5 * sizeof *ranges);
        return 5;
    case IN_HEX:
        ranges[0] = clip(open, 0, 0x1f);
        ranges[1] = clip(open, 0x7f, 0xffff);
        ranges[2] = (struct range){0x10000 + (half.first - 0xd800) * 0x400,
                                   0xffff + (half.last + 1 - 0xd800) * 0x400};
        return 3;
    case IN_LOW_HEX:
        ranges[0] =
            (struct range){partial->high + half.first - 0xdc00, partial->high + half.last - 0xdc00};
        return 1;
    case BETWEEN_CHARACTERS:
        ranges[0] = open;
        return 1;
    default:
        ranges[0] = (struct range){partial->high, partial->high + 0x3ff};
        return 1;
    }
}

static bool starts_with(const struct schema_text *text, const struct schema_text *prefix)
{
    return text->kind == prefix->kind && text->n_codes >= prefix->n_codes &&
           memcmp(text->codes, prefix->codes, prefix->n_codes * sizeof *text->codes) == 0;
}

/* Whether the text leads to acceptance from `state`, once n_skipped codes are behind it. */
static bool is_accepted(struct schema_matcher *matcher, schema_texts texts, uint32_t state,
                        const struct schema_text *text, size_t n_skipped)
{
    matcher->n_steps += text->n_codes - n_skipped;
    for (size_t i = n_skipped; i < text->n_codes && state != SCHEMA_NO_STATE; i++)
        state = schema_follow(texts, state, text->codes[i]);
    return state != SCHEMA_NO_STATE && texts->states[state].n_needed == 0;
}

static uint32_t count_seen(const struct schema_text *seen)
{
    return seen ? seen->n_earlier + 1 : 0;
}

bool schema_has_fresh_text(struct schema_matcher *matcher, const struct schema_rule *rule,
                           const struct schema_text *seen)
{
    uint32_t n_ways = rule->texts->states[0].n_ways;
    if (!rule->is_distinct || n_ways > count_seen(seen))
        return true;
    for (; seen; seen = seen->previous)
        n_ways -= seen->kind == rule->kind && is_accepted(matcher, rule->texts, 0, seen, 0);
    return n_ways > 0;
}

/* Whether the track can go on with a code in the range, and then end in time and as a new text. */
static bool can_go_on(struct schema_matcher *matcher, const struct schema_level *level,
                      const struct schema_track *track, struct range range)
{
    const struct schema_rule *rule = track->rule;
    const struct schema_state *state = &rule->texts->states[track->at];
    const struct schema_text *seen = rule->is_distinct ? level->outer->text : NULL;
    uint64_t n_ways = 0;
    for (const struct schema_edge *edge = schema_edge_from(state, range.first);
         range.first <= range.last && edge < state->edges + state->n_edges &&
         edge->first <= range.last;
         edge++) {
        const struct schema_state *next = &rule->texts->states[edge->target];
        struct range taken = clip(range, edge->first, edge->last);
        if ((uint64_t)level->count + 1 + next->n_needed <= rule->max)
            n_ways += (uint64_t)(taken.last + 1 - taken.first) * next->n_ways;
        if (n_ways > count_seen(seen))
            return true;
    }
    for (; seen && n_ways > 0; seen = seen->previous, matcher->n_steps++)
        n_ways -= seen->n_codes > level->count && range.first <= seen->codes[level->count] &&
                  seen->codes[level->count] <= range.last && starts_with(seen, level->text) &&
                  is_accepted(matcher, rule->texts, track->at, seen, level->count);
    return n_ways > 0;
}

static const struct schema_text *lengthen(struct schema_matcher *matcher,
                                          const struct schema_text *text, int32_t code)
{
    size_t n_bytes = sizeof *text + text->n_codes * sizeof code;
    struct schema_text *longer = schema_take_memory(matcher, n_bytes + sizeof code);
    if (longer) {
        memcpy(longer, text, n_bytes);
        longer->codes[longer->n_codes++] = code;
    }
    return longer;
}

const struct schema_level *schema_scalar_step(struct schema_matcher *matcher,
                                              const struct schema_level *level, uint8_t byte)
{
    struct schema_partial partial = level->partial;
    if (!take_byte(&partial, byte, level->mode == SCHEMA_IN_QUOTES))
        return NULL;
    struct range ranges[5];
    size_t n_ranges = find_ranges(&partial, ranges);
    bool is_complete = partial.phase == BETWEEN_CHARACTERS;
    struct schema_level *next = schema_new_level(matcher, level);
    for (uint32_t i = 0; next && i < level->n_tracks; i++) {
        struct schema_track track = level->tracks[i];
        bool fits = false;
        for (size_t j = 0; j < n_ranges && !fits; j++)
            fits = can_go_on(matcher, level, &track, ranges[j]);
        if (fits && is_complete)
            track.at = schema_follow(track.rule->texts, track.at, partial.code);
        if (fits)
            schema_add_track(matcher, next, track);
    }
    if (!next || next->n_tracks == 0)
        return NULL;
    next->partial = partial;
    next->count += is_complete;
    if (is_complete && next->text && !(next->text = lengthen(matcher, next->text, partial.code)))
        return NULL;
    return next;
}

bool schema_scalar_may_end(struct schema_matcher *matcher, const struct schema_level *level,
                           const struct schema_track *track)
{
    if (level->partial.phase != BETWEEN_CHARACTERS ||
        track->rule->texts->states[track->at].n_needed > 0)
        return false;
    const struct schema_text *seen = track->rule->is_distinct ? level->outer->text : NULL;
    for (; seen; seen = seen->previous, matcher->n_steps++)
        if (seen->n_codes == level->count && starts_with(seen, level->text))
            return false;
    return true;
}

size_t schema_scalar_cursors(const struct schema_level *level, struct schema_cursor *cursors,
                             size_t max_cursors)
{
    bool is_quoted = level->mode == SCHEMA_IN_QUOTES;
    if ((!is_quoted && level->mode != SCHEMA_IN_BARE_TEXT) ||
        level->partial.phase != BETWEEN_CHARACTERS || level->n_tracks > max_cursors)
        return 0;
    for (uint32_t i = 0; i < level->n_tracks; i++) {
        const struct schema_track *track = &level->tracks[i];
        const struct schema_rule *rule = track->rule;
        /* Plain text can end bare text, but for a string of Gemma's that still lacks its ". */
        bool is_open =
            is_quoted || (rule->kind == SCHEMA_STRING && !schema_is_at_key(level->outer) &&
                          rule->texts->states[track->at].n_needed > strlen("|>"));
        if (!is_open ||
            (rule->is_distinct && rule->texts->fewest_ways <= count_seen(level->outer->text)))
            return 0;
        cursors[i] = (struct schema_cursor){rule->texts, track->at, rule->max - level->count};
    }
    return level->n_tracks;
}
