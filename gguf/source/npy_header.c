/* An NPY header: a magic, a version, a length, and a Python dictionary with three keys. */
#include <ctype.h>

#include "gguf/source/npy_file.h"

#define MAGIC "\x93NUMPY"
#define MAGIC_BYTES 6
#define AS_NUMBERS "save numbers, as in numpy.save(path, array.astype('float32'))"

static bool take(struct gguf_str *rest, const char *word)
{
    *rest = gguf_str_trim(*rest);
    if (!gguf_str_starts(*rest, word))
        return false;
    *rest = (struct gguf_str){rest->bytes + strlen(word), rest->n_bytes - strlen(word)};
    return true;
}

static bool take_string(struct gguf_str *rest, struct gguf_str *out)
{
    if (!take(rest, "'") && !take(rest, "\""))
        return false;
    const char *end = memchr(rest->bytes, rest->bytes[-1], rest->n_bytes);
    if (!end)
        return false;
    *out = (struct gguf_str){rest->bytes, end - rest->bytes};
    *rest = (struct gguf_str){end + 1, rest->n_bytes - out->n_bytes - 1};
    return true;
}

static bool take_number(struct gguf_str *rest, uint64_t *out)
{
    *rest = gguf_str_trim(*rest);
    size_t n_before = rest->n_bytes;
    for (*out = 0;
         rest->n_bytes > 0 && isdigit((unsigned char)*rest->bytes) && *out <= GGUF_MAX_EXTENT;
         rest->n_bytes--)
        *out = 10 * *out + *rest->bytes++ - '0';
    return rest->n_bytes < n_before;
}

static bool take_shape(struct gguf_str *rest, struct gguf_npy *npy)
{
    /* Zeros are left out, as in a GGUF header. */
    uint64_t product = 1, dim;
    npy->n_dims = 0;
    npy->n_elements = 1;
    for (bool goes_on = take(rest, "("); goes_on && take_number(rest, &dim);
         goes_on = take(rest, ",")) {
        if (npy->n_dims == GGUF_MAX_DIMS || dim > GGUF_MAX_EXTENT / product)
            return false;
        product *= GGUF_MAX(dim, 1);
        npy->n_elements *= dim;
        memmove(npy->dims + 1, npy->dims, npy->n_dims++ * sizeof dim);
        npy->dims[0] = dim;
        take(rest, "L"); /* Python 2 */
    }
    return take(rest, ")");
}

static int parse_type(struct gguf_str code, struct gguf_npy *npy, struct gguf_error *err)
{
    struct gguf_str rest = code;
    npy->order = take(&rest, "<") ? GGUF_LITTLE : take(&rest, ">") ? GGUF_BIG : GGUF_HOST_ORDER;
    if (!take(&rest, "|"))
        take(&rest, "=");
    if (take(&rest, "O"))
        return gguf_fail(err, -EINVAL,
                         "the array holds pickled objects, which are never loaded; " AS_NUMBERS);
    uint64_t width = 0;
    npy->kind = take(&rest, "f")   ? 'f'
                : take(&rest, "i") ? 'i'
                : take(&rest, "u") ? 'u'
                : take(&rest, "b") ? 'b'
                                   : 0;
    bool is_real = npy->kind && take_number(&rest, &width) && rest.n_bytes == 0;
    npy->width = width;
    if (is_real && (width == 2 || width == 4 || width == 8 ||
                    width == (npy->kind == 'f' ? sizeof(long double) : 1)))
        return 0;
    return gguf_fail(err, -EINVAL, "the array's dtype %s is not a real number's; " AS_NUMBERS,
                     gguf_quote(code).text);
}

static int parse_dictionary(struct gguf_str rest, struct gguf_npy *npy, struct gguf_error *err)
{
    struct gguf_str key, code = {0};
    bool has_order = false, has_shape = false, is_valid = take(&rest, "{");
    for (bool goes_on = is_valid; goes_on && take_string(&rest, &key);
         goes_on = is_valid && take(&rest, ",")) {
        is_valid = take(&rest, ":");
        if (gguf_str_is(key, "descr") && take(&rest, "["))
            return gguf_fail(err, -EINVAL, "the array holds records; " AS_NUMBERS);
        if (gguf_str_is(key, "descr"))
            is_valid &= take_string(&rest, &code);
        else if (gguf_str_is(key, "fortran_order"))
            is_valid &= has_order = (npy->is_fortran = take(&rest, "True")) || take(&rest, "False");
        else
            is_valid &= has_shape = gguf_str_is(key, "shape") && take_shape(&rest, npy);
    }
    if (!is_valid || !take(&rest, "}") || rest.n_bytes > 0 || !code.bytes || !has_order ||
        !has_shape)
        return gguf_fail(err, -EINVAL,
                         "the header of the .npy file is damaged; write it again with numpy.save");
    return parse_type(code, npy, err);
}

static int fail_magic(struct gguf_str start, struct gguf_error *err)
{
    const char *what = gguf_str_starts(start, "PK")
                           ? "a zip archive, as numpy.savez and torch.save write"
                       : gguf_str_starts(start, "\x80") ? "a pickle, which is never loaded"
                                                        : "not a .npy file";
    return gguf_fail(err, -EINVAL,
                     "this is %s; write one array with numpy.save, or its raw bytes to tensors/",
                     what);
}

int gguf_npy_parse(struct gguf_str start, struct gguf_npy *out, struct gguf_error *err)
{
    *out = (struct gguf_npy){0};
    if (memcmp(start.bytes, MAGIC, GGUF_MIN(start.n_bytes, MAGIC_BYTES)) != 0)
        return fail_magic(start, err);
    unsigned version = start.n_bytes > MAGIC_BYTES ? (unsigned char)start.bytes[MAGIC_BYTES] : 1;
    if (version < 1 || version > 3)
        return gguf_fail(err, -EINVAL,
                         "the .npy file is of version %u, and ggufs reads 1 to 3; write it with "
                         "numpy.lib.format.write_array(file, array, version=(1, 0))",
                         version);
    size_t length_bytes = version == 1 ? 2 : 4, prefix_bytes = MAGIC_BYTES + 2 + length_bytes;
    out->header_bytes = prefix_bytes;
    if (start.n_bytes >= prefix_bytes)
        out->header_bytes +=
            gguf_load_uint(start.bytes + prefix_bytes - length_bytes, length_bytes, GGUF_LITTLE);
    if (out->header_bytes > GGUF_NPY_MAX_HEADER_BYTES)
        return gguf_fail(err, -EINVAL,
                         "the header of the .npy file is longer than %d bytes; " AS_NUMBERS,
                         GGUF_NPY_MAX_HEADER_BYTES);
    if (start.n_bytes < out->header_bytes)
        return gguf_fail(err, -ENODATA,
                         "the .npy file is cut short within its header; write all of it");
    int rc = parse_dictionary(
        (struct gguf_str){start.bytes + prefix_bytes, out->header_bytes - prefix_bytes}, out, err);
    if (rc == 0)
        out->n_bytes = out->header_bytes + out->n_elements * out->width;
    return rc;
}
