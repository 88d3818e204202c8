/* The frame around the values: a thought, and the branches with their fixed texts. A position is
 * the list of the ways to read the answer so far, and there is at most one for each branch. */
#include <sys/mman.h>

#include "infer/schema/level.h"

/* Old positions are left behind until they take this much, and as much as the live one. */
#define LITTER_BYTES ((size_t)64 << 10)

enum phase {
    AT_START,
    IN_THOUGHT_OPENING,
    IN_THOUGHT,
    AFTER_THOUGHT,
    IN_OPENING,
    IN_VALUE,
    IN_CLOSING,
    IN_SEPARATOR,
};

struct schema_position {
    const struct schema_position *next;
    enum phase phase;
    uint32_t at; /* bytes of a fixed text or of the thought's closing; or the blanks so far */
    const struct schema_branch *branch;
    const struct schema_level *level;
};

struct step {
    struct schema_matcher *matcher;
    uint8_t byte;
    const struct schema_position *result;
    bool has_branched; /* twin branches would otherwise double with each call */
};

static void keep(struct step *step, struct schema_position way)
{
    struct schema_position *kept = schema_take_memory(step->matcher, sizeof way);
    if (kept) {
        way.next = step->result;
        *kept = way;
        step->result = kept;
    }
}

static void feed(struct step *step, struct schema_position way);

static void feed_branches(struct step *step, bool is_first)
{
    const struct infer_grammar *grammar = step->matcher->grammar;
    if (step->has_branched)
        return;
    step->has_branched = true;
    for (size_t i = 0; i < grammar->n_branches; i++)
        if (is_first || grammar->branches[i].separator.bytes)
            feed(step,
                 (struct schema_position){.phase = IN_OPENING, .branch = &grammar->branches[i]});
}

/* Returns whether the text is over, so that the byte belongs to what follows. */
static bool feed_text(struct step *step, struct schema_position way, struct gguf_str text)
{
    if (way.at == text.n_bytes)
        return true;
    if ((uint8_t)text.bytes[way.at++] == step->byte)
        keep(step, way);
    return false;
}

static void feed_thought(struct step *step, struct schema_position way)
{
    struct gguf_str closing = step->matcher->grammar->thought_closing;
    uint32_t n = way.at + 1;
    while (n > 0 && ((uint8_t)closing.bytes[n - 1] != step->byte ||
                     memcmp(closing.bytes, closing.bytes + way.at + 1 - n, n - 1) != 0))
        n--;
    bool is_over = n == closing.n_bytes;
    keep(step, (struct schema_position){.phase = is_over ? AFTER_THOUGHT : IN_THOUGHT,
                                        .at = is_over ? 0 : n});
}

static void feed_lead(struct step *step, struct schema_position way)
{
    uint8_t blanks = (uint8_t)way.at;
    bool is_indent = way.at > 0 && step->byte != '\n';
    if (!is_indent && schema_take_blank(&blanks, step->byte))
        keep(step, (struct schema_position){.phase = way.phase, .at = blanks});
    if (way.phase == AT_START)
        feed(step, (struct schema_position){.phase = IN_THOUGHT_OPENING});
    feed_branches(step, true);
}

static void feed(struct step *step, struct schema_position way)
{
    struct schema_matcher *matcher = step->matcher;
    struct schema_position after = {.phase = way.phase + 1, .branch = way.branch};
    matcher->n_steps++;
    switch (way.phase) {
    case IN_THOUGHT_OPENING:
        if (feed_text(step, way, matcher->grammar->thought_opening))
            feed(step, after);
        break;
    case IN_THOUGHT:
        feed_thought(step, way);
        break;
    case IN_OPENING:
        if (feed_text(step, way, way.branch->opening) &&
            (after.level = schema_level_root(matcher, way.branch)))
            feed(step, after);
        break;
    case IN_VALUE:
        if (schema_level_is_whole(matcher, way.level))
            feed(step, after);
        if ((way.level = schema_level_step(matcher, way.level, step->byte)))
            keep(step, way);
        break;
    case IN_CLOSING:
        if (feed_text(step, way, way.branch->closing) && way.branch->separator.bytes)
            feed(step, after);
        break;
    case IN_SEPARATOR:
        if (feed_text(step, way, way.branch->separator))
            feed_branches(step, false);
        break;
    default:
        feed_lead(step, way);
    }
}

const struct schema_position *schema_step(struct schema_matcher *matcher,
                                          const struct schema_position *from, uint8_t byte)
{
    struct step step = {matcher, byte, NULL, false};
    for (; from; from = from->next)
        feed(&step, *from);
    return matcher->is_overrun ? NULL : step.result;
}

bool schema_may_follow(struct schema_matcher *matcher, struct gguf_str text)
{
    size_t n_used = matcher->n_used;
    const struct schema_position *position = matcher->position;
    for (size_t i = 0; position && i < text.n_bytes; i++)
        position = schema_step(matcher, position, (uint8_t)text.bytes[i]);
    matcher->n_used = n_used;
    return position;
}

bool schema_is_whole(struct schema_matcher *matcher)
{
    size_t n_used = matcher->n_used;
    bool is_whole = false;
    for (const struct schema_position *way = matcher->position; way && !is_whole; way = way->next)
        is_whole =
            way->phase == IN_VALUE
                ? way->branch->closing.n_bytes == 0 && schema_level_is_whole(matcher, way->level)
                : way->phase == IN_CLOSING && way->at == way->branch->closing.n_bytes;
    matcher->n_used = n_used;
    return is_whole;
}

size_t schema_cursors(const struct schema_matcher *matcher, struct schema_cursor *cursors,
                      size_t max_cursors)
{
    const struct schema_position *way = matcher->position;
    if (way->next || (way->phase != IN_THOUGHT && way->phase != IN_VALUE))
        return 0;
    if (way->phase == IN_VALUE)
        return schema_scalar_cursors(way->level, cursors, max_cursors);
    cursors[0] = (struct schema_cursor){NULL, way->at, SCHEMA_UNBOUNDED};
    return 1;
}

/* Move the live position to the other half. */
static void tidy(struct schema_matcher *matcher)
{
    struct step step = {.matcher = matcher};
    matcher->half =
        matcher->memory + (matcher->half == matcher->memory ? SCHEMA_MAX_MATCH_BYTES : 0);
    matcher->n_used = 0;
    for (const struct schema_position *way = matcher->position; way; way = way->next) {
        struct schema_position copy = *way;
        copy.level = schema_level_copy(matcher, way->level);
        keep(&step, copy);
    }
    if (!matcher->is_overrun)
        matcher->position = step.result;
    matcher->n_tidy = matcher->n_used;
}

/* Returns how many bytes fit. */
static size_t take(struct schema_matcher *matcher, struct gguf_str text)
{
    size_t n = 0;
    for (; n < text.n_bytes; n++) {
        const struct schema_position *next =
            schema_step(matcher, matcher->position, (uint8_t)text.bytes[n]);
        if (!next)
            break;
        matcher->position = next;
        if (matcher->n_used > 2 * matcher->n_tidy + LITTER_BYTES)
            tidy(matcher);
    }
    matcher->n_steps = 0;
    return n;
}

int schema_matcher_advance(struct schema_matcher *matcher, struct gguf_str text,
                           struct gguf_error *err)
{
    size_t n = take(matcher, text);
    if (matcher->is_overrun)
        return gguf_fail(err, -EFBIG,
                         "following the schema takes more than %zu MiB or %d million steps for one "
                         "token; give it fewer alternatives that look alike",
                         SCHEMA_MAX_MATCH_BYTES >> 20, SCHEMA_MAX_MATCH_STEPS / 1000000);
    if (n < text.n_bytes)
        return gguf_fail(err, -EBADMSG,
                         "the start of the answer does not fit the schema from %s on; correct it, "
                         "with properties in the schema's order",
                         gguf_quote((struct gguf_str){text.bytes + n, text.n_bytes - n}).text);
    return 0;
}

int schema_matcher_start(struct schema_matcher *matcher, const struct infer_grammar *grammar,
                         struct gguf_error *err)
{
    static const struct schema_position starts[] = {
        {.phase = AFTER_THOUGHT}, {.phase = AT_START}, {.phase = IN_THOUGHT}};
    bool may_think = grammar->thought_closing.n_bytes > 0 && grammar->given.n_bytes == 0;
    *matcher = (struct schema_matcher){
        grammar, .position = &starts[may_think ? 1 + grammar->starts_in_thought : 0]};
    /* Only the pages in use take memory. */
    char *memory = mmap(NULL, 2 * SCHEMA_MAX_MATCH_BYTES, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        return gguf_fail_memory(err);
    madvise(memory, 2 * SCHEMA_MAX_MATCH_BYTES, MADV_NOHUGEPAGE);
    matcher->memory = matcher->half = memory;
    return schema_matcher_advance(matcher, grammar->given, err);
}

void schema_matcher_end(struct schema_matcher *matcher)
{
    if (matcher->memory)
        munmap(matcher->memory, 2 * SCHEMA_MAX_MATCH_BYTES);
}
