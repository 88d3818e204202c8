/* Building and walking the tries of tokens. */
#include "infer/schema/tokens.h"

#include <stdlib.h>

enum {
    MAX_BYTES = UINT8_MAX,
    FEW = 24,        /* tokens, for which counting into 257 buckets does not pay */
    MAX_TWINS = 256, /* pairs of states that are compared */
    N_LENGTHS = 24,  /* that have a ready set of tokens */
    GENERAL_STEP = 8 /* costs as much as so many steps of an automaton */
};

/* In preorder. The tokens that end here are order[first] up to the next node's first. */
struct node {
    uint32_t first;
    uint32_t end; /* the first node that is not below this one */
    uint8_t byte, depth;
    uint8_t most_characters; /* of the tokens here and below */
};

struct trie {
    struct gguf_buf nodes; /* and one more, to end the last */
    uint32_t n_nodes;
    int32_t *order;
    uint32_t n_tokens;
};

struct schema_tokens {
    struct gguf_buf texts;
    uint32_t *starts;     /* [n_vocab + 1] */
    struct trie tries[2]; /* the others, and the plain ones */
    size_t n_words;
    uint8_t most_characters; /* of a plain token */
    /* [N_LENGTHS + 1][n_words]: the plain tokens of at most so many characters; then all of them */
    uint64_t *short_ones;
};

struct gguf_str schema_token_text(const struct schema_tokens *tokens, int32_t id)
{
    return (struct gguf_str){gguf_buf_str(&tokens->texts).bytes + tokens->starts[id],
                             tokens->starts[id + 1] - tokens->starts[id]};
}

/* 0 unless all are plain. */
static size_t count_plain_characters(struct gguf_str text)
{
    size_t n = 0;
    for (size_t at = 0, n_bytes; at < text.n_bytes; at += n_bytes, n++) {
        int32_t code = (uint8_t)text.bytes[at];
        n_bytes = code < 0x80 ? 1
                              : gguf_first_character(
                                    (struct gguf_str){text.bytes + at, text.n_bytes - at}, &code);
        if (n_bytes == 0 || !schema_is_plain(code))
            return 0;
    }
    return n;
}

struct sorter {
    const struct schema_tokens *tokens;
    struct trie *trie;
    const uint8_t *lengths; /* in characters, by id */
    uint16_t *keys;         /* by position in the order */
    int32_t *spare;
};

/* Sort n tokens from `first` on by their byte at `depth`. Those that lack it come first, as 0. */
static void sort_by_byte(struct sorter *sorter, uint32_t first, uint32_t n, size_t depth)
{
    int32_t *ids = sorter->trie->order + first;
    uint16_t *keys = sorter->keys + first;
    for (uint32_t i = 0; i < n; i++) {
        struct gguf_str text = schema_token_text(sorter->tokens, ids[i]);
        keys[i] = depth < text.n_bytes ? 1 + (uint8_t)text.bytes[depth] : 0;
        for (uint32_t j = i; n <= FEW && j > 0 && keys[j] < keys[j - 1]; j--) {
            GGUF_SWAP(keys[j], keys[j - 1]);
            GGUF_SWAP(ids[j], ids[j - 1]);
        }
    }
    if (n <= FEW)
        return;
    uint32_t ends[258] = {0};
    for (uint32_t i = 0; i < n; i++)
        ends[keys[i] + 1]++;
    for (size_t key = 1; key < GGUF_COUNT(ends); key++)
        ends[key] += ends[key - 1];
    for (uint32_t i = 0; i < n; i++)
        sorter->spare[ends[keys[i]]++] = ids[i];
    memcpy(ids, sorter->spare, n * sizeof *ids);
    for (uint32_t i = 0, key = 0; i < n; keys[i++] = (uint16_t)key)
        while (i >= ends[key])
            key++;
}

/* Add the nodes below a prefix of `depth` bytes, and return the most characters of its tokens. */
static uint8_t add_nodes(struct sorter *sorter, uint32_t first, uint32_t end, size_t depth)
{
    struct trie *trie = sorter->trie;
    uint8_t most = 0;
    sort_by_byte(sorter, first, end - first, depth);
    for (uint32_t next = first; first < end; first = next) {
        uint16_t key = sorter->keys[first];
        while (next < end && sorter->keys[next] == key)
            next++;
        struct node node = {first, 0, key - 1, depth, sorter->lengths[trie->order[first]]};
        if (key > 0) {
            uint32_t index = trie->n_nodes++;
            gguf_buf_append(&trie->nodes, &node, sizeof node);
            node.most_characters = add_nodes(sorter, first, next, depth + 1);
            node.end = trie->n_nodes;
            if (!trie->nodes.failed)
                ((struct node *)trie->nodes.bytes)[index] = node;
        }
        most = GGUF_MAX(most, node.most_characters);
    }
    return most;
}

static void mark(uint64_t *bits, int32_t id)
{
    bits[id / 64] |= UINT64_C(1) << id % 64;
}

static void read_texts(struct schema_tokens *tokens, const struct infer_vocab *vocab,
                       size_t n_vocab, uint8_t *lengths)
{
    for (int32_t id = 0; (size_t)id < n_vocab && !tokens->texts.failed; id++) {
        if (!infer_vocab_is_end(vocab, id))
            infer_vocab_put_text(vocab, id, &tokens->texts);
        if (tokens->texts.n_bytes - tokens->starts[id] > MAX_BYTES)
            gguf_buf_cut(&tokens->texts, tokens->starts[id]);
        tokens->starts[id + 1] = tokens->texts.n_bytes;
        struct gguf_str text = schema_token_text(tokens, id);
        lengths[id] = count_plain_characters(text);
        struct trie *trie = &tokens->tries[lengths[id] > 0];
        if (text.n_bytes > 0)
            trie->order[trie->n_tokens++] = id;
        if (lengths[id] > 0)
            mark(tokens->short_ones + GGUF_MIN(lengths[id], N_LENGTHS) * tokens->n_words, id);
    }
    for (size_t i = tokens->n_words; i < (N_LENGTHS + 1) * tokens->n_words; i++)
        tokens->short_ones[i] |= tokens->short_ones[i - tokens->n_words];
}

int schema_tokens_new(const struct infer_vocab *vocab, size_t n_vocab, struct schema_tokens **out,
                      struct gguf_error *err)
{
    struct schema_tokens *tokens = calloc(1, sizeof *tokens);
    if (!tokens)
        return gguf_fail_memory(err);
    uint8_t *lengths = calloc(n_vocab, 1);
    struct sorter sorter = {tokens, NULL, lengths, calloc(n_vocab, sizeof *sorter.keys),
                            calloc(n_vocab, sizeof *sorter.spare)};
    tokens->n_words = (n_vocab + 63) / 64;
    tokens->starts = calloc(n_vocab + 1, sizeof *tokens->starts);
    tokens->short_ones = calloc((N_LENGTHS + 1) * tokens->n_words, sizeof *tokens->short_ones);
    bool is_made = lengths && sorter.keys && sorter.spare && tokens->starts && tokens->short_ones;
    for (size_t i = 0; i < GGUF_COUNT(tokens->tries); i++)
        is_made = (tokens->tries[i].order = calloc(n_vocab, sizeof(int32_t))) && is_made;
    if (is_made)
        read_texts(tokens, vocab, n_vocab, lengths);
    for (size_t i = 0; is_made && i < GGUF_COUNT(tokens->tries); i++) {
        struct trie *trie = sorter.trie = &tokens->tries[i];
        tokens->most_characters = add_nodes(&sorter, 0, trie->n_tokens, 0);
        gguf_buf_append(&trie->nodes, &(struct node){.first = trie->n_tokens}, sizeof(struct node));
        is_made = !trie->nodes.failed && !tokens->texts.failed;
    }
    free(lengths);
    free(sorter.keys);
    free(sorter.spare);
    if (!is_made) {
        schema_tokens_free(tokens);
        return gguf_fail_memory(err);
    }
    *out = tokens;
    return 0;
}

void schema_tokens_free(struct schema_tokens *tokens)
{
    if (!tokens)
        return;
    for (size_t i = 0; i < GGUF_COUNT(tokens->tries); i++) {
        gguf_buf_free(&tokens->tries[i].nodes);
        free(tokens->tries[i].order);
    }
    gguf_buf_free(&tokens->texts);
    free(tokens->starts);
    free(tokens->short_ones);
    free(tokens);
}

static void mark_ending(const struct trie *trie, const struct node *node, uint64_t *bits)
{
    for (uint32_t i = node->first; i < node[1].first; i++)
        mark(bits, trie->order[i]);
}

bool schema_mark_following(const struct schema_tokens *tokens, bool is_plain,
                           struct schema_matcher *matcher, uint64_t *bits, int64_t *budget)
{
    const struct trie *trie = &tokens->tries[is_plain];
    const struct node *nodes = (const struct node *)trie->nodes.bytes;
    struct {
        const struct schema_position *position;
        size_t n_used;
    } path[MAX_BYTES + 1] = {{matcher->position, matcher->n_used}};
    for (uint32_t at = 0; at < trie->n_nodes && (*budget -= GENERAL_STEP) >= 0;) {
        const struct node *node = &nodes[at];
        matcher->n_used = path[node->depth].n_used;
        const struct schema_position *next =
            schema_step(matcher, path[node->depth].position, node->byte);
        path[node->depth + 1].position = next;
        path[node->depth + 1].n_used = matcher->n_used;
        if (next)
            mark_ending(trie, node, bits);
        at = next ? at + 1 : node->end;
    }
    matcher->n_used = path[0].n_used;
    return *budget >= 0;
}

/* The most characters after which a token may arrive in that state. */
static int64_t slack(const struct schema_tokens *tokens, struct schema_cursor cursor,
                     uint32_t state)
{
    return GGUF_MIN((int64_t)cursor.room - cursor.texts->states[state].n_needed,
                    tokens->most_characters);
}

struct twins {
    uint32_t a, b, depth;
};

/* Returns false if there is no room. */
static bool add_twins(struct twins *queue, size_t *n, struct twins twins)
{
    for (size_t i = *n; i-- > 0;)
        if (queue[i].a == twins.a && queue[i].b == twins.b)
            return true;
    if (*n == MAX_TWINS)
        return false;
    queue[(*n)++] = twins;
    return true;
}

/* Breadth first through both at once, as far as the longest token reaches. */
bool schema_cursors_agree(const struct schema_tokens *tokens, struct schema_cursor a,
                          struct schema_cursor b)
{
    if (a.texts != b.texts || !a.texts)
        return a.texts == b.texts && a.state == b.state;
    uint32_t ample = tokens->most_characters + a.texts->most_needed;
    if (a.state == b.state && GGUF_MIN(a.room, ample) == GGUF_MIN(b.room, ample))
        return true;
    struct twins queue[MAX_TWINS] = {{a.state, b.state, 0}};
    for (size_t at = 0, n = 1; at < n && queue[at].depth < tokens->most_characters; at++) {
        const struct schema_state *from_a = &a.texts->states[queue[at].a];
        const struct schema_state *from_b = &b.texts->states[queue[at].b];
        if (from_a->n_edges != from_b->n_edges)
            return false;
        for (uint32_t i = 0; i < from_a->n_edges; i++) {
            struct schema_edge to_a = from_a->edges[i], to_b = from_b->edges[i];
            if (to_a.first != to_b.first || to_a.last != to_b.last ||
                slack(tokens, a, to_a.target) != slack(tokens, b, to_b.target) ||
                !add_twins(queue, &n,
                           (struct twins){to_a.target, to_b.target, queue[at].depth + 1}))
                return false;
        }
    }
    return true;
}

/* Mark the tokens so short that they fit whatever they hold, and return that length. */
static uint32_t mark_short(const struct schema_tokens *tokens, struct schema_cursor cursor,
                           uint64_t *bits)
{
    uint32_t n_free = GGUF_MIN(cursor.texts->states[cursor.state].n_free,
                               cursor.room - GGUF_MIN(cursor.room, cursor.texts->most_needed));
    bool is_all = n_free >= tokens->most_characters;
    n_free = is_all ? MAX_BYTES : GGUF_MIN(n_free, N_LENGTHS - 1);
    const uint64_t *ready = tokens->short_ones + GGUF_MIN(n_free, N_LENGTHS) * tokens->n_words;
    for (size_t i = 0; n_free > 0 && i < tokens->n_words; i++)
        bits[i] |= ready[i];
    return n_free;
}

struct progress {
    uint32_t state, n_characters;
    int32_t code;
    int n_left; /* bytes of the character */
};

/* The bytes are known to be UTF-8. */
static bool take_byte(struct schema_cursor cursor, struct progress *at, uint8_t byte)
{
    const struct schema_state *state = &cursor.texts->states[at->state];
    if (byte < 0x80) {
        at->code = byte;
    } else if (byte < 0xc0) {
        at->code = at->code << 6 | (byte & 0x3f);
        at->n_left--;
    } else {
        at->n_left = byte >= 0xf0 ? 3 : byte >= 0xe0 ? 2 : 1;
        at->code = byte & 0x3f >> at->n_left;
    }
    const struct schema_edge *edge = schema_edge_from(state, at->code << 6 * at->n_left);
    if (edge == state->edges + state->n_edges || edge->first >> 6 * at->n_left > at->code)
        return false;
    if (at->n_left > 0)
        return at->n_characters < cursor.room;
    at->state = edge->target;
    return ++at->n_characters + cursor.texts->states[at->state].n_needed <= cursor.room;
}

bool schema_mark_in_string(const struct schema_tokens *tokens, struct schema_cursor cursor,
                           uint64_t *bits, int64_t *budget)
{
    const struct trie *trie = &tokens->tries[true];
    const struct node *nodes = (const struct node *)trie->nodes.bytes;
    uint32_t n_free = mark_short(tokens, cursor, bits);
    struct progress path[MAX_BYTES + 1];
    path[0] = (struct progress){.state = cursor.state};
    int64_t n_left = *budget;
    for (uint32_t at = n_free < cursor.room ? 0 : trie->n_nodes;
         at < trie->n_nodes && --n_left >= 0;) {
        const struct node *node = &nodes[at];
        struct progress next = path[node->depth];
        bool goes_on = node->most_characters > n_free && take_byte(cursor, &next, node->byte);
        if (goes_on) {
            path[node->depth + 1] = next;
            mark_ending(trie, node, bits);
        }
        at = goes_on ? at + 1 : node->end;
    }
    *budget = n_left;
    return n_left >= 0;
}
