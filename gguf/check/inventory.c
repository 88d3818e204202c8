/* Diagnoses which tensors a language model has, and in which types. llama.cpp refuses a file with
 * one that it does not use. */
#include "gguf/check/exam.h"

#include <stdio.h>

#include "gguf/keys.h"

#define UNDER_OVERLAY "under -o overlay=FILE"
#define WIDEN "convert it with `setfattr -n user.gguf.type -v F32` on its file"

/* These are added or multiplied element by element, which ggml does only in F32. */
static const char elementwise[] = "*norm.weight *norm_1.weight *norm_2.weight *.bias *scale "
                                  "*scale.weight rope_*.weight .ssm_a .ssm_conv1d.weight "
                                  ".attn_sinks.weight .ssm_d .shortconv.conv.weight";
/* Of those, it only looks up the first and never uses the second. */
static const char any_float[] = "*_exps.scale *.input_scale";
/* The weights that may have a .scale and an .input_scale beside them. */
static const char scalable[] = "output .attn_q .attn_k .attn_v .attn_qkv .attn_gate .attn_output "
                               ".ffn_gate .ffn_up .ffn_down .ffn_*_shexp .ffn_*_exps .ssm_out "
                               ".ssm_in .ssm_alpha .ssm_beta";

/* ggml stores these, and multiplies by none of them. */
static const char inert_types[] = "I8 I16 I32 I64 F64 Q8_1 Q8_K";
static const char newer_types[] = "Q2_0 F8_E4M3";

enum fault {
    BUNDLED,
    UNUSED,
    NEWER,
    NARROW,
    INERT,
    N_FAULTS,
};

/* The name without "blk.N". */
static struct gguf_str kind_of(const struct gguf_tensor *tensor)
{
    struct gguf_str kind;
    gguf_layer_of(tensor->info.name, &kind);
    return kind;
}

/* The weight that a tensor with this suffix belongs to, if it is of one of those kinds. */
static const struct gguf_tensor *weight_of(const struct gguf_exam *exam,
                                           const struct gguf_tensor *tensor, const char *suffix,
                                           const char *kinds)
{
    struct gguf_str kind = kind_of(tensor);
    if (!gguf_str_ends(kind, suffix))
        return NULL;
    kind.n_bytes -= strlen(suffix);
    return gguf_patterns_match(kinds, kind) ? gguf_exam_twin(exam, tensor, suffix, ".weight")
                                            : NULL;
}

/* One number for a weight, or one for each of its experts. */
static bool is_scale(const struct gguf_exam *exam, const struct gguf_tensor *tensor)
{
    const struct gguf_tensor *weight = weight_of(exam, tensor, ".scale", scalable);
    if (!weight)
        weight = weight_of(exam, tensor, ".input_scale", scalable);
    return weight && weight->info.n_dims > 1 &&
           tensor->n_elements == gguf_layout_dim(&weight->info, 2);
}

/* Draft layers, and the keys and values of layers that share a cache, are loaded and not run. */
static bool is_idle(const struct gguf_exam *exam, const struct gguf_tensor *tensor)
{
    uint64_t n_after =
        gguf_exam_count(exam, "block_count") - gguf_layer_of(tensor->info.name, NULL);
    return gguf_str_starts(kind_of(tensor), ".") &&
           (n_after <= gguf_exam_count(exam, "nextn_predict_layers") ||
            (n_after <= gguf_exam_count(exam, "attention.shared_kv_layers") &&
             gguf_patterns_match(".attn_k* .attn_v*", kind_of(tensor))));
}

/* b9222 has fewer types and scales, and takes no bias apart from its joined weight. */
static bool is_newer(const struct gguf_exam *exam, const struct gguf_tensor *tensor)
{
    struct gguf_str kind = kind_of(tensor);
    if (tensor->type && gguf_patterns_match(newer_types, gguf_str_of(tensor->type->name)))
        return true;
    if (gguf_patterns_match(".attn_q.bias .attn_k.bias .attn_v.bias", kind))
        return exam->demands && gguf_exam_twin(exam, tensor, "q.bias", "qkv.weight") &&
               gguf_exam_twin(exam, tensor, "q.bias", "output.weight");
    const struct gguf_tensor *output =
        gguf_snapshot_tensor(exam->snapshot, gguf_str_of("output.weight"));
    return gguf_str_is(kind, ".ffn_gate_up_exps.scale") ||
           (gguf_patterns_match("output.*scale output.scale", kind) && output &&
            output->info.type_id != GGUF_NVFP4);
}

static enum fault find_fault(const struct gguf_exam *exam, const struct gguf_tensor *tensor)
{
    const struct gguf_demands *demands = exam->demands;
    struct gguf_str kind = kind_of(tensor);
    if (gguf_patterns_match("v.* a.* mm.*", kind))
        return BUNDLED;
    bool is_usual =
        !demands || gguf_patterns_match(demands->tensors, kind) || is_scale(exam, tensor);
    if (!is_usual && !gguf_patterns_match(demands->newer_tensors, kind) &&
        !gguf_patterns_match(".attn_k.k_scale .attn_v.v_scale", kind))
        return UNUSED;
    if (demands && gguf_patterns_match("*_shexp.weight .ffn_gate_inp.scale", kind) &&
        gguf_exam_count(exam, "expert_count") == 0 && !gguf_exam_field(exam, "expert_used_count"))
        return UNUSED;
    const struct gguf_type *type = tensor->type;
    if (type && tensor->info.type_id != GGUF_F32 &&
        gguf_patterns_match(demands ? elementwise : "*_norm.weight", kind) &&
        !gguf_patterns_match(any_float, kind) && !is_idle(exam, tensor))
        return NARROW;
    if (demands && type && gguf_patterns_match(inert_types, gguf_str_of(type->name)) &&
        !is_idle(exam, tensor))
        return INERT;
    return is_usual && !is_newer(exam, tensor) ? N_FAULTS : NEWER;
}

static void change_all(const struct gguf_exam *exam, enum fault fault, enum gguf_action action)
{
    for (size_t i = 0; i < exam->snapshot->n_tensors; i++) {
        const struct gguf_tensor *tensor = &exam->snapshot->tensors[i];
        if (find_fault(exam, tensor) == fault)
            gguf_findings_change(exam->findings,
                                 (struct gguf_change){action, .name = tensor->info.name});
    }
}

static void report(const struct gguf_exam *exam, enum fault fault, struct gguf_tally tally)
{
    const struct gguf_tensor *tensor = &exam->snapshot->tensors[tally.first];
    struct gguf_quoted name = gguf_quote(tensor->info.name), more = gguf_tally_more(tally);
    switch (fault) {
    case BUNDLED:
        gguf_exam_error(exam,
                        "%zu tensors, such as %s, are a bundled projector for images or sound, "
                        "which llama.cpp wants in a file of its own and here refuses; for the text "
                        "model alone, rm v.*, a.* and mm.* from tensors/",
                        tally.n_found, name.text);
        gguf_findings_cure(exam->findings, "removed the %zu tensors of the bundled projector",
                           tally.n_found);
        change_all(exam, fault, GGUF_REMOVE_TENSOR);
        break;
    case UNUSED:
        gguf_exam_error(exam,
                        "tensor %s%s has no use in the architecture %s, so llama.cpp refuses the "
                        "model; correct its name with mv, or rm it from tensors/ " UNDER_OVERLAY,
                        name.text, more.text, exam->demands->architecture);
        break;
    case NEWER:
        gguf_exam_warn(exam,
                       "tensor %s%s makes " GGUF_OLDER " refuse the model, though the current one "
                       "takes it; update llama.cpp",
                       name.text, more.text);
        break;
    case INERT:
        gguf_exam_error(exam,
                        "tensor %s%s is %s, and llama.cpp aborts on weights of that type; if it "
                        "holds the true values, " WIDEN " " UNDER_OVERLAY
                        ", else convert the model again",
                        name.text, more.text, tensor->type->name);
        break;
    default:
        gguf_findings_add(
            exam->findings, exam->demands ? GGUF_ERROR : GGUF_WARNING,
            "tensor %s%s is %s, and llama.cpp aborts on norms, biases and scales that "
            "are not F32; " WIDEN,
            name.text, more.text, tensor->type->name);
        gguf_findings_cure(exam->findings, "converted tensor %s%s to F32", name.text, more.text);
        change_all(exam, fault, GGUF_WIDEN_TENSOR);
    }
}

static void check_required(const struct gguf_exam *exam)
{
    uint64_t n_layers = gguf_exam_count(exam, "block_count");
    const char *kinds = exam->demands->required_tensors, *dense_lead = "leading_dense_block_count";
    char name[96], first[sizeof name];
    struct gguf_tally missing = {0};
    for (struct gguf_str kind; gguf_patterns_next(&kinds, &kind);) {
        bool is_in_layers = kind.bytes[0] == '.';
        /* Dense layers have no router. */
        size_t start = gguf_str_starts(kind, ".exp_probs_b") &&
                               gguf_demands_read(exam->demands, gguf_str_of(dense_lead))
                           ? gguf_exam_count(exam, dense_lead)
                           : 0;
        for (size_t layer = start; layer < (is_in_layers ? GGUF_MIN(n_layers, GGUF_MAX_LAYERS) : 1);
             layer++) {
            int n_prefix = is_in_layers ? snprintf(name, sizeof name, "blk.%zu", layer) : 0;
            snprintf(name + n_prefix, sizeof name - n_prefix, "%.*s", (int)kind.n_bytes,
                     kind.bytes);
            if (!gguf_snapshot_tensor(exam->snapshot, gguf_str_of(name)) && missing.n_found++ == 0)
                memcpy(first, name, sizeof name);
        }
    }
    if (missing.n_found > 0)
        gguf_exam_error(exam,
                        "tensor '%s'%s is missing, so llama.cpp refuses the model; copy it from a "
                        "sound file of this model, or convert it again",
                        first, gguf_tally_more(missing).text);
}

void gguf_check_inventory(const struct gguf_exam *exam, bool has_all_layers)
{
    struct gguf_tally tallies[N_FAULTS + 1] = {0};
    for (size_t i = 0; i < exam->snapshot->n_tensors; i++)
        gguf_tally_add(&tallies[find_fault(exam, &exam->snapshot->tensors[i])], i);
    for (enum fault fault = 0; fault < N_FAULTS; fault++)
        if (tallies[fault].n_found > 0)
            report(exam, fault, tallies[fault]);
    if (exam->demands && has_all_layers)
        check_required(exam);
}
