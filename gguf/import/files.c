/* Finding and reading the folder's files. A server is slow to answer, so they are read together. */
#include <stdlib.h>

#include "gguf/base/parallel.h"
#include "gguf/import/conversion.h"
#include "gguf/text/lines.h"

#define WEIGHTS "model.safetensors"
#define INDEX WEIGHTS ".index.json"
#define MAX_SHARDS 4096

static const struct small_file {
    const char *name;
    unsigned most_mib;
    enum {
        JSON,
        JSON_LIST,
        TEXT,
        BYTES
    } form;
} small_files[GGUF_N_FILES] = {
    [GGUF_FILE_CONFIG] = {"config.json", 1, JSON},
    [GGUF_FILE_INDEX] = {INDEX, 128, JSON},
    [GGUF_FILE_GENERATION] = {"generation_config.json", 1, JSON},
    [GGUF_FILE_TOKENIZER] = {"tokenizer.json", 128, JSON},
    [GGUF_FILE_TOKENIZER_CONFIG] = {"tokenizer_config.json", 16, JSON},
    [GGUF_FILE_ADDED_TOKENS] = {"added_tokens.json", 16, JSON},
    [GGUF_FILE_TEMPLATE_JSON] = {"chat_template.json", 1, JSON},
    [GGUF_FILE_TEMPLATE] = {"chat_template.jinja", 1, TEXT},
    [GGUF_FILE_PIECES] = {"tokenizer.model", 64, BYTES},
    [GGUF_FILE_MODULES] = {"modules.json", 1, JSON_LIST},
    [GGUF_FILE_SENTENCE_CONFIG] = {"sentence_bert_config.json", 1, JSON},
    [GGUF_FILE_POOLING] = {GGUF_POOLING_FILE, 1, JSON},
};

/* Its index, or -1. */
static int64_t find_file(const struct gguf_folder *folder, struct gguf_str name)
{
    for (size_t low = 0, high = folder->n_files; low < high;) {
        size_t middle = low + (high - low) / 2;
        struct gguf_str other = gguf_str_of(folder->file_names[middle]);
        int order = gguf_str_compare(name, other);
        if (order == 0)
            return (int64_t)middle;
        if (order < 0)
            high = middle;
        else
            low = middle + 1;
    }
    return -1;
}

static bool has_file(const struct gguf_folder *folder, const char *name)
{
    return find_file(folder, gguf_str_of(name)) >= 0;
}

/* The first name that starts and ends so, or NULL. */
static const char *find_like(const struct gguf_folder *folder, const char *start, const char *end)
{
    for (size_t i = 0; i < folder->n_files; i++) {
        struct gguf_str name = gguf_str_of(folder->file_names[i]);
        if (gguf_str_starts(name, start) && gguf_str_ends(name, end))
            return name.bytes;
    }
    return NULL;
}

static int check_form(const struct gguf_source *file, const struct small_file *small,
                      struct gguf_str *text, struct gguf_error *err)
{
    struct gguf_error cause;
    int rc = gguf_check_no_pointer(file, *text, err);
    if (rc < 0 || small->form == BYTES)
        return rc;
    rc = gguf_lines_start(text, &cause);
    if (rc >= 0 && small->form != TEXT)
        rc = gguf_json_validate_pythons(text, &cause);
    if (rc >= 0 && small->form == JSON && !gguf_json_starts(*text, '{'))
        rc = gguf_fail(&cause, -EBADMSG, "this is no JSON object; download it again");
    if (rc >= 0 && small->form == JSON_LIST && !gguf_json_starts(*text, '['))
        rc = gguf_fail(&cause, -EBADMSG, "this is no JSON list; download it again");
    if (rc >= 0 && small->form == TEXT && !gguf_is_utf8(*text))
        rc = gguf_fail(&cause, -EBADMSG, "this is not UTF-8; save it as that");
    return rc < 0 ? gguf_fail(err, rc, "%s: %s", file->address, cause.message) : 0;
}

/* It touches only that file's members of the conversion. */
static int read_small(struct gguf_conversion *conversion, enum gguf_file which,
                      struct gguf_error *err)
{
    const struct small_file *small = &small_files[which];
    int64_t index = find_file(conversion->folder, gguf_str_of(small->name));
    if (index < 0 || (which >= GGUF_FILE_MODULES && !(conversion->class->traits & GGUF_ENCODES)))
        return 0;
    struct gguf_source *file = NULL;
    int rc = conversion->folder->open(conversion->folder, index, &file, err);
    if (rc < 0)
        return rc;
    char *bytes = NULL;
    if (file->n_bytes > (uint64_t)small->most_mib << 20)
        rc = gguf_fail(err, -EFBIG, "%s is past the limit of %u MiB; " GGUF_USE_CONVERTER,
                       file->address, small->most_mib);
    else if (!(bytes = gguf_buf_grow(&conversion->storage[which], file->n_bytes)))
        rc = gguf_fail_memory(err);
    if (rc >= 0) {
        gguf_source_expect_absolute(file, 0, file->n_bytes);
        rc = gguf_source_read_absolute(file, 0, bytes, file->n_bytes, err);
    }
    if (rc >= 0) {
        conversion->files[which] = (struct gguf_str){bytes, file->n_bytes};
        conversion->times[which] = file->time;
        rc = check_form(file, small, &conversion->files[which], err);
    }
    gguf_source_unref(file);
    return rc;
}

static void refuse_other_folder(struct gguf_conversion *conversion)
{
    const char *model = find_like(conversion->folder, "", ".gguf");
    if (model)
        gguf_refuse(conversion, -EISDIR, "this is a folder; name a model in it, such as %s",
                    gguf_quote(gguf_str_of(model)).text);
    else if (has_file(conversion->folder, "adapter_config.json"))
        gguf_refuse(conversion, -ENOTSUP,
                    "this is an adapter and not a model; convert it with llama.cpp's "
                    "convert_lora_to_gguf.py, and give it to its model with -o lora=FILE");
    else
        gguf_refuse(conversion, -EISDIR,
                    "this is a folder without config.json; name a GGUF file, or a folder with "
                    "config.json and safetensors");
}

static void refuse_other_weights(struct gguf_conversion *conversion)
{
    const struct gguf_folder *folder = conversion->folder;
    const char *name;
    if (find_like(folder, "model-", ".safetensors"))
        gguf_refuse(conversion, -ENOENT, "the shards' list, " INDEX ", is missing; download it");
    else if ((name = find_like(folder, "pytorch_model", ".bin")) ||
             (name = find_like(folder, "", ".pth")) || (name = find_like(folder, "", ".pt")))
        gguf_refuse(conversion, -ENOTSUP,
                    "%s is a pickle, which is a program and is never run; save the model again "
                    "with transformers, which writes safetensors",
                    gguf_quote(gguf_str_of(name)).text);
    else if (find_like(folder, "", ".gguf"))
        refuse_other_folder(conversion);
    else
        gguf_refuse(conversion, -ENOENT,
                    "there is neither " WEIGHTS " nor " INDEX "; download the model's weights");
}

void gguf_read_config(struct gguf_conversion *conversion)
{
    const struct gguf_folder *folder = conversion->folder;
    for (size_t i = 0; i < GGUF_N_FILES; i++)
        conversion->files[i] = GGUF_JSON_ABSENT;
    if (!has_file(folder, small_files[GGUF_FILE_CONFIG].name))
        refuse_other_folder(conversion);
    else if (!has_file(folder, WEIGHTS) && !has_file(folder, INDEX))
        refuse_other_weights(conversion);
    else
        conversion->rc = read_small(conversion, GGUF_FILE_CONFIG, conversion->err);
}

/* Mark the files that the index names. */
static void mark_shards(struct gguf_conversion *conversion, bool *is_shard)
{
    conversion->rc = read_small(conversion, GGUF_FILE_INDEX, conversion->err);
    if (conversion->rc < 0)
        return;
    struct gguf_buf name = {0};
    struct gguf_str map = gguf_json_member(conversion->files[GGUF_FILE_INDEX], "weight_map");
    struct gguf_str rest = gguf_json_members(map), tensor, file;
    while (conversion->rc == 0 && gguf_json_next_member(&rest, &tensor, &file)) {
        gguf_buf_cut(&name, 0);
        if (gguf_json_is_string(file))
            gguf_json_unquote(file, &name);
        int64_t index = find_file(conversion->folder, gguf_buf_str(&name));
        if (gguf_need_memory(conversion, !name.failed) && index >= 0)
            is_shard[index] = true;
        else
            gguf_refuse(conversion, -ENOENT, "the shard %s is missing; download it into the folder",
                        gguf_json_quote(file).text);
    }
    gguf_buf_free(&name);
}

static void choose_shards(struct gguf_conversion *conversion)
{
    const struct gguf_folder *folder = conversion->folder;
    bool *is_shard = calloc(folder->n_files, sizeof *is_shard);
    conversion->shards = calloc(GGUF_MIN(folder->n_files, MAX_SHARDS), sizeof *conversion->shards);
    if (!is_shard || !conversion->shards) {
        gguf_need_memory(conversion, false);
        free(is_shard);
        return;
    }
    /* transformers too prefers the single file. */
    int64_t single = find_file(folder, gguf_str_of(WEIGHTS));
    if (single >= 0)
        is_shard[single] = true;
    else
        mark_shards(conversion, is_shard);
    for (size_t i = 0; i < folder->n_files; i++) {
        if (is_shard[i] && conversion->n_shards == MAX_SHARDS)
            gguf_refuse(conversion, -EFBIG,
                        "the shards pass the limit of %d; save the model in larger ones",
                        MAX_SHARDS);
        else if (is_shard[i])
            conversion->shards[conversion->n_shards++].index = i;
    }
    if (conversion->n_shards == 0)
        gguf_refuse(conversion, -EBADMSG, INDEX " has no weight_map; download it again");
    free(is_shard);
}

struct reading {
    struct gguf_conversion *conversion;
    struct gguf_safetensors_totals totals;
};

#define FIRST_UNREAD (GGUF_FILE_INDEX + 1)
#define N_UNREAD (GGUF_N_FILES - FIRST_UNREAD)

static int read_task(void *context, size_t index, struct gguf_error *err)
{
    struct reading *reading = context;
    struct gguf_conversion *conversion = reading->conversion;
    if (index < N_UNREAD)
        return read_small(conversion, FIRST_UNREAD + index, err);
    struct gguf_weights_file *shard = &conversion->shards[index - N_UNREAD];
    int rc = conversion->folder->open(conversion->folder, shard->index, &shard->source, err);
    return rc < 0 ? rc
                  : gguf_safetensors_read(shard->source, &reading->totals, &shard->header, err);
}

void gguf_read_files(struct gguf_conversion *conversion)
{
    struct reading reading = {.conversion = conversion};
    choose_shards(conversion);
    if (conversion->rc == 0)
        conversion->rc = gguf_parallel_waits(N_UNREAD + conversion->n_shards, read_task, &reading,
                                             conversion->err);
}
