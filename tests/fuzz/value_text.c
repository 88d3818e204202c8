/* Text and JSON as users save them. The first line names a type, and the rest is the text.
 * Whatever is accepted must survive being printed and read again, in both forms, and no draft of
 * it may be refused on the way. */
#include <assert.h>

#include "gguf/header.h"
#include "gguf/text/json.h"
#include "gguf/text/lines.h"
#include "gguf/text/text.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t n_bytes);

static void check_refusal(int rc, const struct gguf_error *err)
{
    assert(rc == -EBADMSG || rc == -ERANGE || rc == -EFBIG);
    assert(gguf_is_utf8(gguf_str_of(err->message)) && !strpbrk(err->message, "\n\r\033"));
}

/* Cuts the text as a writer's buffer would. */
static size_t next_cut(struct gguf_str text, size_t n_written)
{
    return GGUF_MIN(text.n_bytes, n_written + 1 + text.n_bytes / 16);
}

static void check_text(const struct gguf_key *key)
{
    struct gguf_error err;
    struct gguf_buf printed = {0};
    gguf_text_render(&key->value, &printed);
    struct gguf_str text = gguf_buf_str(&printed);
    struct gguf_owned_value again = {0};
    int rc = gguf_text_parse(key->name, &key->value, text, &again, &err);
    assert(rc == 0 && gguf_value_equal(&again.value, &key->value));
    /* A lone number comes in one write. */
    bool is_long = gguf_value_traits[key->value.type].width == 0;
    for (size_t n_written = 0; n_written < text.n_bytes;) {
        struct gguf_str draft = {text.bytes, is_long ? next_cut(text, n_written) : text.n_bytes};
        rc = gguf_text_check(key->name, &key->value, draft, n_written, &err);
        assert(rc == 0);
        n_written = draft.n_bytes;
    }
    gguf_buf_free(&again.storage);
    gguf_buf_free(&printed);
}

static void check_json(const struct gguf_key *keys, size_t n_keys)
{
    struct gguf_error err;
    struct gguf_buf printed = {0};
    struct gguf_key_list again = {0};
    int rc = gguf_json_render(keys, n_keys, &printed, &err);
    assert(rc == 0);
    struct gguf_str text = gguf_buf_str(&printed);
    rc = gguf_json_parse(text, NULL, 0, &again, &err);
    assert(rc == 0 && again.n_keys == n_keys);
    for (size_t i = 0; i < n_keys; i++)
        assert(gguf_str_equal(again.keys[i].name, keys[i].name) &&
               gguf_value_equal(&again.keys[i].value, &keys[i].value));
    for (size_t n_written = 0; n_written < text.n_bytes;) {
        struct gguf_str draft = {text.bytes, next_cut(text, n_written)};
        rc = gguf_json_check(draft, n_written, NULL, 0, &err);
        assert(rc == 0);
        n_written = draft.n_bytes;
    }
    gguf_key_list_free(&again);
    gguf_buf_free(&printed);
}

/* A model that holds the key must open again. */
static void check_storable(const struct gguf_key *key)
{
    struct gguf_key renamed = {gguf_str_of("key"), key->value};
    struct gguf_header_fields fields = {.version = 3, .n_keys = 1, .keys = &renamed};
    struct gguf_buf encoded = {0};
    gguf_header_encode(&fields, &encoded);
    struct gguf_header *header;
    int rc = gguf_header_parse(gguf_buf_str(&encoded), &header, NULL);
    assert(rc == 0 && header->raw.n_bytes == encoded.n_bytes);
    gguf_header_unref(header);
    gguf_buf_free(&encoded);
}

static void check_key(const struct gguf_key *key)
{
    check_storable(key);
    check_text(key);
    check_json(key, 1);
}

static void try_conversion(const struct gguf_key *key, struct gguf_str type_name)
{
    struct gguf_error err;
    struct gguf_owned_value converted = {0};
    int rc = gguf_text_convert(key->name, &key->value, type_name, &converted, &err);
    if (rc == 0)
        check_key(&(struct gguf_key){key->name, converted.value});
    else
        check_refusal(rc, &err);
    gguf_buf_free(&converted.storage);
}

/* The first line serves as the key's name too, so that known keys are tried. */
static void try_text(struct gguf_str first_line, struct gguf_str text)
{
    struct gguf_error err;
    struct gguf_owned_value parsed = {0};
    int rc = gguf_text_check(first_line, NULL, text, 0, &err);
    if (rc < 0)
        check_refusal(rc, &err);
    rc = gguf_text_parse(first_line, NULL, text, &parsed, &err);
    if (rc == 0) {
        struct gguf_key key = {first_line, parsed.value};
        check_key(&key);
        try_conversion(&key, first_line);
    } else {
        check_refusal(rc, &err);
    }
    gguf_buf_free(&parsed.storage);
}

static void try_json(struct gguf_str type_name, struct gguf_str text)
{
    struct gguf_error err;
    struct gguf_key_list list = {0};
    int rc = gguf_json_parse(text, NULL, 0, &list, &err);
    if (rc == 0)
        check_json(list.keys, list.n_keys);
    else
        check_refusal(rc, &err);
    for (size_t i = 0; rc == 0 && i < list.n_keys; i++) {
        check_key(&list.keys[i]);
        try_conversion(&list.keys[i], type_name);
    }
    gguf_key_list_free(&list);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t n_bytes)
{
    struct gguf_str text = {(const char *)bytes, n_bytes}, first_line;
    if (!gguf_line_next(&text, &first_line))
        return 0;
    try_text(first_line, text);
    try_json(first_line, text);
    return 0;
}
