/* Comparing a name with each in the table of known keys. */
#include "gguf/check/typos.h"

#include "gguf/keys.h"
#include "gguf/text/likeness.h"

struct gguf_guess gguf_guess_key(const struct gguf_snapshot *snapshot, struct gguf_str name)
{
    struct gguf_guess guess = {0};
    struct gguf_str architecture = {"", 0};
    gguf_value_string(gguf_snapshot_value(snapshot, GGUF_KEY_ARCHITECTURE), &architecture);
    for (const struct gguf_known_key *known = gguf_known_keys; known->patterns; known++) {
        const char *patterns = known->patterns;
        for (struct gguf_str pattern; gguf_patterns_next(&patterns, &pattern);) {
            bool is_field = pattern.bytes[0] == 'A';
            size_t n_prefix = is_field ? architecture.n_bytes : 0;
            char text[sizeof guess.name];
            struct gguf_str candidate = {text, n_prefix + pattern.n_bytes - is_field};
            if (candidate.n_bytes >= sizeof text || candidate.n_bytes + 1 - name.n_bytes > 2 ||
                memchr(pattern.bytes, '*', pattern.n_bytes))
                continue;
            *(char *)mempcpy(mempcpy(text, architecture.bytes, n_prefix), pattern.bytes + is_field,
                             pattern.n_bytes - is_field) = '\0';
            if (gguf_str_equal(name, candidate))
                return (struct gguf_guess){0};
            if (gguf_is_near(name, candidate, 1) && guess.n_near++ == 0)
                memcpy(guess.name, text, candidate.n_bytes + 1);
        }
    }
    return guess;
}
