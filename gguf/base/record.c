/* Sealing and opening records. */
#include "gguf/base/record.h"

#include <sys/random.h>
#include <xxhash.h>

#define NUMBER_BYTES 8

uint64_t gguf_hash(struct gguf_str bytes, uint64_t seed)
{
    return XXH3_64bits_withSeed(bytes.bytes, bytes.n_bytes, seed);
}

uint64_t gguf_random(void)
{
    uint64_t number = 0;
    while (getrandom(&number, sizeof number, 0) < 0 && errno == EINTR)
        continue;
    return number;
}

void gguf_record_start(struct gguf_buf *out, const char *magic, uint64_t version)
{
    gguf_buf_append(out, magic, GGUF_RECORD_MAGIC_BYTES);
    gguf_record_put_number(out, version);
}

void gguf_record_put_number(struct gguf_buf *out, uint64_t number)
{
    gguf_buf_put_uint(out, number, NUMBER_BYTES, GGUF_LITTLE);
}

void gguf_record_put_string(struct gguf_buf *out, struct gguf_str string)
{
    gguf_record_put_number(out, string.n_bytes);
    gguf_buf_put(out, string);
}

int gguf_record_seal(struct gguf_buf *out, struct gguf_error *err)
{
    gguf_record_put_number(out, gguf_hash(gguf_buf_str(out), 0));
    return gguf_buf_check(out, err);
}

static struct gguf_str take(struct gguf_record_reader *reader, uint64_t n_bytes)
{
    reader->failed |= n_bytes > reader->rest.n_bytes;
    if (reader->failed)
        return (struct gguf_str){"", 0};
    struct gguf_str taken = {reader->rest.bytes, n_bytes};
    reader->rest = (struct gguf_str){taken.bytes + n_bytes, reader->rest.n_bytes - n_bytes};
    return taken;
}

uint64_t gguf_record_get_number(struct gguf_record_reader *reader)
{
    struct gguf_str bytes = take(reader, NUMBER_BYTES);
    return reader->failed ? 0 : gguf_load_uint(bytes.bytes, NUMBER_BYTES, GGUF_LITTLE);
}

struct gguf_str gguf_record_get_string(struct gguf_record_reader *reader)
{
    return take(reader, gguf_record_get_number(reader));
}

int gguf_record_open(struct gguf_str bytes, const char *magic, uint64_t newest_version,
                     struct gguf_record_reader *out, struct gguf_error *err)
{
    if (bytes.n_bytes < GGUF_RECORD_MAGIC_BYTES + 2 * NUMBER_BYTES ||
        !gguf_str_starts(bytes, magic))
        return gguf_fail_damaged(err);
    struct gguf_str sealed = {bytes.bytes, bytes.n_bytes - NUMBER_BYTES};
    *out = (struct gguf_record_reader){.rest = sealed};
    take(out, GGUF_RECORD_MAGIC_BYTES);
    out->version = gguf_record_get_number(out);
    if (out->version == 0 || out->version > newest_version)
        return gguf_fail(err, -EBADMSG, "was written by another version of ggufs");
    uint64_t checksum = gguf_load_uint(sealed.bytes + sealed.n_bytes, NUMBER_BYTES, GGUF_LITTLE);
    return checksum == gguf_hash(sealed, 0) ? 0 : gguf_fail_damaged(err);
}
