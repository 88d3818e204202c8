/* The steps of a conversion. config.json comes first, so that a model that we cannot convert is
 * refused before anything large is fetched. */
#include "gguf/import/import.h"

#include <stdlib.h>

#include "gguf/import/conversion.h"
#include "gguf/source/directory.h"

static void release(struct gguf_conversion *conversion)
{
    for (size_t i = 0; i < GGUF_N_FILES; i++)
        gguf_buf_free(&conversion->storage[i]);
    for (size_t i = 0; i < conversion->n_shards; i++) {
        gguf_source_unref(conversion->shards[i].source);
        gguf_safetensors_free(&conversion->shards[i].header);
    }
    for (size_t i = 0; i < GGUF_COUNT(conversion->made); i++)
        gguf_buf_free(&conversion->made[i].bytes);
    gguf_buf_free(&conversion->keys);
    gguf_buf_free(&conversion->key_bytes);
    free(conversion->shards);
}

static int64_t newest_time(const struct gguf_conversion *conversion)
{
    int64_t time = 0;
    for (size_t i = 0; i < GGUF_N_FILES; i++)
        time = GGUF_MAX(time, conversion->times[i]);
    for (size_t i = 0; i < conversion->n_shards; i++)
        time = GGUF_MAX(time, conversion->shards[i].source->time);
    return time;
}

int gguf_import(const struct gguf_folder *folder, struct gguf_source **out, struct gguf_error *err)
{
    static void (*const steps[])(struct gguf_conversion *) = {gguf_read_config, gguf_choose_class,
                                                              gguf_read_files, gguf_convert_config,
                                                              gguf_convert_vocab};
    struct gguf_conversion conversion = {.folder = folder, .err = err};
    struct gguf_converted_plan plan = {0};
    for (size_t i = 0; conversion.rc == 0 && i < GGUF_COUNT(steps); i++)
        steps[i](&conversion);
    if (conversion.rc == 0)
        gguf_convert_tensors(&conversion, &plan);
    if (conversion.rc == 0) {
        plan.time = newest_time(&conversion);
        conversion.rc = gguf_converted_new(folder, &plan, out, err);
    }
    gguf_buf_free(&plan.start);
    gguf_buf_free(&plan.parts);
    release(&conversion);
    return conversion.rc;
}

int gguf_import_directory(const char *path, struct gguf_source **out, struct gguf_error *err)
{
    struct gguf_folder *folder = NULL;
    int rc = gguf_directory_open(path, &folder, err);
    if (rc >= 0)
        rc = gguf_import(folder, out, err);
    gguf_directory_close(folder);
    return rc;
}
