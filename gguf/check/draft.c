/* Diagnoses the tensors of a layer for prediction, which the engine's loader passes over. It is
 * like the layer before it, if that attends, and has three tensors more. */
#include "gguf/check/exam.h"

#include <stdio.h>

#include "gguf/keys.h"

struct faults {
    struct gguf_tally tally;
    struct gguf_quoted first;
    bool is_sure; /* that both versions of llama.cpp refuse one of them */
};

struct name {
    char text[128];
};

static struct name name_in(size_t layer, struct gguf_str kind)
{
    struct name name;
    snprintf(name.text, sizeof name.text, "blk.%zu%.*s", layer, (int)GGUF_MIN(kind.n_bytes, 64),
             kind.bytes);
    return name;
}

static const struct gguf_tensor *find(const struct gguf_exam *exam, size_t layer,
                                      struct gguf_str kind)
{
    return gguf_snapshot_tensor(exam->snapshot, gguf_str_of(name_in(layer, kind).text));
}

static void add(struct faults *faults, size_t layer, struct gguf_str kind, bool is_sure)
{
    if (faults->tally.n_found++ == 0)
        faults->first = gguf_quote(gguf_str_of(name_in(layer, kind).text));
    faults->is_sure |= is_sure;
}

static void expect(const struct gguf_exam *exam, struct faults *faults, size_t layer,
                   struct gguf_str kind, const struct gguf_tensor_info *like)
{
    /* Until it is told to predict, the current llama.cpp asks for none that may be joined. */
    static const char dispensable[] =
        ".attn_q.weight .attn_k.weight .attn_v.weight .attn_qkv.weight "
        ".ffn_gate_up_exps.weight .ffn_gate_exps.weight .ffn_up_exps.weight";
    const struct gguf_tensor *tensor = find(exam, layer, kind);
    if (!tensor || !gguf_layout_same_shape(&tensor->info, like))
        add(faults, layer, kind, tensor || !gguf_patterns_match(dispensable, kind));
}

static void report(const struct gguf_exam *exam, const struct faults *faults, const char *fault,
                   const char *remedy)
{
    if (faults->tally.n_found > 0)
        gguf_findings_add(exam->findings, faults->is_sure ? GGUF_ERROR : GGUF_WARNING,
                          "tensor %s%s of the layer for prediction %s, so %s; %s",
                          faults->first.text, gguf_tally_more(faults->tally).text, fault,
                          faults->is_sure ? "llama.cpp refuses the model"
                                          : GGUF_OLDER " or the current one refuses the model",
                          remedy);
}

void gguf_check_draft_layer(const struct gguf_exam *exam, size_t layer)
{
    uint64_t width = gguf_exam_count(exam, "embedding_length");
    struct gguf_tensor_info norm = {.n_dims = 1, .dims = &width};
    struct gguf_tensor_info projection = {.n_dims = 2, .dims = (uint64_t[]){2 * width, width}};
    struct gguf_str key_kind = gguf_str_of(".nextn.eh_proj.weight");
    struct faults lacking = {0}, stray = {0};
    expect(exam, &lacking, layer, key_kind, &projection);
    expect(exam, &lacking, layer, gguf_str_of(".nextn.enorm.weight"), &norm);
    expect(exam, &lacking, layer, gguf_str_of(".nextn.hnorm.weight"), &norm);
    bool attends = find(exam, layer - 1, gguf_str_of(".attn_output.weight"));
    for (size_t i = 0; attends && i < exam->snapshot->n_tensors; i++) {
        const struct gguf_tensor_info *info = &exam->snapshot->tensors[i].info;
        struct gguf_str kind;
        size_t own = gguf_layer_of(info->name, &kind);
        if (own == layer - 1 && gguf_str_ends(kind, ".weight"))
            expect(exam, &lacking, layer, kind, info);
        /* Either layer may have its experts' gate joined, and the other not. */
        if (own == layer && !gguf_patterns_match(".nextn.* .ffn_*_exps.weight", kind) &&
            !find(exam, layer - 1, kind))
            add(&stray, layer, kind, false);
    }
    /* Without that one, the current llama.cpp takes the layer for left out. */
    lacking.is_sure &= find(exam, layer, key_kind) != NULL;
    report(exam, &lacking, "is missing or misshapen", "copy it from a sound file of this model");
    report(exam, &stray, "has no like in the layer before it",
           "unless that layer has lost it, rm it from tensors/ under -o overlay=FILE");
}
