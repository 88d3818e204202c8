/* info/summary: the model at a glance, as lines of "name: value". */
#include "fs/tree/info.h"

#include <inttypes.h>

#include "fs/tree/origin.h"
#include "gguf/keys.h"
#include "gguf/source.h"
#include "gguf/store/store.h"

static void put_line(struct gguf_buf *text, const char *label, struct gguf_str value)
{
    gguf_buf_printf(text, "%s: ", label);
    gguf_buf_put_escaped(text, value);
    gguf_buf_putc(text, '\n');
}

static void put_key(struct gguf_buf *text, const char *label, const struct gguf_snapshot *snapshot,
                    const char *key)
{
    struct gguf_str value;
    if (gguf_value_string(gguf_snapshot_value(snapshot, key), &value))
        put_line(text, label, value);
}

static void put_weights(struct gguf_buf *text, const struct gguf_snapshot *snapshot)
{
    size_t counts[GGUF_N_TYPE_IDS + 1] = {0}; /* the last is for unknown types */
    /* Overlapping tensors could overflow a sum of integers. */
    double n_parameters = 0, n_bytes = 0;
    for (size_t i = 0; i < snapshot->n_tensors; i++) {
        const struct gguf_tensor *tensor = &snapshot->tensors[i];
        counts[gguf_type_find(tensor->info.type_id) ? tensor->info.type_id : GGUF_N_TYPE_IDS]++;
        n_parameters += tensor->n_elements;
        n_bytes += tensor->n_bytes;
    }
    gguf_buf_printf(text, "parameters: %.0f\n", n_parameters);
    gguf_buf_printf(text, "bits per weight: %.2f\n", n_parameters ? 8 * n_bytes / n_parameters : 0);
    gguf_buf_printf(text, "tensors: %zu\ntypes:", snapshot->n_tensors);
    const char *separator = " ";
    for (uint32_t id = 0; id < GGUF_COUNT(counts); id++) {
        const struct gguf_type *type = gguf_type_find(id);
        if (counts[id] == 0)
            continue;
        gguf_buf_printf(text, "%s%s (%zu)", separator, type ? type->name : "unknown", counts[id]);
        separator = ", ";
    }
    gguf_buf_puts(text, snapshot->n_tensors ? "\n" : " none\n");
}

static void put_files(struct gguf_buf *text, const struct gguf_snapshot *snapshot)
{
    const struct gguf_shard *first = &snapshot->shards[0];
    put_line(text, "file", gguf_str_of(gguf_source_name(first->source)));
    gguf_buf_printf(text, "size: %" PRIu64 " bytes\n", snapshot->whole.n_bytes);
    gguf_buf_printf(text, "shards: %zu\n", snapshot->n_shards);
    if (snapshot->n_missing_shards > 0)
        gguf_buf_printf(text, "missing shards: %zu\n", snapshot->n_missing_shards);
    if (first->source->n_pieces > 1)
        gguf_buf_printf(text, "pieces: %zu\n", first->source->n_pieces);
    gguf_buf_printf(text, "version: %" PRIu32 "\n",
                    (first->stored ? first->stored : first->header)->fields.version);
    gguf_buf_printf(text, "byte order: %s-endian\n",
                    snapshot->order == GGUF_BIG ? "big" : "little");
    gguf_buf_printf(text, "alignment: %" PRIu64 "\n", snapshot->whole.alignment);
}

/* What goes into the views besides the model. */
static void put_companions(struct gguf_buf *text, const struct fs_node *node)
{
    const struct fs_options *options = node->tree->options;
    for (const struct fs_lora *lora = options->loras.items;
         lora < options->loras.items + options->loras.count; lora++) {
        gguf_buf_puts(text, "lora: ");
        gguf_buf_put_escaped(text, gguf_str_of(lora->path));
        gguf_buf_printf(text, ", scale %g\n", lora->scale);
    }
    if (options->imatrix)
        put_line(text, "imatrix", gguf_str_of(options->imatrix));
    if (options->draft_model)
        put_line(text, "draft_model", gguf_str_of(options->draft_model));
    bool is_quantized = false;
    for (size_t i = 0; i < node->snapshot->n_tensors; i++) {
        const struct gguf_tensor *tensor = &node->snapshot->tensors[i];
        const struct gguf_type *type = tensor->adapted ? tensor->adapted->plain.type : tensor->type;
        is_quantized |= type && type->block_elems > 1;
    }
    if (is_quantized)
        gguf_buf_puts(text, "quantising: the model is quantised already, so export/quantized/ "
                            "costs quality; for the best, start from F16 or BF16\n");
}

static void put_progress(struct gguf_buf *text, const struct gguf_progress *progress)
{
    if (progress->way == GGUF_WAY_NONE)
        return;
    gguf_buf_printf(text, "%s edit: %s", progress->is_running ? "running" : "last",
                    gguf_way_name(progress->way));
    if (progress->is_running && progress->n_bytes_total > 0)
        gguf_buf_printf(text, ", %.0f%% of %" PRIu64 " bytes",
                        100.0 * progress->n_bytes_done / progress->n_bytes_total,
                        progress->n_bytes_total);
    if (progress->reason)
        gguf_buf_printf(text, ", because %s", progress->reason);
    gguf_buf_putc(text, '\n');
}

static void put_edits(struct gguf_buf *text, const struct fs_node *node)
{
    struct gguf_store_status status;
    gguf_store_status(node->tree->store, &status);
    bool has_key = gguf_header_find(node->snapshot->shards[0].header, GGUF_KEY_SPARE);
    gguf_buf_printf(text, "spare room: %" PRIu64 " bytes%s\n", status.spare_bytes,
                    has_key ? " (" GGUF_KEY_SPARE ")" : "");
    if (status.overlay)
        put_line(text, "overlay", gguf_str_of(status.overlay));
    if (status.read_only_reason.message[0] &&
        !(status.only_by_option && node->tree->options->implies_read_only))
        gguf_buf_printf(text, "read-only: %s\n", status.read_only_reason.message);
    put_progress(text, &status.progress);
}

static int render_summary(const struct fs_node *node, struct gguf_buf *text, struct gguf_error *err)
{
    const struct gguf_snapshot *snapshot = node->snapshot;
    put_key(text, "name", snapshot, "general.name");
    put_key(text, "architecture", snapshot, GGUF_KEY_ARCHITECTURE);
    put_weights(text, snapshot);
    gguf_buf_printf(text, "keys: %zu\n", snapshot->n_keys);
    struct gguf_array tokens;
    if (gguf_value_array(gguf_snapshot_value(snapshot, "tokenizer.ggml.tokens"), &tokens))
        gguf_buf_printf(text, "tokens: %" PRIu64 "\n", tokens.n_elements);
    put_files(text, snapshot);
    fs_origin_describe(node->tree, text);
    put_companions(text, node);
    put_edits(text, node);
    return gguf_buf_check(text, err);
}

const struct fs_kind fs_summary_kind = {FS_TEXT, .text = {.render = render_summary}};
