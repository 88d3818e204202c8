/* Sets of texts, as deterministic automata over code points. Strings, names and the spellings of
 * numbers are all such sets. Every state can reach an accepting one, so there are no dead ends. */
#ifndef INFER_SCHEMA_AUTOMATON_H
#define INFER_SCHEMA_AUTOMATON_H

#include "infer/schema/build.h"

#define SCHEMA_LAST_CODE 0x10ffff
#define SCHEMA_NO_STATE UINT32_MAX
#define SCHEMA_MANY (1u << 30) /* where counts of texts saturate */

struct schema_edge {
    int32_t first, last; /* never surrogates */
    uint32_t target;
};

struct schema_state {
    const struct schema_edge *edges; /* in order */
    uint32_t n_edges;
    uint32_t n_needed; /* the fewest characters that lead to acceptance; 0 if it accepts */
    uint32_t n_free;   /* so many plain characters can follow, whichever they are */
    uint32_t n_ways;   /* how many texts lead to acceptance */
};

/* It starts in state 0. The empty set has no states. */
struct schema_automaton {
    const struct schema_state *states;
    uint32_t n_states;
    uint32_t most_needed, fewest_ways; /* over all states */
};

extern const struct schema_automaton schema_any_text, schema_no_text;

/* A plain character stands for itself in a JSON string, and a pattern's dot matches it. */
static inline bool schema_is_plain(int32_t code)
{
    return code >= ' ' && code != '"' && code != '\\' && code != 0x2028 && code != 0x2029;
}

/* The first edge that ends at or after `code`, or the end of the edges. */
static inline const struct schema_edge *schema_edge_from(const struct schema_state *state,
                                                         int32_t code)
{
    const struct schema_edge *edge = state->edges;
    for (uint32_t n = state->n_edges; n > 0;) {
        uint32_t half = n / 2;
        bool is_before = edge[half].last < code;
        edge += is_before ? half + 1 : 0;
        n = is_before ? n - half - 1 : half;
    }
    return edge;
}

static inline uint32_t schema_follow(const struct schema_automaton *automaton, uint32_t from,
                                     int32_t code)
{
    const struct schema_state *state = &automaton->states[from];
    const struct schema_edge *edge = schema_edge_from(state, code);
    return edge < state->edges + state->n_edges && edge->first <= code ? edge->target
                                                                       : SCHEMA_NO_STATE;
}

bool schema_has_text(const struct schema_automaton *automaton, struct gguf_str text);

/* An automaton described by code. States are any numbers but SCHEMA_NOWHERE. */
#define SCHEMA_NOWHERE UINT64_MAX
struct schema_machine {
    void *context;
    uint64_t start;
    /* Lowers *last to a code up to which the result is the same. */
    uint64_t (*step)(void *context, uint64_t state, int32_t code, int32_t *last);
    bool (*accepts)(void *context, uint64_t state);
};

/* For a machine's step: whether `code` is within first..end, with *last lowered to match. */
static inline bool schema_is_within(int32_t code, int32_t first, int32_t end, int32_t *last)
{
    if (code <= end)
        *last = GGUF_MIN(*last, code < first ? first - 1 : end);
    return first <= code && code <= end;
}

/* Likewise for following an automaton, also from SCHEMA_NO_STATE. */
uint32_t schema_follow_range(const struct schema_automaton *automaton, uint32_t from, int32_t code,
                             int32_t *last);

/* Empties the scratch arena afterwards. */
const struct schema_automaton *schema_explore(struct schema_build *build,
                                              const struct schema_machine *machine);

#endif
