/* Diagnoses the files that a model is stored in: their format, their length and their set. */
#include "gguf/check/exam.h"

#include <stdio.h>

#include "gguf/keys.h"
#include "gguf/layout.h"
#include "gguf/source.h"
#include "gguf/split.h"

#define USE_WHOLE "give it model.gguf of a mount, or a copy of that"

static struct gguf_quoted file_name(const struct gguf_shard *shard)
{
    return gguf_quote(gguf_str_of(gguf_source_name(shard->source)));
}

static void check_format(const struct gguf_exam *exam, const struct gguf_header_fields *fields)
{
    if (fields->version == 1)
        gguf_exam_error(exam,
                        "the file is GGUF version 1, which llama.cpp no longer reads; " USE_WHOLE
                        ", which is version 3");
    if (fields->version > 3)
        gguf_exam_warn(
            exam,
            "the file is GGUF version %" PRIu32
            ", newer than the 3 that ggufs knows; if llama.cpp refuses it, update llama.cpp",
            fields->version);
    if (fields->reversed_magic)
        gguf_exam_error(exam, "the file starts with 'FUGG', which llama.cpp refuses; give it "
                              "export/little-endian.gguf of a mount, or a copy of that");
    else if (fields->order != GGUF_HOST_ORDER) {
        const char *host = GGUF_HOST_ORDER == GGUF_BIG ? "big" : "little";
        gguf_exam_warn(exam,
                       "the file is %s-endian, so llama.cpp on this %s-endian machine refuses it; "
                       "give it export/%s-endian.gguf of a mount, or a copy of that",
                       fields->order == GGUF_BIG ? "big" : "little", host, host);
    }
}

static void check_layout_keys(const struct gguf_exam *exam, const struct gguf_shard *shard)
{
    /* An overlay's header is not the one that other programs find on disk. */
    const struct gguf_header *header = shard->stored ? shard->stored : shard->header;
    const struct gguf_value *alignment = gguf_header_find(shard->header, GGUF_KEY_ALIGNMENT);
    uint64_t number;
    if (gguf_value_uint(alignment, &number) && (number == 0 || (number & (number - 1)) != 0)) {
        gguf_exam_error(
            exam, "general.alignment is %" PRIu64 " in %s, and llama.cpp needs a power of two; %s",
            number, file_name(shard).text,
            number == 0 ? "write 32 to it" : "convert the model again");
        if (number == 0 && shard == exam->snapshot->shards) {
            gguf_findings_cure(exam->findings, "set general.alignment to 32");
            gguf_findings_set_number(exam->findings, GGUF_KEY_ALIGNMENT, GGUF_VALUE_U32, 32);
        }
    }
    if (gguf_value_uint(gguf_header_find(header, GGUF_KEY_DATA_OFFSET), &number) &&
        number != header->data_offset)
        gguf_exam_warn(exam,
                       "general.data_offset is stale: it says %" PRIu64
                       " but the data of %s starts at %" PRIu64
                       ", so a reader that seeks by it gets wrong weights; any edit of that file "
                       "sets it right",
                       number, file_name(shard).text, header->data_offset);
}

static void check_length(const struct gguf_exam *exam, const struct gguf_shard *shard)
{
    uint64_t n_needed = gguf_layout_data_end(shard->header);
    uint64_t n_present = shard->source->data_bytes;
    if (n_present < n_needed)
        gguf_exam_error(
            exam, "%s is cut short: %" PRIu64 " bytes are missing; resume or repeat the download",
            file_name(shard).text, n_needed - n_present);
}

static bool has_split_keys(const struct gguf_shard *shard)
{
    static const char *const names[] = {GGUF_KEY_SPLIT_NO, GGUF_KEY_SPLIT_COUNT,
                                        GGUF_KEY_SPLIT_TENSORS};
    struct gguf_split split;
    gguf_split_read(shard->header, &split);
    /* llama.cpp reads only the number of a later shard. */
    size_t n_read = split.index == 0 ? GGUF_COUNT(names) : 1;
    for (size_t i = 0; i < n_read; i++) {
        const struct gguf_value *value = gguf_header_find(shard->header, names[i]);
        if (!value || !gguf_key_accepts(gguf_key_find(gguf_str_of(names[i])), value))
            return false;
    }
    return true;
}

static void check_shard_conventions(const struct gguf_exam *exam)
{
    const struct gguf_snapshot *snapshot = exam->snapshot;
    struct gguf_tally odd_keys = {0}, odd_names = {0};
    for (size_t i = 0; i < snapshot->n_shards; i++) {
        char suffix[64];
        snprintf(suffix, sizeof suffix, "-%05zu-of-%05zu.gguf", i + 1, snapshot->n_shards);
        if (!gguf_str_ends(gguf_str_of(gguf_source_name(snapshot->shards[i].source)), suffix))
            gguf_tally_add(&odd_names, i);
        if (!has_split_keys(&snapshot->shards[i]))
            gguf_tally_add(&odd_keys, i);
    }
    if (odd_keys.n_found > 0)
        gguf_exam_error(
            exam,
            "the split.* keys of %s%s are missing or have types that llama.cpp refuses; " USE_WHOLE,
            file_name(&snapshot->shards[odd_keys.first]).text, gguf_tally_more(odd_keys).text);
    if (odd_names.n_found > 0)
        gguf_exam_error(exam,
                        "llama.cpp finds shards only by names such as NAME-00001-of-%05zu.gguf, "
                        "and not %s%s; rename them, or " USE_WHOLE,
                        snapshot->n_shards, file_name(&snapshot->shards[odd_names.first]).text,
                        gguf_tally_more(odd_names).text);
}

static void report_missing_shards(const struct gguf_exam *exam)
{
    const struct gguf_snapshot *snapshot = exam->snapshot;
    struct gguf_tally missing = {snapshot->n_missing_shards, 1};
    struct gguf_split split;
    while (missing.first < snapshot->n_shards &&
           gguf_split_read(snapshot->shards[missing.first].header, &split) &&
           split.index == missing.first)
        missing.first++;
    struct gguf_shard_name name;
    struct gguf_buf path = {0};
    if (gguf_shard_name_parse(gguf_source_name(snapshot->shards[0].source), &name))
        gguf_shard_name_format(&name, missing.first, &path);
    gguf_exam_error(
        exam, "shard %zu of %zu%s%s%s is missing; download it into the folder of the others",
        missing.first + 1, snapshot->n_shards + missing.n_found, path.n_bytes ? " " : "",
        path.n_bytes ? gguf_quote(gguf_buf_str(&path)).text : "", gguf_tally_more(missing).text);
    gguf_buf_free(&path);
}

void gguf_check_files(const struct gguf_exam *exam)
{
    const struct gguf_snapshot *snapshot = exam->snapshot;
    const struct gguf_shard *first = &snapshot->shards[0];
    check_format(exam, &(first->stored ? first->stored : first->header)->fields);
    size_t n_pieces = 0;
    for (size_t i = 0; i < snapshot->n_shards; i++) {
        check_length(exam, &snapshot->shards[i]);
        check_layout_keys(exam, &snapshot->shards[i]);
        n_pieces += snapshot->shards[i].source->n_pieces;
    }
    if (snapshot->n_missing_shards > 0)
        report_missing_shards(exam);
    else if (n_pieces > snapshot->n_shards)
        gguf_exam_error(exam,
                        "the model is cut into %zu pieces, which llama.cpp cannot join; " USE_WHOLE,
                        n_pieces);
    else if (first->source->is_slice)
        gguf_exam_error(exam,
                        "%s is %zu shards joined by cat, which llama.cpp cannot read; " USE_WHOLE,
                        file_name(first).text, snapshot->n_shards);
    else if (snapshot->is_split)
        check_shard_conventions(exam);
}
