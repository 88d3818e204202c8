/* Any header that parses must encode to what it was, and survive the other byte order. */
#include <assert.h>

#include "gguf/header.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t n_bytes);

static void check_other_order(const struct gguf_header *header)
{
    struct gguf_header_fields fields = header->fields;
    fields.order = fields.order == GGUF_BIG ? GGUF_LITTLE : GGUF_BIG;
    struct gguf_buf encoded = {0};
    gguf_header_encode(&fields, &encoded);
    assert(encoded.n_bytes == gguf_header_encoded_size(&fields));
    struct gguf_header *twin;
    int rc = gguf_header_parse(gguf_buf_str(&encoded), &twin, NULL);
    assert(rc == 0);
    for (size_t i = 0; i < fields.n_keys; i++)
        assert(gguf_value_equal(&fields.keys[i].value, &twin->fields.keys[i].value));
    gguf_header_unref(twin);
    gguf_buf_free(&encoded);
}

static void check_elements(const struct gguf_value *value)
{
    struct gguf_array array;
    struct gguf_value element;
    if (!gguf_value_array(value, &array))
        return;
    uint64_t n_elements = 0;
    for (; gguf_array_next(&array, &element); n_elements++)
        check_elements(&element);
    assert(n_elements == array.n_elements);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t n_bytes)
{
    struct gguf_header *header;
    struct gguf_error err;
    if (gguf_header_parse((struct gguf_str){(const char *)bytes, n_bytes}, &header, &err) < 0)
        return 0;
    struct gguf_buf encoded = {0};
    gguf_header_encode(&header->fields, &encoded);
    assert(header->fields.version == 1 || gguf_str_equal(gguf_buf_str(&encoded), header->raw));
    for (size_t i = 0; i < header->fields.n_keys; i++)
        check_elements(&header->fields.keys[i].value);
    check_other_order(header);
    gguf_buf_free(&encoded);
    gguf_header_unref(header);
    return 0;
}
