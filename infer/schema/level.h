/* A position within a JSON value. All the rules that still fit agree on where strings and brackets
 * are, so there is one stack, with a level for each open value, and on each level a track for each
 * rule. However ambiguous the schema, a step costs no more than the tracks of one level. */
#ifndef INFER_SCHEMA_LEVEL_H
#define INFER_SCHEMA_LEVEL_H

#include "infer/schema/match.h"

struct schema_track {
    const struct schema_rule *rule;
    const struct schema_value *owner;  /* that the rule is one of */
    const struct schema_value *wanted; /* of a container: its current key, item or value */
    uint32_t at;                       /* the state of a scalar; the first member not yet passed */
    uint32_t member, n_others;
};

/* A key or a unique item. */
struct schema_text {
    const struct schema_text *previous;
    enum schema_kind kind;
    uint32_t n_earlier, n_codes;
    int32_t codes[];
};

/* A character of which only some bytes have come. Phase 0 is between characters. */
struct schema_partial {
    uint8_t phase, n_left, n_bytes;
    int32_t code, high;
};

enum schema_mode {
    SCHEMA_AT_ROOT,
    SCHEMA_AFTER_ROOT,
    SCHEMA_IN_QUOTES,
    SCHEMA_IN_BARE_TEXT,
    SCHEMA_AFTER_BRACKET,
    SCHEMA_AFTER_COMMA,
    SCHEMA_BEFORE_COLON,
    SCHEMA_AFTER_COLON,
    SCHEMA_AFTER_ENTRY,
};

struct schema_level {
    const struct schema_level *outer;
    /* Of a scalar, itself, if it must be remembered. Of a container, the last that was. */
    const struct schema_text *text;
    uint32_t count; /* characters, items or members */
    uint32_t n_tracks;
    uint8_t mode, blanks;
    bool is_gemma;
    struct schema_partial partial;
    struct schema_track tracks[];
};

/* Of a container. */
static inline bool schema_is_at_key(const struct schema_level *level)
{
    return (level->mode == SCHEMA_AFTER_BRACKET || level->mode == SCHEMA_AFTER_COMMA) &&
           level->tracks[0].rule->kind == SCHEMA_OBJECT;
}

/* level.c. All return NULL where nothing fits, or once the matcher is overrun. */
void *schema_take_memory(struct schema_matcher *matcher, size_t n_bytes);
/* Like `from`, but with no tracks. Add them before anything else is made. */
struct schema_level *schema_new_level(struct schema_matcher *matcher,
                                      const struct schema_level *from);
void schema_add_track(struct schema_matcher *matcher, struct schema_level *level,
                      struct schema_track track);
const struct schema_level *schema_level_root(struct schema_matcher *matcher,
                                             const struct schema_branch *branch);
const struct schema_level *schema_level_step(struct schema_matcher *matcher,
                                             const struct schema_level *level, uint8_t byte);
bool schema_level_is_whole(struct schema_matcher *matcher, const struct schema_level *level);
const struct schema_level *schema_level_copy(struct schema_matcher *matcher,
                                             const struct schema_level *level);
/* Count a byte of white space, if it is one and the run is not too long. Start from 0. */
bool schema_take_blank(uint8_t *blanks, uint8_t byte);

/* scalar_level.c */
/* For any byte but a closing quote. */
const struct schema_level *schema_scalar_step(struct schema_matcher *matcher,
                                              const struct schema_level *level, uint8_t byte);
bool schema_scalar_may_end(struct schema_matcher *matcher, const struct schema_level *level,
                           const struct schema_track *track);
/* Whether the rule has a text that is not among `seen`. */
bool schema_has_fresh_text(struct schema_matcher *matcher, const struct schema_rule *rule,
                           const struct schema_text *seen);
size_t schema_scalar_cursors(const struct schema_level *level, struct schema_cursor *cursors,
                             size_t max_cursors);

#endif
