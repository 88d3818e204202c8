/* An NPY file's values. Most arrays are tensors as they lie. The others, in Fortran's order or of a
 * type that GGUF lacks, are gathered into a WINDOW of the tensor, in the file's order so that the
 * reads are few. */
#include <stdio.h>
#include <stdlib.h>

#include "gguf/layout.h"
#include "gguf/source/npy_file.h"

#define WINDOW_ELEMS ((uint64_t)1 << 22)
#define BUFFER_BYTES 8192

struct gathered {
    struct gguf_source source;
    struct gguf_source *file;
    struct gguf_npy npy;
    bool converts; /* to F32; otherwise the elements stay as they are */
    size_t width;  /* of an element of the window */

    pthread_mutex_t lock;
    uint64_t buffer_start, buffer_end; /* in the file */
    char buffer[BUFFER_BYTES];
    uint64_t first, end; /* of the window, in elements */
    char window[];
};

static float convert(const struct gguf_npy *npy, const char *element)
{
    if (npy->kind != 'f')
        return (float)gguf_load_uint(element, npy->width, npy->order);
    long double value;
    for (size_t i = 0; i < sizeof value; i++)
        ((char *)&value)[i] = element[npy->order == GGUF_HOST_ORDER ? i : sizeof value - 1 - i];
    return (float)value;
}

/* Put the file's element `from` in the window as the tensor's element `to`. */
static int gather(struct gathered *array, uint64_t from, uint64_t to, struct gguf_error *err)
{
    const struct gguf_npy *npy = &array->npy;
    uint64_t offset = npy->header_bytes + from * npy->width;
    if (offset < array->buffer_start || offset >= array->buffer_end) {
        size_t n_bytes = GGUF_MIN(BUFFER_BYTES, npy->n_bytes - offset);
        int rc = gguf_source_read(array->file, offset, array->buffer, n_bytes, err);
        array->buffer_start = offset;
        array->buffer_end = rc < 0 ? offset : offset + n_bytes;
        if (rc < 0)
            return rc;
    }
    const char *element = array->buffer + (offset - array->buffer_start);
    float value = array->converts ? convert(npy, element) : 0;
    memcpy(array->window + (to - array->first) * array->width,
           array->converts ? (char *)&value : element, array->width);
    return 0;
}

/* The file is a matrix with a line for each COLUMN: all indices but numpy's first. */
static int fill_window(struct gathered *array, struct gguf_error *err)
{
    const struct gguf_npy *npy = &array->npy;
    uint32_t n_dims = npy->is_fortran && npy->n_dims > 0 ? npy->n_dims - 1 : 0;
    uint64_t n_columns = 1;
    for (uint32_t i = 0; i < n_dims; i++)
        n_columns *= npy->dims[i];
    uint64_t n_rows = npy->n_elements / n_columns;
    int rc = 0;
    for (uint64_t line = 0; rc >= 0 && line < n_columns; line++) {
        uint64_t column = 0, digits = line;
        for (uint32_t i = n_dims; i-- > 0; digits /= npy->dims[i])
            column = column * npy->dims[i] + digits % npy->dims[i];
        uint64_t row = (array->first + n_columns - 1 - column) / n_columns;
        for (; rc >= 0 && row * n_columns + column < array->end; row++)
            rc = gather(array, line * n_rows + row, row * n_columns + column, err);
    }
    return rc;
}

static int read_gathered(struct gguf_source *source, uint64_t offset, void *bytes, size_t n_bytes,
                         struct gguf_error *err)
{
    struct gathered *array = (struct gathered *)source;
    int rc = 0;
    pthread_mutex_lock(&array->lock);
    for (size_t n_done = 0, n_here; n_done < n_bytes; n_done += n_here) {
        uint64_t at = offset + n_done, index = at / array->width;
        if (index < array->first || index >= array->end) {
            array->first = index - index % WINDOW_ELEMS;
            array->end = GGUF_MIN(array->first + WINDOW_ELEMS, array->npy.n_elements);
            rc = fill_window(array, err);
        }
        if (rc < 0) {
            array->end = 0;
            break;
        }
        n_here = GGUF_MIN(n_bytes - n_done, array->end * array->width - at);
        memcpy((char *)bytes + n_done, array->window + (at - array->first * array->width), n_here);
    }
    pthread_mutex_unlock(&array->lock);
    return rc;
}

static void free_gathered(struct gguf_source *source)
{
    gguf_source_unref(((struct gathered *)source)->file);
    free(source);
}

/* The GGUF type with the same bytes, or GGUF_N_TYPE_IDS. */
static uint32_t find_type(const struct gguf_npy *npy)
{
    char name[32];
    snprintf(name, sizeof name, "%c%zu", npy->kind, 8 * npy->width);
    return gguf_type_id_of(gguf_str_of(name));
}

int gguf_npy_tensor(const struct gguf_npy *npy, struct gguf_source *file, struct gguf_tensor *out,
                    struct gguf_error *err)
{
    static const struct gguf_source_kind kind = {.free = free_gathered, .read = read_gathered};
    uint32_t type_id = find_type(npy);
    bool converts = type_id == GGUF_N_TYPE_IDS;
    *out = (struct gguf_tensor){
        .info = {.n_dims = npy->n_dims,
                 .dims = npy->dims,
                 .type_id = converts ? GGUF_F32 : type_id},
        .n_elements = npy->n_elements,
        .order = converts ? GGUF_HOST_ORDER : npy->order,
    };
    out->type = gguf_layout_measure(&out->info, &out->n_bytes);
    if (!converts && !npy->is_fortran) {
        out->source = gguf_source_ref(file);
        out->offset = npy->header_bytes;
        return 0;
    }
    size_t width = out->type->block_bytes;
    struct gathered *array =
        malloc(sizeof *array + GGUF_MIN(npy->n_elements, WINDOW_ELEMS) * width);
    if (!array)
        return gguf_fail_memory(err);
    *array = (struct gathered){.file = gguf_source_ref(file),
                               .npy = *npy,
                               .converts = converts,
                               .width = width,
                               .lock = PTHREAD_MUTEX_INITIALIZER};
    gguf_source_init_computed(out->source = &array->source, &kind, file->address, out->n_bytes);
    return 0;
}
