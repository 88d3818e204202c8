/* Failing once, and gathering keys. */
#include "gguf/import/conversion.h"

#include <stdarg.h>
#include <stdio.h>

#include "gguf/base/half.h"

void gguf_refuse(struct gguf_conversion *conversion, int code, const char *format, ...)
{
    if (conversion->rc < 0)
        return;
    struct gguf_error cause;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause.message, sizeof cause.message, format, arguments);
    va_end(arguments);
    conversion->rc =
        gguf_fail(conversion->err, code, "%s: %s", conversion->folder->address, cause.message);
}

bool gguf_need_memory(struct gguf_conversion *conversion, bool is_there)
{
    if (!is_there && conversion->rc == 0)
        conversion->rc = gguf_fail_memory(conversion->err);
    return is_there;
}

struct gguf_buf *gguf_add_key(struct gguf_conversion *conversion, const char *name,
                              enum gguf_value_type type)
{
    struct gguf_buf *bytes = &conversion->key_bytes;
    size_t start = bytes->n_bytes;
    if (name[0] == '.')
        gguf_buf_puts(bytes, conversion->class->architecture);
    gguf_buf_puts(bytes, name);
    /* Until the keys are finished, a payload's length is where it starts. */
    struct gguf_key key = {{NULL, bytes->n_bytes - start}, {type, {NULL, bytes->n_bytes}}};
    gguf_buf_append(&conversion->keys, &key, sizeof key);
    return bytes;
}

const struct gguf_key *gguf_finish_keys(struct gguf_conversion *conversion, size_t *n_keys)
{
    struct gguf_key *keys = (struct gguf_key *)conversion->keys.bytes;
    bool is_whole = !conversion->keys.failed && !conversion->key_bytes.failed;
    *n_keys = gguf_need_memory(conversion, is_whole) ? conversion->keys.n_bytes / sizeof *keys : 0;
    size_t end = conversion->key_bytes.n_bytes;
    for (size_t i = *n_keys; i-- > 0;) {
        size_t start = keys[i].value.payload.n_bytes;
        keys[i].value.payload = (struct gguf_str){conversion->key_bytes.bytes + start, end - start};
        end = start - keys[i].name.n_bytes;
        keys[i].name.bytes = conversion->key_bytes.bytes + end;
    }
    return keys;
}

void gguf_add_count(struct gguf_conversion *conversion, const char *name, uint32_t count)
{
    gguf_put_bits(gguf_add_key(conversion, name, GGUF_VALUE_U32), GGUF_VALUE_U32, count);
}

void gguf_add_real(struct gguf_conversion *conversion, const char *name, double number)
{
    gguf_put_bits(gguf_add_key(conversion, name, GGUF_VALUE_F32), GGUF_VALUE_F32,
                  gguf_bits_of_float((float)number));
}

void gguf_add_flag(struct gguf_conversion *conversion, const char *name, bool flag)
{
    gguf_put_bits(gguf_add_key(conversion, name, GGUF_VALUE_BOOL), GGUF_VALUE_BOOL, flag);
}

void gguf_add_text(struct gguf_conversion *conversion, const char *name, struct gguf_str text)
{
    gguf_put_string(gguf_add_key(conversion, name, GGUF_VALUE_STRING), text);
}
