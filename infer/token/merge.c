/* A heap of pairs merges one window of a word at a time, so that a long word costs linear time
 * and little memory.
 *
 * That is exact. A row of tokens is the result of merging if and only if each two neighbours,
 * merged alone, give themselves. So a window starts at a token found well inside the one before,
 * and if it finds that token again, the two rows join into a right one. If it does not, which
 * takes a vocabulary with very long tokens, the word starts over with a wider window. */
#include "infer/token/merge.h"

#include <stdio.h>
#include <stdlib.h>

#include "infer/token/table.h"

#define FIRST_WINDOW_BYTES 2048
#define NO_RANK UINT32_MAX

struct infer_symbol {
    uint32_t previous, next; /* offsets; the last symbol's next is the window's length */
    uint32_t rank;           /* of this one joined to the next */
};

static void heap_push(struct infer_merger *merger, uint64_t entry)
{
    size_t at = merger->n_heap++;
    for (; at > 0 && merger->heap[(at - 1) / 2] > entry; at = (at - 1) / 2)
        merger->heap[at] = merger->heap[(at - 1) / 2];
    merger->heap[at] = entry;
}

static uint64_t heap_pop(struct infer_merger *merger)
{
    uint64_t *heap = merger->heap;
    uint64_t least = heap[0], last = heap[--merger->n_heap];
    size_t at = 0;
    for (size_t child = 1; child < merger->n_heap; child = 2 * at + 1) {
        child += heap[child + 1] < heap[child];
        if (last <= heap[child])
            break;
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = last;
    return least;
}

static uint32_t pair_rank(struct infer_merger *merger, const char *left, size_t n_left,
                          size_t n_right)
{
    const struct infer_vocab *vocab = merger->vocab;
    if (!vocab->pre) {
        int32_t id = infer_vocab_find_text(vocab, (struct gguf_str){left, n_left + n_right});
        return id < 0 ? NO_RANK : vocab->tokens[id].rank;
    }
    memcpy(merger->pair, left, n_left);
    merger->pair[n_left] = ' ';
    memcpy(merger->pair + n_left + 1, left + n_left, n_right);
    int64_t rank =
        gguf_index_find(&vocab->merge_ranks, (struct gguf_str){merger->pair, n_left + 1 + n_right});
    return rank < 0 ? NO_RANK : (uint32_t)rank;
}

static void rank_symbol(struct infer_merger *merger, struct gguf_str window, uint32_t at)
{
    struct infer_symbol *symbol = &merger->symbols[at];
    symbol->rank = NO_RANK;
    if (symbol->next < window.n_bytes)
        symbol->rank = pair_rank(merger, window.bytes + at, symbol->next - at,
                                 merger->symbols[symbol->next].next - symbol->next);
    if (symbol->rank != NO_RANK)
        heap_push(merger, (uint64_t)symbol->rank << 32 | at);
}

/* Merge the whole characters among the first `limit` bytes of `text`, and return those. */
static struct gguf_str merge_window(struct infer_merger *merger, struct gguf_str text, size_t limit)
{
    struct infer_symbol *symbols = merger->symbols;
    struct gguf_str window = {text.bytes, 0};
    for (uint32_t previous = 0; window.n_bytes < text.n_bytes;) {
        uint32_t at = (uint32_t)window.n_bytes;
        uint32_t next = at + (uint32_t)infer_character_bytes(text, at);
        if (next > limit)
            break;
        symbols[at] = (struct infer_symbol){previous, next, NO_RANK};
        previous = at;
        window.n_bytes = next;
    }
    for (uint32_t at = 0; at < window.n_bytes; at = symbols[at].next)
        rank_symbol(merger, window, at);

    while (merger->n_heap) {
        uint64_t entry = heap_pop(merger);
        uint32_t at = (uint32_t)entry;
        if (symbols[at].rank != entry >> 32)
            continue; /* one of the pair has merged since */
        struct infer_symbol *right = &symbols[symbols[at].next];
        right->rank = NO_RANK;
        symbols[at].next = right->next;
        if (right->next < window.n_bytes)
            symbols[right->next].previous = at;
        rank_symbol(merger, window, at);
        if (at > 0)
            rank_symbol(merger, window, symbols[at].previous);
    }
    return window;
}

/* The token for one byte of UTF-8, or for one character of the byte alphabet. */
static int32_t fallback_token(const struct infer_vocab *vocab, struct gguf_str unit)
{
    if (vocab->byte_level)
        return infer_vocab_find_text(vocab, unit);
    char name[8];
    snprintf(name, sizeof name, "<0x%02X>", (uint8_t)unit.bytes[0]);
    int32_t id = infer_vocab_find_text(vocab, gguf_str_of(name));
    if (id < 0)
        id = infer_vocab_find_text(vocab, unit);
    /* llama.cpp's BPE drops a byte that has no token. */
    return id < 0 && !vocab->pre ? vocab->info.unknown : id;
}

static int put_symbol(const struct infer_vocab *vocab, struct gguf_str symbol,
                      struct infer_tokens *tokens, struct gguf_error *err)
{
    int32_t id = infer_vocab_find_text(vocab, symbol);
    if (id < 0 && vocab->pre_flags & PRE_PLAIN)
        id = vocab->info.unknown;
    if (id >= 0)
        return infer_tokens_add(tokens, id, err);
    int rc = 0;
    for (size_t at = 0, n_bytes; rc == 0 && at < symbol.n_bytes; at += n_bytes) {
        n_bytes = vocab->byte_level ? infer_character_bytes(symbol, at) : 1;
        id = fallback_token(vocab, (struct gguf_str){symbol.bytes + at, n_bytes});
        /* Some real vocabularies lack rare bytes; their own tokenizers drop those too. */
        if (id >= 0)
            rc = infer_tokens_add(tokens, id, err);
    }
    return rc;
}

/* Returns -EAGAIN if the window is too narrow. */
static int merge_in_windows(struct infer_merger *merger, struct gguf_str rest, size_t limit,
                            struct infer_tokens *tokens, struct gguf_error *err)
{
    const struct infer_symbol *symbols = merger->symbols;
    for (size_t n_expected = 0; rest.n_bytes;) {
        struct gguf_str window = merge_window(merger, rest, limit);
        size_t settled = window.n_bytes == rest.n_bytes ? window.n_bytes : limit - limit / 8;
        if (symbols[0].next > settled || (n_expected && symbols[0].next != n_expected))
            return -EAGAIN;
        size_t at = 0;
        for (; at < window.n_bytes && symbols[at].next <= settled; at = symbols[at].next) {
            struct gguf_str symbol = {window.bytes + at, symbols[at].next - at};
            int rc = put_symbol(merger->vocab, symbol, tokens, err);
            if (rc < 0)
                return rc;
        }
        n_expected = at < window.n_bytes ? symbols[at].next - at : 0;
        rest = (struct gguf_str){rest.bytes + at, rest.n_bytes - at};
    }
    return 0;
}

static int reserve(struct infer_merger *merger, size_t capacity, struct gguf_error *err)
{
    if (capacity <= merger->capacity)
        return 0;
    infer_merger_free(merger);
    merger->symbols = calloc(capacity, sizeof *merger->symbols);
    merger->heap = calloc(3 * capacity, sizeof *merger->heap);
    merger->pair = malloc(capacity + 1);
    if (!merger->symbols || !merger->heap || !merger->pair)
        return gguf_fail_memory(err);
    merger->capacity = capacity;
    return 0;
}

int infer_merge(struct infer_merger *merger, struct gguf_str word, struct infer_tokens *tokens,
                struct gguf_error *err)
{
    size_t n_before = tokens->n_ids;
    int rc = -EAGAIN;
    for (size_t limit = FIRST_WINDOW_BYTES; rc == -EAGAIN; limit *= 2) {
        tokens->n_ids = n_before;
        rc = reserve(merger, limit, err);
        if (rc == 0)
            rc = merge_in_windows(merger, word, limit, tokens, err);
    }
    return rc;
}

void infer_merger_free(struct infer_merger *merger)
{
    free(merger->symbols);
    free(merger->heap);
    free(merger->pair);
    *merger = (struct infer_merger){.vocab = merger->vocab};
}
