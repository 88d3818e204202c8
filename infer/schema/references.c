/* The document as a whole: its draft, its size, and where a $ref leads within it. */
#include <ctype.h>
#include <stdlib.h>

#include "infer/schema/shape.h"

/* A schema with an address of its own, or with an anchor within a base. */
struct schema_name {
    const struct schema_name *next;
    struct gguf_str name;
    const json_t *base; /* NULL for an address */
    const json_t *schema;
};

/* Cut `text` at the first `mark`, and return what follows that. */
static struct gguf_str split(struct gguf_str *text, char mark)
{
    const char *found = memchr(text->bytes, mark, text->n_bytes);
    const char *end = text->bytes + text->n_bytes;
    if (!found)
        return (struct gguf_str){end, 0};
    text->n_bytes = (size_t)(found - text->bytes);
    return (struct gguf_str){found + 1, (size_t)(end - found - 1)};
}

static void add_name(struct schema_reader *reader, struct gguf_str name, const json_t *base,
                     const json_t *schema)
{
    struct schema_name named = {reader->names, name, base, schema};
    if (name.n_bytes > 0)
        reader->names = schema_copy(&reader->build->kept, &named, sizeof named);
}

static void survey(struct schema_reader *reader, const json_t *json, const json_t *base,
                   size_t depth)
{
    schema_charge(reader->build, 8 + json_string_length(json) / 8);
    if (depth > SCHEMA_MAX_DEPTH)
        schema_fail(reader->build, -EFBIG, "nests more than %d levels; move parts to $defs",
                    SCHEMA_MAX_DEPTH);
    const json_t *id = json_object_get(json, reader->draft <= 4 ? "id" : "$id");
    bool refers = json_object_get(json, "$ref");
    if (json_is_string(id) && !(refers && reader->draft <= 7)) {
        struct gguf_str address = schema_string(id);
        struct gguf_str anchor = split(&address, '#');
        base = address.n_bytes > 0 && anchor.n_bytes == 0 ? json : base;
        add_name(reader, address, NULL, base);
        add_name(reader, anchor, base, json);
    }
    add_name(reader, schema_string(json_object_get(json, "$anchor")), base, json);
    if (refers)
        schema_enter(&reader->bases, &json, sizeof(json_t *))->value = (void *)base;
    for (size_t i = 0; i < json_array_size(json); i++)
        survey(reader, json_array_get(json, i), base, depth + 1);
    SCHEMA_EACH_MEMBER (json, member)
        survey(reader, json_object_iter_value(member), base, depth + 1);
}

void schema_survey(struct schema_reader *reader)
{
    static const char mark[] = "/draft-";
    const json_t *root = reader->build->root;
    const char *dialect = json_string_value(json_object_get(root, "$schema"));
    const char *number = dialect ? strstr(dialect, mark) : NULL;
    reader->draft = number ? (int)strtol(number + strlen(mark), NULL, 10) : 2020;
    survey(reader, root, root, 0);
}

/* An address may be relative, so its end is enough. */
static const json_t *find_name(struct schema_reader *reader, struct gguf_str name,
                               const json_t *base)
{
    const json_t *found = NULL;
    for (const struct schema_name *known = reader->names; known; known = known->next) {
        schema_charge(reader->build, 1 + name.n_bytes / 16);
        if (known->base != base || known->name.n_bytes < name.n_bytes)
            continue;
        size_t start = known->name.n_bytes - name.n_bytes;
        if (memcmp(known->name.bytes + start, name.bytes, name.n_bytes) != 0)
            continue;
        if (start == 0)
            return known->schema;
        if (!base && known->name.bytes[start - 1] == '/')
            found = known->schema;
    }
    return found;
}

/* Take one step of a JSON pointer, as a URI spells it. */
static const json_t *descend(struct schema_reader *reader, const json_t *json, struct gguf_str step)
{
    char *name = schema_allocate(&reader->build->kept, step.n_bytes + 1, 1);
    size_t n = 0;
    for (const char *at = step.bytes, *end = at + step.n_bytes; at < end; at++) {
        if (*at == '%' && end - at > 2 && isxdigit((uint8_t)at[1]) && isxdigit((uint8_t)at[2])) {
            name[n++] = (char)strtol((char[]){at[1], at[2], 0}, NULL, 16);
            at += 2;
        } else if (*at == '~' && end - at > 1) {
            name[n++] = *++at == '1' ? '/' : '~';
        } else {
            name[n++] = *at;
        }
    }
    if (json_is_array(json) && n > 0 && strspn(name, "0123456789") == n)
        return json_array_get(json, strtoul(name, NULL, 10));
    return json_object_getn(json, name, n);
}

struct schema_set schema_read_reference(const struct schema_keyword *keyword)
{
    struct schema_reader *reader = keyword->reader;
    schema_expect(keyword, json_is_string(keyword->value), "a string like \"#/$defs/NAME\"");
    struct gguf_str address = schema_string(keyword->value);
    struct gguf_str rest = split(&address, '#');
    const json_t *target =
        address.n_bytes > 0
            ? find_name(reader, address, NULL)
            : schema_enter(&reader->bases, &keyword->schema, sizeof(json_t *))->value;
    if (!target)
        schema_fail(reader->build, -ENOTSUP,
                    "leads to another document, %s, which is never fetched; copy that into $defs",
                    gguf_quote(address).text);
    if (rest.n_bytes > 0 && *rest.bytes != '/') {
        target = find_name(reader, rest, target);
        rest.n_bytes = 0;
    }
    while (rest.n_bytes > 0) {
        struct gguf_str step = {rest.bytes + 1, rest.n_bytes - 1};
        split(&step, '/');
        rest = (struct gguf_str){step.bytes + step.n_bytes, rest.n_bytes - step.n_bytes - 1};
        target = descend(reader, target, step);
    }
    if (!target)
        schema_fail(reader->build, -EBADMSG,
                    "leads to %s, which is not there; add it or correct the name",
                    gguf_quote(schema_string(keyword->value)).text);
    return schema_read(reader, schema_inner(keyword, target, keyword->is_negated));
}
