/* Writing out the states of a machine, dropping those that lead nowhere, and measuring the rest. */
#include "infer/schema/automaton.h"

enum {
    FIRST_SURROGATE = 0xd800,
    LAST_SURROGATE = 0xdfff
};

static const struct schema_edge all_codes[] = {{0, FIRST_SURROGATE - 1, 0},
                                               {LAST_SURROGATE + 1, SCHEMA_LAST_CODE, 0}};
static const struct schema_state any_state = {all_codes, 2, 0, SCHEMA_UNBOUNDED, SCHEMA_MANY};
const struct schema_automaton schema_any_text = {&any_state, 1, 0, SCHEMA_MANY};
const struct schema_automaton schema_no_text = {0};

/* An edge, seen from its target. */
struct arrival {
    const struct arrival *next;
    uint32_t source;
    uint32_t n_codes;
    bool has_plain;
};

enum distance {
    TO_ACCEPTANCE,
    TO_A_GAP /* a state that some plain character cannot leave */
};

struct vertex {
    uint64_t name; /* the machine's */
    uint32_t first_edge, n_edges;
    const struct arrival *arrivals;
    uint32_t distances[2];
    uint32_t n_uncounted, n_ways;
    uint32_t number; /* in the result */
};

struct graph {
    struct schema_arena *scratch;
    struct schema_map names;
    struct vertex *vertices;
    struct schema_edge *edges;
    uint32_t n_vertices, n_edges;
    uint32_t *queue; /* [n_vertices] */
};

bool schema_has_text(const struct schema_automaton *automaton, struct gguf_str text)
{
    uint32_t state = automaton->n_states ? 0 : SCHEMA_NO_STATE;
    while (state != SCHEMA_NO_STATE && text.n_bytes > 0) {
        int32_t code;
        size_t n_bytes = gguf_first_character(text, &code);
        state = n_bytes ? schema_follow(automaton, state, code) : SCHEMA_NO_STATE;
        text = (struct gguf_str){text.bytes + n_bytes, text.n_bytes - n_bytes};
    }
    return state != SCHEMA_NO_STATE && automaton->states[state].n_needed == 0;
}

uint32_t schema_follow_range(const struct schema_automaton *automaton, uint32_t from, int32_t code,
                             int32_t *last)
{
    if (from >= automaton->n_states)
        return SCHEMA_NO_STATE;
    const struct schema_state *state = &automaton->states[from];
    const struct schema_edge *edge = schema_edge_from(state, code);
    bool is_taken = edge < state->edges + state->n_edges &&
                    schema_is_within(code, edge->first, edge->last, last);
    return is_taken ? edge->target : SCHEMA_NO_STATE;
}

static uint32_t vertex_named(struct graph *graph, uint64_t name)
{
    uint32_t number = schema_enter(&graph->names, &name, sizeof name)->number;
    if (number == SCHEMA_MAX_STATES)
        schema_fail(graph->scratch->build, -EFBIG,
                    "needs an automaton of more than %d states; use smaller counts or fewer values",
                    SCHEMA_MAX_STATES);
    if (number == graph->n_vertices)
        SCHEMA_PUSH(graph->scratch, graph->vertices, graph->n_vertices, {.name = name});
    return number;
}

static void add_edges(struct graph *graph, const struct schema_machine *machine, uint32_t source)
{
    uint32_t first_edge = graph->n_edges;
    uint64_t previous = SCHEMA_NOWHERE;
    for (int32_t code = 0, last; code <= SCHEMA_LAST_CODE; code = last + 1) {
        last = SCHEMA_LAST_CODE;
        schema_charge(graph->scratch->build, 2);
        uint64_t name =
            schema_is_within(code, FIRST_SURROGATE, LAST_SURROGATE, &last)
                ? SCHEMA_NOWHERE
                : machine->step(machine->context, graph->vertices[source].name, code, &last);
        if (name != SCHEMA_NOWHERE && name == previous)
            graph->edges[graph->n_edges - 1].last = last;
        else if (name != SCHEMA_NOWHERE)
            SCHEMA_PUSH(graph->scratch, graph->edges, graph->n_edges,
                        {code, last, vertex_named(graph, name)});
        previous = name;
    }
    graph->vertices[source].first_edge = first_edge;
    graph->vertices[source].n_edges = graph->n_edges - first_edge;
}

static uint32_t count_plain(const struct schema_edge *edge)
{
    static const int32_t others[] = {'"', '\\', 0x2028, 0x2029};
    int32_t n = edge->last + 1 - GGUF_MAX(edge->first, ' ');
    for (size_t i = 0; i < GGUF_COUNT(others); i++)
        n -= edge->first <= others[i] && others[i] <= edge->last;
    return (uint32_t)GGUF_MAX(n, 0);
}

static void add_arrivals(struct graph *graph)
{
    struct arrival *arrivals = schema_allocate(graph->scratch, graph->n_edges, sizeof *arrivals);
    for (uint32_t source = 0; source < graph->n_vertices; source++) {
        const struct vertex *vertex = &graph->vertices[source];
        for (uint32_t i = vertex->first_edge; i < vertex->first_edge + vertex->n_edges; i++) {
            const struct schema_edge *edge = &graph->edges[i];
            struct vertex *target = &graph->vertices[edge->target];
            arrivals[i] = (struct arrival){target->arrivals, source, edge->last + 1 - edge->first,
                                           count_plain(edge) > 0};
            target->arrivals = &arrivals[i];
        }
    }
}

/* Breadth first, backwards from the vertices at distance 0. The others start as unbounded. */
static void spread(struct graph *graph, enum distance which)
{
    uint32_t n_queued = 0;
    for (uint32_t i = 0; i < graph->n_vertices; i++)
        if (graph->vertices[i].distances[which] == 0)
            graph->queue[n_queued++] = i;
    for (uint32_t i = 0; i < n_queued; i++) {
        const struct vertex *target = &graph->vertices[graph->queue[i]];
        for (const struct arrival *arrival = target->arrivals; arrival; arrival = arrival->next) {
            uint32_t *distance = &graph->vertices[arrival->source].distances[which];
            if (*distance != SCHEMA_UNBOUNDED || (which == TO_A_GAP && !arrival->has_plain))
                continue;
            *distance = target->distances[which] + 1;
            graph->queue[n_queued++] = arrival->source;
        }
    }
}

static bool is_alive(const struct vertex *vertex)
{
    return vertex->distances[TO_ACCEPTANCE] != SCHEMA_UNBOUNDED;
}

/* Leave only the edges to living vertices, and return how many those are. */
static size_t trim(struct graph *graph)
{
    uint32_t n_all_plain = count_plain(&all_codes[0]) + count_plain(&all_codes[1]);
    size_t n_edges = 0;
    for (uint32_t i = 0; i < graph->n_vertices; i++) {
        struct vertex *vertex = &graph->vertices[i];
        uint32_t n_kept = 0;
        uint32_t n_plain = 0;
        for (uint32_t j = 0; j < vertex->n_edges; j++) {
            struct schema_edge edge = graph->edges[vertex->first_edge + j];
            if (is_alive(&graph->vertices[edge.target])) {
                graph->edges[vertex->first_edge + n_kept++] = edge;
                n_plain += count_plain(&edge);
            }
        }
        vertex->n_edges = vertex->n_uncounted = n_kept;
        vertex->distances[TO_A_GAP] =
            n_plain == n_all_plain || !is_alive(vertex) ? SCHEMA_UNBOUNDED : 0;
        n_edges += n_kept;
    }
    return n_edges;
}

/* A vertex is counted once all its targets are. One that leads to a cycle never is. */
static void count_ways(struct graph *graph)
{
    uint32_t n_queued = 0;
    for (uint32_t i = 0; i < graph->n_vertices; i++)
        if (is_alive(&graph->vertices[i]) && graph->vertices[i].n_edges == 0)
            graph->queue[n_queued++] = i;
    for (uint32_t i = 0; i < n_queued; i++) {
        struct vertex *target = &graph->vertices[graph->queue[i]];
        target->n_ways += target->distances[TO_ACCEPTANCE] == 0 && target->n_ways < SCHEMA_MANY;
        for (const struct arrival *arrival = target->arrivals; arrival; arrival = arrival->next) {
            struct vertex *source = &graph->vertices[arrival->source];
            uint64_t n_ways = source->n_ways + (uint64_t)arrival->n_codes * target->n_ways;
            source->n_ways = (uint32_t)GGUF_MIN(n_ways, SCHEMA_MANY);
            if (--source->n_uncounted == 0)
                graph->queue[n_queued++] = arrival->source;
        }
    }
}

static const struct schema_automaton *keep(struct graph *graph, size_t n_edges)
{
    struct schema_arena *kept = &graph->scratch->build->kept;
    struct schema_automaton *automaton = schema_allocate(kept, 1, sizeof *automaton);
    for (uint32_t i = 0; i < graph->n_vertices; i++)
        if (is_alive(&graph->vertices[i]))
            graph->vertices[i].number = automaton->n_states++;
    struct schema_state *state = schema_allocate(kept, automaton->n_states, sizeof *state);
    struct schema_edge *edge = schema_allocate(kept, n_edges, sizeof *edge);
    automaton->states = state;
    automaton->fewest_ways = SCHEMA_MANY;
    for (uint32_t i = 0; i < graph->n_vertices; i++) {
        const struct vertex *vertex = &graph->vertices[i];
        if (!is_alive(vertex))
            continue;
        *state = (struct schema_state){edge, vertex->n_edges, vertex->distances[TO_ACCEPTANCE],
                                       vertex->distances[TO_A_GAP],
                                       vertex->n_uncounted ? SCHEMA_MANY : vertex->n_ways};
        for (uint32_t j = 0; j < vertex->n_edges; j++, edge++) {
            *edge = graph->edges[vertex->first_edge + j];
            edge->target = graph->vertices[edge->target].number;
        }
        automaton->most_needed = GGUF_MAX(automaton->most_needed, state->n_needed);
        automaton->fewest_ways = GGUF_MIN(automaton->fewest_ways, state->n_ways);
        state++;
    }
    return automaton;
}

const struct schema_automaton *schema_explore(struct schema_build *build,
                                              const struct schema_machine *machine)
{
    struct graph graph = {.scratch = &build->scratch, .names = {.arena = &build->scratch}};
    vertex_named(&graph, machine->start);
    for (uint32_t i = 0; i < graph.n_vertices; i++) {
        add_edges(&graph, machine, i);
        bool accepts = machine->accepts(machine->context, graph.vertices[i].name);
        graph.vertices[i].distances[TO_ACCEPTANCE] = accepts ? 0 : SCHEMA_UNBOUNDED;
    }
    graph.queue = schema_allocate(graph.scratch, graph.n_vertices, sizeof *graph.queue);
    add_arrivals(&graph);
    spread(&graph, TO_ACCEPTANCE);
    size_t n_edges = trim(&graph);
    spread(&graph, TO_A_GAP);
    count_ways(&graph);
    const struct schema_automaton *automaton = keep(&graph, n_edges);
    schema_arena_clear(graph.scratch);
    return automaton;
}
