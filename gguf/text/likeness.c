/* A bounded edit distance. */
#include "gguf/text/likeness.h"

#include <ctype.h>

static bool same_at(struct gguf_str a, size_t i, struct gguf_str b, size_t j)
{
    return i < a.n_bytes && j < b.n_bytes &&
           tolower((unsigned char)a.bytes[i]) == tolower((unsigned char)b.bytes[j]);
}

static struct gguf_str after(struct gguf_str text, size_t n_bytes)
{
    n_bytes = GGUF_MIN(n_bytes, text.n_bytes);
    return (struct gguf_str){text.bytes + n_bytes, text.n_bytes - n_bytes};
}

bool gguf_is_near(struct gguf_str a, struct gguf_str b, unsigned max_typos)
{
    size_t i = 0;
    while (same_at(a, i, b, i))
        i++;
    if (i == a.n_bytes && i == b.n_bytes)
        return true;
    if (max_typos-- == 0)
        return false;
    return gguf_is_near(after(a, i + 1), after(b, i + 1), max_typos) ||
           gguf_is_near(after(a, i + 1), after(b, i), max_typos) ||
           gguf_is_near(after(a, i), after(b, i + 1), max_typos) ||
           (same_at(a, i, b, i + 1) && same_at(a, i + 1, b, i) &&
            gguf_is_near(after(a, i + 2), after(b, i + 2), max_typos));
}
