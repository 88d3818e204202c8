/* The table of known keys and the types that llama.cpp demands of them. */
#ifndef GGUF_KEYS_H
#define GGUF_KEYS_H

#include "gguf/form.h"

/* Ours, after the architecture's name: where sentence-transformers cuts an input. llama.cpp wants
 * context_length to be the count of learned positions. */
#define GGUF_FIELD_MAX_INPUT "max_seq_length"
#define GGUF_KEY_ARCHITECTURE "general.architecture"

/* What llama.cpp does when the key has another type. */
enum gguf_key_demand {
    GGUF_DEMAND_NONE,     /* nothing: it only describes the model, or is read as text */
    GGUF_DEMAND_REFUSES,  /* it does not load the model */
    GGUF_DEMAND_IF_USED,  /* the same, but only some architectures or tokenizers read the key */
    GGUF_DEMAND_EXACT,    /* it refuses even another sign; older versions misread the value */
    GGUF_DEMAND_MISREADS, /* it loads the model and ignores or misreads the value */
};

struct gguf_known_key {
    /* Names, divided by blanks. A leading "A." stands for the architecture's name, and a '*' for
     * any text. */
    const char *patterns;
    struct gguf_form form;
    enum gguf_key_demand demand;
    /* The form that the key may have instead, with an element for each layer; else depth 0. */
    struct gguf_form per_layer;
    /* A form that it reads as well, though a new key never gets it; else {0}. */
    struct gguf_form other;
};

/* Ends with a row that has no patterns. The first match wins. */
extern const struct gguf_known_key gguf_known_keys[];

/* For any list of names that is divided by blanks, where a '*' stands for any text. */
bool gguf_patterns_next(const char **patterns, struct gguf_str *pattern);
bool gguf_patterns_match(const char *patterns, struct gguf_str name);

/* The first part of a name, or nothing if that is one such as "general". */
struct gguf_str gguf_key_architecture(struct gguf_str name);

/* Whether llama.cpp takes a model with this general.name for Phi-3, and so tokenizes otherwise. */
bool gguf_name_is_phi3(struct gguf_str name);

/* NULL if the key is not known. */
const struct gguf_known_key *gguf_key_find(struct gguf_str name);

/* Whether llama.cpp reads `value` rightly as this key. */
bool gguf_key_accepts(const struct gguf_known_key *known, const struct gguf_value *value);

#endif
