/* Diagnoses each key by itself: its name and its type. */
#include "gguf/check/exam.h"

#include "gguf/keys.h"
#include "gguf/text/lines.h"
#include "gguf/text/scalar.h"

static void check_name(const struct gguf_exam *exam, const struct gguf_key *key)
{
    if (gguf_snapshot_key(exam->snapshot, key->name) != key)
        gguf_exam_error(exam,
                        "key %s is there twice, which llama.cpp refuses; mount with -o salvage and "
                        "remove one of the two from metadata/",
                        gguf_quote(key->name).text);
    if (key->name.n_bytes == 0)
        gguf_exam_error(exam, "a key has an empty name, which llama.cpp refuses; rename or remove "
                              "it in metadata.json");
    if (!gguf_is_utf8(key->name))
        gguf_exam_warn(exam,
                       "key %s has a name that is not UTF-8, which gguf-py refuses; rename it in "
                       "metadata/",
                       gguf_quote(key->name).text);
}

static void check_type(const struct gguf_exam *exam, const struct gguf_key *key,
                       const struct gguf_known_key *known)
{
    static const char *const outcomes[] = {
        [GGUF_DEMAND_REFUSES] = "refuses the model",
        [GGUF_DEMAND_IF_USED] = "refuses the model if it reads this key",
        [GGUF_DEMAND_EXACT] = "refuses the model, or in older versions misreads it",
        [GGUF_DEMAND_MISREADS] = "misreads it",
    };
    if (gguf_key_accepts(known, &key->value))
        return;
    struct gguf_form form = gguf_form_of(&key->value);
    struct gguf_quoted needed = gguf_form_name(
        form.depth > 0 && known->per_layer.depth > 0 ? known->per_layer : known->form);
    gguf_findings_add(exam->findings,
                      known->demand == GGUF_DEMAND_IF_USED ? GGUF_WARNING : GGUF_ERROR,
                      "key %s is %s, but llama.cpp needs %s and otherwise %s; convert it with "
                      "`setfattr -n user.gguf.type -v %s` on its file, or in metadata.json",
                      gguf_quote(key->name).text, gguf_form_name(form).text, needed.text,
                      outcomes[known->demand], needed.text);
}

/* llama.cpp reads these from their text, so their type does not matter. */
static void check_sampling(const struct gguf_exam *exam, const struct gguf_key *key)
{
    struct gguf_str text;
    uint64_t bits;
    if (gguf_value_string(&key->value, &text) &&
        gguf_scalar_parse(GGUF_VALUE_F64, text, &bits, NULL) < 0)
        gguf_exam_warn(exam, "key %s is %s, which llama.cpp ignores or misreads; write a number",
                       gguf_quote(key->name).text, gguf_quote(text).text);
}

static void check_key(const struct gguf_exam *exam, const struct gguf_key *key)
{
    check_name(exam, key);
    struct gguf_array array;
    if (gguf_value_array(&key->value, &array) && array.element_type == GGUF_VALUE_ARRAY) {
        gguf_exam_error(exam, "key %s is an array of arrays, which llama.cpp refuses; remove it",
                        gguf_quote(key->name).text);
        return;
    }
    /* llama.cpp never looks at another architecture's keys. */
    struct gguf_str architecture = gguf_key_architecture(key->name);
    if (architecture.n_bytes > 0 && !gguf_str_equal(architecture, exam->architecture))
        return;
    const struct gguf_known_key *known = gguf_key_find(key->name);
    if (!known)
        return;
    check_type(exam, key, known);
    if (gguf_str_starts(key->name, "general.sampling.") && known->form.leaf != GGUF_VALUE_STRING)
        check_sampling(exam, key);
}

void gguf_check_keys(const struct gguf_exam *exam)
{
    for (size_t i = 0; i < exam->snapshot->n_keys; i++)
        check_key(exam, &exam->snapshot->keys[i]);
}
