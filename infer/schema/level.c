/* Steps between the scalars of a JSON value: brackets, commas, keys and white space. */
#include "infer/schema/level.h"

/* A run of white space is one space, or one or two line breaks and then spaces or tabs. */
enum {
    MAX_BREAKS = 2,
    MAX_INDENT = 40,
    FULL = MAX_BREAKS + MAX_INDENT,
    OF_TABS = 0x80
};

bool schema_take_blank(uint8_t *blanks, uint8_t byte)
{
    int count = *blanks & ~OF_TABS;
    int kind = byte == '\t' ? OF_TABS : 0;
    bool is_indent = (byte == ' ' || byte == '\t') && count > 0 && count < FULL &&
                     (count <= MAX_BREAKS || (*blanks & OF_TABS) == kind);
    if (is_indent)
        *blanks = (GGUF_MAX(count, MAX_BREAKS) + 1) | kind;
    else if (byte == '\n' && count < MAX_BREAKS)
        ++*blanks;
    else if (byte == ' ' && count == 0)
        *blanks = FULL;
    else
        return false;
    return true;
}

void *schema_take_memory(struct schema_matcher *matcher, size_t n_bytes)
{
    n_bytes = gguf_round_up(n_bytes, sizeof(uint64_t));
    matcher->n_steps += 1 + n_bytes / 64;
    if (n_bytes > SCHEMA_MAX_MATCH_BYTES - matcher->n_used ||
        matcher->n_steps > SCHEMA_MAX_MATCH_STEPS)
        matcher->is_overrun = true;
    if (matcher->is_overrun)
        return NULL;
    matcher->n_used += n_bytes;
    return matcher->half + matcher->n_used - n_bytes;
}

struct schema_level *schema_new_level(struct schema_matcher *matcher,
                                      const struct schema_level *from)
{
    matcher->n_steps += from->n_tracks;
    struct schema_level *level = schema_take_memory(matcher, sizeof *level);
    if (level) {
        *level = *from;
        level->n_tracks = level->blanks = 0;
    }
    return level;
}

void schema_add_track(struct schema_matcher *matcher, struct schema_level *level,
                      struct schema_track track)
{
    if (schema_take_memory(matcher, sizeof track))
        level->tracks[level->n_tracks++] = track;
}

static struct schema_level *if_alive(struct schema_level *level)
{
    return level && level->n_tracks > 0 ? level : NULL;
}

static struct schema_level *duplicate(struct schema_matcher *matcher,
                                      const struct schema_level *from)
{
    size_t n_bytes = sizeof *from + from->n_tracks * sizeof *from->tracks;
    struct schema_level *level = schema_take_memory(matcher, n_bytes);
    return level ? memcpy(level, from, n_bytes) : NULL;
}

const struct schema_level *schema_level_root(struct schema_matcher *matcher,
                                             const struct schema_branch *branch)
{
    struct schema_level *level =
        schema_new_level(matcher, &(struct schema_level){.is_gemma = branch->is_gemma});
    if (level)
        schema_add_track(matcher, level, (struct schema_track){.wanted = branch->value});
    return if_alive(level);
}

static uint32_t count_required_left(const struct schema_track *track)
{
    return track->at ? track->rule->members[track->at - 1].n_required_after
                     : track->rule->n_required;
}

/* Add a track for each member that may come next: a listed one up to the first that is required,
 * and any other once none is. Whichever is chosen, the counts can still be met. */
static void add_members(struct schema_matcher *matcher, struct schema_level *next,
                        struct schema_track track)
{
    const struct schema_rule *rule = track.rule;
    uint32_t count = next->count + 1;
    for (uint32_t i = track.at; i < rule->n_members; i++, matcher->n_steps++) {
        const struct schema_member *member = &rule->members[i];
        struct schema_track chosen = track;
        chosen.member = i;
        chosen.wanted = member->key;
        if (i < rule->n_named)
            chosen.at = i + 1;
        else
            chosen.n_others++;
        int64_t n_possible =
            (int64_t)rule->n_named - chosen.at + rule->n_other_names - chosen.n_others;
        if (count + member->n_required_after <= rule->max && count + n_possible >= rule->min &&
            schema_has_fresh_text(matcher, member->key->rules[0], next->text))
            schema_add_track(matcher, next, chosen);
        if (member->is_required)
            break;
    }
}

/* The level that waits for another item or key. */
static struct schema_level *expect_entry(struct schema_matcher *matcher,
                                         const struct schema_level *level)
{
    struct schema_level *next = schema_new_level(matcher, level);
    for (uint32_t i = 0; next && i < level->n_tracks; i++) {
        struct schema_track track = level->tracks[i];
        const struct schema_rule *rule = track.rule;
        next->mode = SCHEMA_AFTER_COMMA;
        if (rule->kind == SCHEMA_OBJECT) {
            add_members(matcher, next, track);
        } else if (level->count < rule->max) {
            track.wanted = rule->items[GGUF_MIN(level->count, rule->n_items - 1)];
            schema_add_track(matcher, next, track);
        }
    }
    return if_alive(next);
}

static bool may_end(struct schema_matcher *matcher, const struct schema_level *level,
                    const struct schema_track *track)
{
    if (track->rule->kind < SCHEMA_ARRAY)
        return schema_scalar_may_end(matcher, level, track);
    return level->count >= track->rule->min && count_required_left(track) == 0;
}

/* End the value of `inner`, and keep the tracks around it that wanted such a value. */
static struct schema_level *leave(struct schema_matcher *matcher, const struct schema_level *inner)
{
    struct schema_level *ended = schema_new_level(matcher, inner);
    for (uint32_t i = 0; ended && i < inner->n_tracks; i++)
        if (may_end(matcher, inner, &inner->tracks[i]))
            schema_add_track(matcher, ended, inner->tracks[i]);
    const struct schema_level *outer = inner->outer;
    struct schema_level *next = if_alive(ended) ? schema_new_level(matcher, outer) : NULL;
    if (!next)
        return NULL;
    bool was_key = schema_is_at_key(outer);
    for (uint32_t i = 0; i < outer->n_tracks; i++) {
        struct schema_track track = outer->tracks[i];
        uint32_t j = 0;
        while (j < ended->n_tracks && ended->tracks[j].owner != track.wanted)
            j++;
        matcher->n_steps += j;
        if (was_key)
            track.wanted = track.rule->members[track.member].value;
        if (j < ended->n_tracks)
            schema_add_track(matcher, next, track);
    }
    next->mode = was_key        ? SCHEMA_BEFORE_COLON
                 : outer->outer ? SCHEMA_AFTER_ENTRY
                                : SCHEMA_AFTER_ROOT;
    next->count += !was_key;
    if (inner->text && inner->tracks[0].rule->kind < SCHEMA_ARRAY)
        next->text = inner->text;
    return if_alive(next);
}

/* The kind of value that starts with this byte, or SCHEMA_N_KINDS. */
static enum schema_kind kind_of(const struct schema_level *outer, uint8_t byte)
{
    if (schema_is_at_key(outer))
        return outer->is_gemma || byte == '"' ? SCHEMA_STRING : SCHEMA_N_KINDS;
    if (byte == (outer->is_gemma ? SCHEMA_GEMMA_QUOTE[0] : '"'))
        return SCHEMA_STRING;
    if (byte == '-' || (byte >= '0' && byte <= '9'))
        return SCHEMA_NUMBER;
    if (byte == 'n' || byte == 't' || byte == 'f')
        return SCHEMA_WORD;
    return byte == '[' ? SCHEMA_ARRAY : byte == '{' ? SCHEMA_OBJECT : SCHEMA_N_KINDS;
}

static bool is_wanted_earlier(struct schema_matcher *matcher, const struct schema_level *level,
                              uint32_t index)
{
    matcher->n_steps += index;
    for (uint32_t i = 0; i < index; i++)
        if (level->tracks[i].wanted == level->tracks[index].wanted)
            return true;
    return false;
}

/* Start the key, item or value that `outer` waits for. */
static const struct schema_level *enter(struct schema_matcher *matcher,
                                        const struct schema_level *outer, uint8_t byte)
{
    enum schema_kind kind = kind_of(outer, byte);
    if (kind == SCHEMA_N_KINDS)
        return NULL;
    struct schema_level start = {outer, .is_gemma = outer->is_gemma};
    start.mode = kind >= SCHEMA_ARRAY                        ? SCHEMA_AFTER_BRACKET
                 : kind == SCHEMA_STRING && !outer->is_gemma ? SCHEMA_IN_QUOTES
                                                             : SCHEMA_IN_BARE_TEXT;
    struct schema_level *level = schema_new_level(matcher, &start);
    bool is_key = schema_is_at_key(outer);
    bool is_remembered = false;
    for (uint32_t i = 0; level && i < outer->n_tracks; i++) {
        const struct schema_value *value = outer->tracks[i].wanted;
        if (!is_key && is_wanted_earlier(matcher, outer, i))
            continue;
        matcher->n_steps += value->n_rules;
        for (uint32_t j = 0; j < value->n_rules; j++) {
            const struct schema_rule *rule = value->rules[j];
            if (rule->kind != kind || !schema_has_fresh_text(matcher, rule, outer->text))
                continue;
            schema_add_track(matcher, level, (struct schema_track){rule, .owner = value});
            is_remembered |= rule->is_distinct;
        }
    }
    if (!level || level->n_tracks == 0)
        return NULL;
    if (is_remembered) {
        struct schema_text *text = schema_take_memory(matcher, sizeof *text);
        if (!(level->text = text))
            return NULL;
        *text = (struct schema_text){outer->text, kind,
                                     outer->text ? outer->text->n_earlier + 1 : 0, 0};
    }
    return level->mode == SCHEMA_IN_BARE_TEXT ? schema_scalar_step(matcher, level, byte) : level;
}

/* None stands before a comma or a colon, where a model would use it only to put off its answer. */
static const struct schema_level *step_blank(struct schema_matcher *matcher,
                                             const struct schema_level *level, uint8_t blanks)
{
    bool may_stand = level->mode != SCHEMA_BEFORE_COLON && level->mode != SCHEMA_AFTER_ENTRY;
    for (uint32_t i = 0; level->mode == SCHEMA_AFTER_ENTRY && !may_stand && i < level->n_tracks;
         i++)
        may_stand = may_end(matcher, level, &level->tracks[i]);
    struct schema_level *next = may_stand ? duplicate(matcher, level) : NULL;
    if (next)
        next->blanks = blanks;
    return next;
}

static const struct schema_level *step_container(struct schema_matcher *matcher,
                                                 const struct schema_level *level, uint8_t byte)
{
    enum schema_mode mode = level->mode;
    uint8_t blanks = level->blanks;
    if (!level->is_gemma && schema_take_blank(&blanks, byte))
        return step_blank(matcher, level, blanks);
    if (mode == SCHEMA_BEFORE_COLON) {
        struct schema_level *next = byte == ':' ? duplicate(matcher, level) : NULL;
        if (next)
            next->mode = SCHEMA_AFTER_COLON;
        return next;
    }
    bool is_closing = byte == (level->tracks[0].rule->kind == SCHEMA_ARRAY ? ']' : '}');
    if (is_closing && (mode == SCHEMA_AFTER_BRACKET || mode == SCHEMA_AFTER_ENTRY))
        return leave(matcher, level);
    if (mode == SCHEMA_AFTER_ENTRY)
        return byte == ',' && level->blanks == 0 ? expect_entry(matcher, level) : NULL;
    if (kind_of(level, byte) == SCHEMA_N_KINDS)
        return NULL;
    if (mode == SCHEMA_AFTER_BRACKET)
        level = expect_entry(matcher, level);
    return level ? enter(matcher, level, byte) : NULL;
}

const struct schema_level *schema_level_step(struct schema_matcher *matcher,
                                             const struct schema_level *level, uint8_t byte)
{
    const struct schema_level *next;
    switch (level->mode) {
    case SCHEMA_AT_ROOT:
        return enter(matcher, level, byte);
    case SCHEMA_AFTER_ROOT:
        return NULL;
    case SCHEMA_IN_QUOTES:
        return byte == '"' && level->partial.phase == 0 ? leave(matcher, level)
                                                        : schema_scalar_step(matcher, level, byte);
    case SCHEMA_IN_BARE_TEXT:
        /* What may follow bare text is never part of it. */
        if ((next = schema_scalar_step(matcher, level, byte)))
            return next;
        next = leave(matcher, level);
        return next ? schema_level_step(matcher, next, byte) : NULL;
    default:
        return step_container(matcher, level, byte);
    }
}

bool schema_level_is_whole(struct schema_matcher *matcher, const struct schema_level *level)
{
    return level->mode == SCHEMA_AFTER_ROOT ||
           (level->mode == SCHEMA_IN_BARE_TEXT && !level->outer->outer && leave(matcher, level));
}

static void copy_texts(struct schema_matcher *matcher, const struct schema_text **link)
{
    while (*link) {
        size_t n_bytes = sizeof **link + (*link)->n_codes * sizeof(int32_t);
        struct schema_text *copy = schema_take_memory(matcher, n_bytes);
        if (!copy)
            break;
        *link = memcpy(copy, *link, n_bytes);
        link = &copy->previous;
    }
}

const struct schema_level *schema_level_copy(struct schema_matcher *matcher,
                                             const struct schema_level *level)
{
    for (const struct schema_level **link = &level; *link;) {
        struct schema_level *copy = duplicate(matcher, *link);
        if (!copy)
            return NULL;
        copy_texts(matcher, &copy->text);
        *link = copy;
        link = &copy->outer;
    }
    return level;
}
