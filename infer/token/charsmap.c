/* The key holds a length of 4 bytes, a trie of that length, and strings that end in a zero byte.
 *
 * The trie is a double array of little-endian units. A node's children lie at its base XOR their
 * byte, and each has that byte as its label, which tells it from a stranger. A node where a text
 * ends has the offset of its replacement in the unit at its base. Any unit may be wrong, so each
 * index is checked as it is used. */
#include "infer/token/charsmap.h"

#include "infer/token/table.h"

#define KEY TOKENIZER_KEY("precompiled_charsmap")
#define UNIT_BYTES 4
#define IS_VALUE (1U << 31)
#define HAS_VALUE (1U << 8)
#define HAS_FAR_BASE (1U << 9)
#define LABEL (IS_VALUE | 0xff)

#define MAX_WHOLE_GRAPHEME_BYTES 5

static bool are_short_strings(struct gguf_str strings)
{
    size_t n_open = 0;
    for (size_t i = 0; i < strings.n_bytes && n_open <= INFER_MAX_REPLACEMENT_BYTES; i++)
        n_open = strings.bytes[i] ? n_open + 1 : 0;
    return n_open == 0;
}

int infer_charsmap_read(struct infer_charsmap *map, const struct gguf_snapshot *snapshot,
                        struct gguf_error *err)
{
    const struct gguf_value *value = gguf_snapshot_value(snapshot, KEY);
    struct gguf_array array = {0};
    if (!value || (gguf_value_array(value, &array) && array.n_elements == 0))
        return 0;
    size_t n_bytes = array.n_elements;
    if (n_bytes >= UNIT_BYTES &&
        (array.element_type == GGUF_VALUE_U8 || array.element_type == GGUF_VALUE_I8)) {
        gguf_buf_append(&map->bytes, array.rest.bytes, n_bytes);
        if (map->bytes.failed)
            return gguf_fail_memory(err);
        uint64_t end = UNIT_BYTES + gguf_load_uint(map->bytes.bytes, UNIT_BYTES, GGUF_LITTLE);
        if (end < n_bytes) {
            map->n_units = end / UNIT_BYTES - 1;
            map->replacements = (struct gguf_str){map->bytes.bytes + end, n_bytes - end};
        }
    }
    if (map->n_units > 0 && are_short_strings(map->replacements))
        return 0;
    return gguf_fail(err, -EBADMSG,
                     KEY " is not a trie and its replacements of at most %d bytes; copy it from a "
                         "sound file of this model",
                     INFER_MAX_REPLACEMENT_BYTES);
}

void infer_charsmap_free(struct infer_charsmap *map)
{
    gguf_buf_free(&map->bytes);
}

/* Past the end is a unit that no byte matches and whose value is no offset. */
static uint32_t unit_at(const struct infer_charsmap *map, uint32_t index)
{
    if (index >= map->n_units)
        return UINT32_MAX;
    return gguf_load_uint(map->bytes.bytes + UNIT_BYTES * ((size_t)index + 1), UNIT_BYTES,
                          GGUF_LITTLE);
}

static uint32_t base_of(uint32_t index, uint32_t unit)
{
    return index ^ (unit >> 10 << (unit & HAS_FAR_BASE ? 8 : 0));
}

/* The replacement of the shortest start of `text` that has one, or NULL. */
static const char *find(const struct infer_charsmap *map, struct gguf_str text)
{
    uint32_t base = base_of(0, unit_at(map, 0));
    for (size_t i = 0; i < text.n_bytes && text.bytes[i]; i++) {
        uint32_t byte = (uint8_t)text.bytes[i], unit = unit_at(map, base ^ byte);
        if ((unit & LABEL) != byte)
            break;
        base = base_of(base ^ byte, unit);
        uint32_t offset = unit & HAS_VALUE ? unit_at(map, base) & ~IS_VALUE : UINT32_MAX;
        if (offset < map->replacements.n_bytes)
            return map->replacements.bytes + offset;
    }
    return NULL;
}

static struct gguf_str take_grapheme(struct gguf_str *text)
{
    const char *start = text->bytes;
    int32_t state = 0, before = infer_take_character(text);
    while (text->n_bytes > 0) {
        struct gguf_str rest = *text;
        int32_t next = infer_take_character(&rest);
        if (utf8proc_grapheme_break_stateful(before, next, &state))
            break;
        before = next;
        *text = rest;
    }
    return (struct gguf_str){start, text->bytes - start};
}

/* SentencePiece itself replaces the longest match. Embedding models were tuned with Hugging Face's
 * tokenizers, which replaces a short grapheme whole, and any other character by character. */
void infer_charsmap_take(const struct infer_charsmap *map, struct gguf_str *text,
                         struct gguf_buf *out)
{
    struct gguf_str grapheme = take_grapheme(text);
    const char *whole = grapheme.n_bytes <= MAX_WHOLE_GRAPHEME_BYTES ? find(map, grapheme) : NULL;
    if (whole)
        gguf_buf_puts(out, whole);
    while (!whole && grapheme.n_bytes > 0) {
        char bytes[4];
        struct gguf_str character = {
            bytes, utf8proc_encode_char(infer_take_character(&grapheme), (uint8_t *)bytes)};
        const char *replacement = find(map, character);
        gguf_buf_put(out, replacement ? gguf_str_of(replacement) : character);
    }
}
