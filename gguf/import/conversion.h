/* The work of opening one folder, which its steps share.
 *
 * The first failure is kept in `rc` and later ones are dropped, so a step may go on after one with
 * harmless values, and checks only where it must. */
#ifndef GGUF_IMPORT_CONVERSION_H
#define GGUF_IMPORT_CONVERSION_H

#include "gguf/import/classes.h"
#include "gguf/import/safetensors.h"
#include "gguf/text/json_lookup.h"
#include "gguf/value.h"

#define GGUF_USE_CONVERTER "use llama.cpp's convert_hf_to_gguf.py, or a GGUF build of the model"
#define GGUF_GET_AGAIN "download the model's files again, all from one place"

/* The small files, which are read whole. */
enum gguf_file {
    GGUF_FILE_CONFIG,
    GGUF_FILE_INDEX,
    GGUF_FILE_GENERATION,
    GGUF_FILE_TOKENIZER,
    GGUF_FILE_TOKENIZER_CONFIG,
    GGUF_FILE_ADDED_TOKENS,
    GGUF_FILE_TEMPLATE_JSON,
    GGUF_FILE_TEMPLATE,
    GGUF_FILE_PIECES,
    /* Those of sentence-transformers, which are read for encoders only. */
    GGUF_FILE_MODULES,
    GGUF_FILE_SENTENCE_CONFIG,
    GGUF_FILE_POOLING,
    GGUF_N_FILES,
};

struct gguf_weights_file {
    size_t index; /* in the folder */
    struct gguf_source *source;
    struct gguf_safetensors header;
};

/* F32 factors for RoPE, which follow from config.json. */
struct gguf_made_tensor {
    const char *name;
    struct gguf_buf bytes;
};

struct gguf_conversion {
    const struct gguf_folder *folder;
    int rc;
    struct gguf_error *err;

    struct gguf_buf storage[GGUF_N_FILES];
    struct gguf_str files[GGUF_N_FILES]; /* empty if absent; JSON is valid */
    int64_t times[GGUF_N_FILES];
    size_t n_shards;
    struct gguf_weights_file *shards;

    const struct gguf_class *class;
    struct gguf_str text_config;
    uint64_t sizes[GGUF_N_SIZES];
    uint64_t n_dropped_positions; /* stored rows before the first that a text uses */
    struct gguf_made_tensor made[2];

    /* Of struct gguf_key; and their names and payloads in turn. */
    struct gguf_buf keys, key_bytes;
};

/* ---- conversion.c ---- */

/* The message starts with the folder's address. */
void gguf_refuse(struct gguf_conversion *conversion, int code, const char *format, ...)
    GGUF_PRINTF(3);
/* Returns whether it is there. */
bool gguf_need_memory(struct gguf_conversion *conversion, bool is_there);

/* Start a key and return the buffer to append its payload to. A name that starts with a dot follows
 * the architecture's. */
struct gguf_buf *gguf_add_key(struct gguf_conversion *conversion, const char *name,
                              enum gguf_value_type type);
void gguf_add_count(struct gguf_conversion *conversion, const char *name, uint32_t count);
void gguf_add_real(struct gguf_conversion *conversion, const char *name, double number);
void gguf_add_flag(struct gguf_conversion *conversion, const char *name, bool flag);
void gguf_add_text(struct gguf_conversion *conversion, const char *name, struct gguf_str text);
/* Once, after the last key. They last as long as the conversion. */
const struct gguf_key *gguf_finish_keys(struct gguf_conversion *conversion, size_t *n_keys);

/* ---- files.c ---- */

void gguf_read_config(struct gguf_conversion *conversion);
/* The other small files, and the headers of the weights. */
void gguf_read_files(struct gguf_conversion *conversion);

/* ---- config.c, rope.c and pooling.c ---- */

/* From config.json, or else the class's default. */
struct gguf_str gguf_setting(const struct gguf_conversion *conversion, const char *name);
/* The value of a setting of that name, as a positive number. After a failure it is 1. */
uint32_t gguf_need_count(struct gguf_conversion *conversion, const char *name,
                         struct gguf_str value, uint32_t most);
double gguf_need_real(struct gguf_conversion *conversion, const char *name, struct gguf_str value);
void gguf_refuse_setting(struct gguf_conversion *conversion, const char *name,
                         struct gguf_str value);

void gguf_choose_class(struct gguf_conversion *conversion);
void gguf_convert_config(struct gguf_conversion *conversion);
void gguf_convert_rope(struct gguf_conversion *conversion);
void gguf_convert_pooling(struct gguf_conversion *conversion);

/* ---- vocab.c and tensors.c ---- */

void gguf_convert_vocab(struct gguf_conversion *conversion);
/* Adds the last keys, and writes the header. */
void gguf_convert_tensors(struct gguf_conversion *conversion, struct gguf_converted_plan *plan);

#endif
