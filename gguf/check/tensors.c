/* Diagnoses the tensor infos: names, shapes, types and places. */
#include "gguf/check/exam.h"

#include "gguf/layout.h"
#include "gguf/text/lines.h"

/* ggml's limits. */
enum {
    MAX_NAME_BYTES = 63,
    MAX_DIMS = 4
};

enum fault {
    REPEATED,
    LONG_NAME,
    BAD_UTF8,
    MANY_DIMS,
    NO_ELEMENTS,
    RETIRED_TYPE,
    UNKNOWN_TYPE,
    PARTIAL_BLOCKS,
    MISPLACED,
    N_FAULTS,
};

/* Who is hurt by a fault. Only llama.cpp's language models need keep to ggml's limits. */
enum reach {
    ANY_FILE,
    LANGUAGE_MODELS,
    SOME_READERS
};

static const struct {
    enum reach reach;
    bool shows_type;
    const char *text;
} faults[N_FAULTS] = {
    [REPEATED] =
        {ANY_FILE, false,
         "is there twice, which llama.cpp refuses; under -o salvage,overlay=FILE the second is "
         "NAME#2, so rm the wrong one from tensors/, or mv it to the name of one that is missing"},
    [LONG_NAME] = {LANGUAGE_MODELS, false,
                   "has too long a name for llama.cpp, which stops at 63 bytes; give it its right "
                   "name with mv, or rm it from tensors/ under -o overlay=FILE"},
    [BAD_UTF8] = {SOME_READERS, false,
                  "has a name that is not UTF-8, which gguf-py refuses; rename it in tensors/"},
    [MANY_DIMS] = {LANGUAGE_MODELS, false,
                   "has more than the 4 dimensions that llama.cpp reads; use the program that the "
                   "file was made for"},
    [NO_ELEMENTS] = {SOME_READERS, false,
                     "has a dimension of 0, on which llama.cpp can crash; rm it from tensors/ "
                     "under -o overlay=FILE"},
    [RETIRED_TYPE] =
        {ANY_FILE, true,
         "which llama.cpp has dropped; download another quantisation, such as Q4_0, or "
         "use the fork that made the file"},
    [UNKNOWN_TYPE] = {SOME_READERS, true,
                      "which is newer than ggufs or a fork's own; if llama.cpp refuses it, update "
                      "llama.cpp or use that fork"},
    [PARTIAL_BLOCKS] = {ANY_FILE, true,
                        "but its rows are not whole blocks of that type, which llama.cpp refuses; "
                        "quantise the model again, or use the fork that made it"},
    [MISPLACED] = {ANY_FILE, false,
                   "does not start where the tensor before it ends, as llama.cpp demands; mount "
                   "with -o shard_size=SIZE and use export/shards/, which is laid out afresh"},
};

static void find_faults(const struct gguf_snapshot *snapshot, size_t position,
                        struct gguf_tally *tallies)
{
    const struct gguf_tensor *tensor = &snapshot->tensors[position];
    const struct gguf_tensor_info *info = &tensor->info;
    const struct gguf_shard *shard = &snapshot->shards[tensor->shard];
    const struct gguf_tensor *before =
        position > 0 && tensor[-1].shard == tensor->shard ? tensor - 1 : NULL;
    uint64_t place =
        before ? before->info.offset + gguf_round_up(before->n_bytes, shard->header->alignment) : 0;
    /* Where an overlay or an adapter has changed tensors, model.gguf is laid out afresh. */
    bool knows_place = (!before || (before->type && !before->adapted)) &&
                       !(shard->stored && snapshot->whole.is_repacked);
    bool is_retired = gguf_type_retired_name(info->type_id);
    bool is_known = gguf_type_find(info->type_id);
    const bool has[N_FAULTS] = {
        [REPEATED] = gguf_snapshot_tensor(snapshot, info->name) != tensor,
        [LONG_NAME] = info->name.n_bytes > MAX_NAME_BYTES,
        [BAD_UTF8] = !gguf_is_utf8(info->name),
        [MANY_DIMS] = info->n_dims > MAX_DIMS,
        [NO_ELEMENTS] = tensor->n_elements == 0 && info->dims[0] != 0,
        [RETIRED_TYPE] = is_retired,
        [UNKNOWN_TYPE] = !is_known && !is_retired,
        [PARTIAL_BLOCKS] = is_known && !tensor->type,
        [MISPLACED] = knows_place && info->offset != place,
    };
    for (enum fault fault = 0; fault < N_FAULTS; fault++)
        if (has[fault])
            gguf_tally_add(&tallies[fault], position);
}

static void report(const struct gguf_exam *exam, enum fault fault, struct gguf_tally tally)
{
    const struct gguf_tensor_info *info = &exam->snapshot->tensors[tally.first].info;
    enum reach reach = faults[fault].reach;
    bool is_error =
        reach == ANY_FILE || (reach == LANGUAGE_MODELS && exam->role == GGUF_LANGUAGE_MODEL);
    struct gguf_buf type = {0};
    if (faults[fault].shows_type) {
        gguf_buf_puts(&type, "has type ");
        if (fault == RETIRED_TYPE)
            gguf_buf_puts(&type, gguf_type_retired_name(info->type_id));
        else
            gguf_layout_put_type(&type, info);
        gguf_buf_puts(&type, ", ");
    }
    gguf_findings_add(exam->findings, is_error ? GGUF_ERROR : GGUF_WARNING, "tensor %s%s %s%s",
                      gguf_quote(info->name).text, gguf_tally_more(tally).text,
                      gguf_buf_str(&type).bytes, faults[fault].text);
    gguf_buf_free(&type);
}

static void report_rounding(const struct gguf_exam *exam, struct gguf_tally tally)
{
    const struct gguf_tensor *tensor = &exam->snapshot->tensors[tally.first];
    gguf_exam_warn(
        exam,
        "tensor %s%s lost %u%% of its last save's change, which was too small for its "
        "type; undo that, set a finer type first with setfattr -n user.gguf.type -v F32, "
        "and save again",
        gguf_quote(tensor->info.name).text, gguf_tally_more(tally).text, tensor->lost_percent);
}

void gguf_check_tensors(const struct gguf_exam *exam)
{
    struct gguf_tally tallies[N_FAULTS] = {0}, rounded = {0};
    for (size_t i = 0; i < exam->snapshot->n_tensors; i++) {
        find_faults(exam->snapshot, i, tallies);
        if (exam->snapshot->tensors[i].lost_percent > 0)
            gguf_tally_add(&rounded, i);
    }
    if (rounded.n_found > 0)
        report_rounding(exam, rounded);
    for (enum fault fault = 0; fault < N_FAULTS; fault++)
        if (tallies[fault].n_found > 0)
            report(exam, fault, tallies[fault]);
}
