/* Diagnoses each key by itself: its name and its type. */
#include "gguf/check/exam.h"

#include "gguf/check/typos.h"
#include "gguf/keys.h"
#include "gguf/text/lines.h"
#include "gguf/text/scalar.h"
#include "gguf/text/text.h"

static void report_repeat(const struct gguf_exam *exam, const struct gguf_key *first,
                          const struct gguf_key *key)
{
    gguf_exam_error(exam,
                    "key %s is there twice, which llama.cpp refuses; mount with -o salvage and "
                    "remove one of the two from metadata/",
                    gguf_quote(key->name).text);
    if (!exam->findings->latest || !gguf_value_equal(&first->value, &key->value))
        return;
    size_t nth = 0;
    for (; first < key; first++)
        nth += gguf_str_equal(first->name, key->name);
    gguf_findings_cure(exam->findings, "removed a copy of key %s", gguf_quote(key->name).text);
    gguf_findings_change(exam->findings,
                         (struct gguf_change){GGUF_REMOVE_KEY, key->name, .nth = nth});
}

static void check_typo(const struct gguf_exam *exam, const struct gguf_key *key)
{
    struct gguf_guess guess = gguf_guess_key(exam->snapshot, key->name);
    struct gguf_str meant = gguf_str_of(guess.name), owner = gguf_key_architecture(key->name);
    bool is_foreign =
        gguf_key_find(key->name) && owner.n_bytes > 0 && !gguf_str_equal(owner, exam->architecture);
    /* If it is general.architecture that is wrong, all the keys are near. */
    if (guess.n_near == 0 || (is_foreign && !gguf_exam_field(exam, "block_count")))
        return;
    bool is_taken = gguf_snapshot_key(exam->snapshot, meant);
    gguf_exam_warn(
        exam,
        "key %s is unknown, so llama.cpp ignores it; did you mean %s? If so, mv it %s that name",
        gguf_quote(key->name).text, gguf_quote(meant).text, is_taken ? "onto" : "to");
    /* Publishers coin names for tokens that differ by a letter, such as boi and bos. */
    if (is_taken || is_foreign || guess.n_near > 1 || gguf_str_ends(key->name, "_token_id"))
        return;
    gguf_findings_cure(exam->findings, "renamed key %s to %s", gguf_quote(key->name).text,
                       gguf_quote(meant).text);
    gguf_findings_change(exam->findings,
                         (struct gguf_change){GGUF_RENAME_KEY, key->name, .value.payload = meant});
}

static void check_name(const struct gguf_exam *exam, const struct gguf_key *key)
{
    const struct gguf_key *first = gguf_snapshot_key(exam->snapshot, key->name);
    if (first != key)
        report_repeat(exam, first, key);
    if (key->name.n_bytes == 0)
        gguf_exam_error(exam, "a key has an empty name, which llama.cpp refuses; rename or remove "
                              "it in metadata.json");
    if (!gguf_is_utf8(key->name))
        gguf_exam_warn(exam,
                       "key %s has a name that is not UTF-8, which gguf-py refuses; rename it in "
                       "metadata/",
                       gguf_quote(key->name).text);
}

/* Whether llama.cpp reads, of this very file, a key that only some architectures have. */
static bool is_read(const struct gguf_exam *exam, const struct gguf_key *key)
{
    struct gguf_str name = key->name;
    size_t n_prefix = gguf_key_architecture(name).n_bytes;
    struct gguf_str field = {name.bytes + n_prefix + 1, name.n_bytes - n_prefix - 1};
    if (exam->role != GGUF_LANGUAGE_MODEL)
        return gguf_patterns_match("adapter.* general.type clip.* imatrix.chunk_*", name);
    /* b9222 passes over an array here, unless the architecture needs one. */
    if (exam->demands && key->value.type == GGUF_VALUE_ARRAY && gguf_str_ends(name, "_pattern"))
        return gguf_patterns_match(exam->demands->required_fields, field);
    return n_prefix > 0 && gguf_demands_read(exam->demands, field);
}

/* The value stays what it is, so there is nothing to choose, unless it does not fit the type. */
static void convert(const struct gguf_exam *exam, const struct gguf_key *key, struct gguf_form form)
{
    struct gguf_owned_value converted = {0};
    struct gguf_error err;
    struct gguf_quoted type = gguf_form_name(form);
    /* Any number can be written as text, but is no name or template for that. */
    if (form.leaf != GGUF_VALUE_STRING && gguf_snapshot_key(exam->snapshot, key->name) == key &&
        gguf_text_convert(key->name, &key->value, gguf_str_of(type.text), &converted, &err) == 0) {
        gguf_findings_cure(exam->findings, "converted key %s to %s", gguf_quote(key->name).text,
                           type.text);
        gguf_findings_change(exam->findings, (struct gguf_change){GGUF_SET_KEY, key->name,
                                                                  .value = converted.value});
    }
    gguf_buf_free(&converted.storage);
}

static void check_type(const struct gguf_exam *exam, const struct gguf_key *key,
                       const struct gguf_known_key *known)
{
    struct gguf_form form = gguf_form_of(&key->value);
    struct gguf_form needed =
        form.depth > 0 && known->per_layer.depth > 0 ? known->per_layer : known->form;
    enum gguf_severity severity = GGUF_WARNING;
    const char *outcome;
    if (gguf_key_accepts(known, &key->value)) {
        if (known->demand != GGUF_DEMAND_EXACT || gguf_form_equal(form, needed))
            return;
        outcome = "misreads it in b9222, though the current one takes it";
    } else if (known->demand == GGUF_DEMAND_EXACT && form.depth == 1 &&
               (form.leaf == GGUF_VALUE_U32 ||
                (needed.leaf == GGUF_VALUE_F32 && form.leaf != GGUF_VALUE_STRING))) {
        outcome = "refuses the model, though b9222 still loads it";
    } else if (known->demand == GGUF_DEMAND_IF_USED && !is_read(exam, key)) {
        outcome = "refuses the model if it reads this key";
    } else {
        severity = GGUF_ERROR;
        outcome = known->demand == GGUF_DEMAND_MISREADS ? "misreads it"
                  : known->demand == GGUF_DEMAND_EXACT
                      ? "refuses the model, or in older versions misreads it"
                      : "refuses the model";
    }
    gguf_findings_add(exam->findings, severity,
                      "key %s is %s, but llama.cpp needs %s and otherwise %s; convert it with "
                      "`setfattr -n user.gguf.type -v %s` on its file, or in metadata.json",
                      gguf_quote(key->name).text, gguf_form_name(form).text,
                      gguf_form_name(needed).text, outcome, gguf_form_name(needed).text);
    convert(exam, key, needed);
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
    check_typo(exam, key);
    struct gguf_array array;
    if (gguf_value_array(&key->value, &array) && array.element_type == GGUF_VALUE_ARRAY) {
        gguf_exam_error(exam, "key %s is an array of arrays, which llama.cpp refuses; remove it",
                        gguf_quote(key->name).text);
        return;
    }
    /* llama.cpp never looks at another architecture's keys. */
    struct gguf_str architecture = gguf_key_architecture(key->name);
    if (architecture.n_bytes > 0 && !gguf_str_equal(architecture, exam->architecture) &&
        exam->role != GGUF_IMPORTANCE_MATRIX)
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
