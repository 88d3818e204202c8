/* From the stored tensors to those of the GGUF, and the header that lists them.
 *
 * The class's rules say which tensors there must be and in what shape. One that is missing,
 * misshapen or left over is refused. They keep the order of their stored bytes, so that reading the
 * GGUF from start to end does the same to its files. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "gguf/header.h"
#include "gguf/import/conversion.h"
#include "gguf/keys.h"

#define MAX_NAME_BYTES 96
#define FILE_TYPE_F16 1
#define FILE_TYPE_BF16 32

struct input {
    const struct gguf_stored *stored;
    struct gguf_source *file;
    bool is_used;
};

struct output {
    char name[MAX_NAME_BYTES];
    uint32_t n_dims;
    uint64_t dims[3];
    uint32_t type_id;
    size_t first_input;
    size_t first_part, n_parts; /* in the planner's parts */
};

struct planner {
    struct gguf_conversion *conversion;
    size_t n_inputs;
    struct input *inputs;
    struct gguf_index index; /* by name without its prefixes */
    uint32_t matrix_type_id;
    struct gguf_buf outputs, parts;
};

/* ---- The stored tensors ---- */

/* These depend on the class that saved the model. */
static struct gguf_str without_prefixes(struct gguf_str name)
{
    static const char *const prefixes[] = {"model.",       "language_model.", "model.",
                                           "transformer.", "bert.",           "roberta."};
    for (size_t i = 0; i < GGUF_COUNT(prefixes); i++) {
        size_t n_bytes = gguf_str_starts(name, prefixes[i]) ? strlen(prefixes[i]) : 0;
        name = (struct gguf_str){name.bytes + n_bytes, name.n_bytes - n_bytes};
    }
    return name;
}

/* Tables that follow from config.json, the parts for images, and an encoder's heads for training.
 */
static bool is_left_out(const struct gguf_class *class, struct gguf_str name)
{
    if (class->traits & GGUF_ENCODES)
        return gguf_patterns_match(
            "embeddings.*_ids pooler.* cls.predictions.* cls.seq_relationship.* lm_head.*", name);
    return gguf_str_ends(name, "rotary_emb.inv_freq") || gguf_str_ends(name, ".attn.bias") ||
           gguf_str_ends(name, ".attn.masked_bias") || gguf_str_starts(name, "vision_tower.") ||
           gguf_str_starts(name, "multi_modal_projector.") || gguf_str_starts(name, "visual.") ||
           (class->traits & GGUF_NEVER_HAS_OUTPUT && gguf_str_is(name, "lm_head.weight"));
}

static void add_input(struct planner *planner, const struct gguf_stored *stored,
                      struct gguf_source *file)
{
    struct gguf_str name = without_prefixes(stored->name);
    bool is_wanted = !is_left_out(planner->conversion->class, name);
    if (gguf_index_add(&planner->index, name, planner->n_inputs) != planner->n_inputs)
        gguf_refuse(planner->conversion, -EBADMSG, "tensor %s is there twice; " GGUF_GET_AGAIN,
                    gguf_quote(stored->name).text);
    planner->inputs[planner->n_inputs++] = (struct input){stored, file, !is_wanted};
    /* F16 lacks the range of BF16, so one such matrix decides for all. */
    if (is_wanted && stored->n_dims > 1 && stored->type_id == GGUF_BF16)
        planner->matrix_type_id = GGUF_BF16;
}

/* A shard of another model might lack a tensor that no rule demands, such as a bias. */
static void check_index(const struct planner *planner)
{
    struct gguf_conversion *conversion = planner->conversion;
    struct gguf_str map = gguf_json_member(conversion->files[GGUF_FILE_INDEX], "weight_map");
    struct gguf_buf name = {0};
    for (struct gguf_str rest = gguf_json_members(map), tensor, file;
         conversion->rc == 0 && gguf_json_next_member(&rest, &tensor, &file);) {
        gguf_buf_cut(&name, 0);
        gguf_json_unquote(tensor, &name);
        if (gguf_need_memory(conversion, !name.failed) &&
            gguf_index_find(&planner->index, without_prefixes(gguf_buf_str(&name))) < 0)
            gguf_refuse(conversion, -EBADMSG, "%s lacks tensor %s; " GGUF_GET_AGAIN,
                        gguf_json_quote(file).text, gguf_json_quote(tensor).text);
    }
    gguf_buf_free(&name);
}

static void list_inputs(struct planner *planner)
{
    struct gguf_conversion *conversion = planner->conversion;
    size_t n_stored = 0;
    for (size_t i = 0; i < conversion->n_shards; i++)
        n_stored += conversion->shards[i].header.n_tensors;
    planner->inputs = calloc(n_stored + 1, sizeof *planner->inputs);
    if (!planner->inputs || gguf_index_init(&planner->index, n_stored, NULL) < 0) {
        gguf_need_memory(conversion, false);
        return;
    }
    for (size_t i = 0; i < conversion->n_shards; i++)
        for (size_t k = 0; k < conversion->shards[i].header.n_tensors; k++)
            add_input(planner, &conversion->shards[i].header.tensors[k],
                      conversion->shards[i].source);
    check_index(planner);
}

/* ---- Applying the rules ---- */

struct name {
    char text[MAX_NAME_BYTES];
};

static struct name fill_in(const char *pattern, size_t layer, size_t expert, const char *suffix)
{
    struct name name;
    char *at = name.text;
    for (; *pattern; pattern++) {
        if (*pattern == '#' || *pattern == '*')
            at += sprintf(at, "%zu", *pattern == '#' ? layer : expert);
        else
            *at++ = *pattern;
    }
    snprintf(at, name.text + sizeof name.text - at, "%s", suffix);
    return name;
}

static struct input *find(const struct planner *planner, struct name name)
{
    int64_t index = gguf_index_find(&planner->index, gguf_str_of(name.text));
    /* Files that came from TensorFlow have other names for these. */
    char *norm = strstr(name.text, "LayerNorm.");
    if (index < 0 && norm) {
        strcpy(norm, strcmp(norm, "LayerNorm.weight") == 0 ? "LayerNorm.gamma" : "LayerNorm.beta");
        index = gguf_index_find(&planner->index, gguf_str_of(name.text));
    }
    return index < 0 ? NULL : &planner->inputs[index];
}

static struct gguf_quoted spell_shape(const uint64_t *shape, size_t n_dims)
{
    struct gguf_quoted spelt = {""};
    for (size_t i = 0, at = 0; i < n_dims && at < sizeof spelt.text; i++)
        at += snprintf(spelt.text + at, sizeof spelt.text - at, "%s%" PRIu64, i ? ", " : "",
                       shape[i]);
    return spelt;
}

/* Returns whether it is as expected. */
static bool use(struct planner *planner, struct input *input, struct name name,
                const uint64_t *shape, size_t n_dims)
{
    struct gguf_conversion *conversion = planner->conversion;
    if (!input) {
        gguf_refuse(conversion, -EBADMSG,
                    "tensor '%s' is missing, which config.json calls for; " GGUF_GET_AGAIN,
                    name.text);
        return false;
    }
    const struct gguf_stored *stored = input->stored;
    input->is_used = true;
    if (stored->type_id == GGUF_N_TYPE_IDS)
        gguf_refuse(conversion, -ENOTSUP,
                    "tensor %s has the type %s; use the model in BF16, F16 or F32, or a GGUF "
                    "build of it",
                    gguf_quote(stored->name).text, gguf_json_quote(stored->dtype).text);
    if (stored->n_dims != n_dims || memcmp(stored->shape, shape, n_dims * sizeof *shape) != 0)
        gguf_refuse(conversion, -EBADMSG,
                    "tensor %s has the shape [%s], but config.json calls for [%s]; " GGUF_GET_AGAIN,
                    gguf_quote(stored->name).text, spell_shape(stored->shape, stored->n_dims).text,
                    spell_shape(shape, n_dims).text);
    return conversion->rc == 0;
}

/* The rule for a bias is that for a vector with a value for each row. */
static void add_part(struct planner *planner, const struct gguf_tensor_rule *rule,
                     struct output *output, const struct input *input, uint64_t n_skipped_rows)
{
    const uint64_t *sizes = planner->conversion->sizes;
    struct gguf_part part = {
        .n_elems = sizes[rule->rows] * sizes[rule->columns],
        .type = gguf_type_find(output->type_id),
        .stored_type = gguf_type_find(input->stored->type_id),
        .file = input->file,
        .change = rule->change,
        .n_rows = 1,
        .row_elems = 1,
    };
    if (rule->change == GGUF_INTERLEAVED || rule->change == GGUF_TRANSPOSED) {
        part.n_rows = sizes[rule->change == GGUF_INTERLEAVED ? GGUF_SIZE_HEAD : rule->rows];
        part.row_elems = sizes[rule->columns];
    }
    if (rule->change == GGUF_TRANSPOSED && rule->n_stacked > 0) {
        part.n_rows *= rule->n_stacked;
        part.first_elem = rule->place * part.n_elems;
    }
    part.file_offset =
        input->stored->offset +
        (n_skipped_rows * sizes[rule->columns] - part.first_elem) * part.stored_type->block_bytes;
    if (rule->change == GGUF_TRANSPOSED && part.n_rows * part.row_elems > GGUF_MAX_TRANSPOSED_ELEMS)
        gguf_refuse(planner->conversion, -EFBIG,
                    "tensor %s is past the limit of %d values for a transposed "
                    "one; " GGUF_USE_CONVERTER,
                    gguf_quote(input->stored->name).text, GGUF_MAX_TRANSPOSED_ELEMS);
    if (output->n_parts++ == 0)
        output->first_input = input - planner->inputs;
    gguf_buf_append(&planner->parts, &part, sizeof part);
}

static void add_output(struct planner *planner, const struct gguf_tensor_rule *rule, size_t layer,
                       const char *suffix)
{
    const uint64_t *sizes = planner->conversion->sizes;
    uint64_t n_rows = sizes[rule->rows], n_columns = sizes[rule->columns];
    uint64_t n_experts = rule->n_stacked > 0 ? sizes[GGUF_SIZE_EXPERTS] : 1;
    bool is_vector = rule->columns == GGUF_SIZE_NONE, is_turned = rule->change == GGUF_TRANSPOSED;
    struct output output = {
        .n_dims = is_vector ? 1 : 2 + (rule->n_stacked > 0),
        .dims = {is_vector ? n_rows : n_columns, n_rows, n_experts},
        .type_id = is_vector || rule->stays_f32 ? GGUF_F32 : planner->matrix_type_id,
        .first_part = planner->parts.n_bytes / sizeof(struct gguf_part),
    };
    memcpy(output.name, fill_in(rule->name, layer, 0, suffix).text, sizeof output.name);
    struct name name = fill_in(rule->stacked_name ? rule->stacked_name : "", layer, 0, "");
    struct input *stacked = rule->stacked_name ? find(planner, name) : NULL;
    for (size_t expert = 0; expert < n_experts; expert++) {
        uint64_t shape[] = {n_experts, is_turned ? n_columns : n_rows,
                            is_turned ? n_rows : n_columns};
        size_t n_dims = is_vector ? 1 : 2;
        if (stacked && rule->n_stacked > 0) {
            shape[1] *= rule->n_stacked;
            /* As in transformers, only the shape tells. */
            struct gguf_tensor_rule as_stored = *rule;
            if (planner->conversion->class->traits & GGUF_TURNS_EXPERTS &&
                stacked->stored->shape[1] != shape[1]) {
                as_stored.change = GGUF_TRANSPOSED;
                GGUF_SWAP(shape[1], shape[2]);
            }
            if (!use(planner, stacked, name, shape, 3))
                return;
            add_part(planner, &as_stored, &output, stacked,
                     (expert * rule->n_stacked + rule->place) * n_rows);
            continue;
        }
        name = fill_in(rule->stored_name, layer, expert, suffix);
        struct input *input = stacked ? stacked : find(planner, name);
        uint64_t n_dropped =
            rule->rows == GGUF_SIZE_CONTEXT ? planner->conversion->n_dropped_positions : 0;
        shape[1] += n_dropped;
        if (!use(planner, input, name, shape + 1, n_dims))
            return;
        add_part(planner, rule, &output, input, n_dropped);
    }
    gguf_buf_append(&planner->outputs, &output, sizeof output);
}

static bool is_tied(const struct gguf_conversion *conversion)
{
    const char *name = "tie_word_embeddings";
    return gguf_json_is_true(
        gguf_json_or(gguf_json_member(conversion->files[GGUF_FILE_CONFIG], name),
                     gguf_setting(conversion, name)));
}

static void apply_rule(struct planner *planner, const struct gguf_tensor_rule *rule, size_t layer)
{
    const struct input *weight = find(planner, fill_in(rule->stored_name, layer, 0, ".weight"));
    if (rule->may_be_tied && (!weight || weight->is_used) && is_tied(planner->conversion))
        return;
    add_output(planner, rule, layer, rule->has_whole_names ? "" : ".weight");
    if (rule->stacked_name || !find(planner, fill_in(rule->stored_name, layer, 0, ".bias")))
        return;
    struct gguf_tensor_rule bias = {rule->stored_name, rule->name, rule->rows, GGUF_SIZE_NONE,
                                    .change = rule->change == GGUF_INTERLEAVED ? GGUF_INTERLEAVED
                                                                               : GGUF_UNCHANGED};
    add_output(planner, &bias, layer, ".bias");
}

static void apply_rules(struct planner *planner)
{
    struct gguf_conversion *conversion = planner->conversion;
    const struct gguf_class *class = conversion->class;
    for (size_t list = 0; list < GGUF_MAX_RULE_LISTS && class->tensors[list]; list++) {
        for (const struct gguf_tensor_rule *rule = class->tensors[list]; rule->name; rule++) {
            size_t n_layers = strchr(rule->name, '#') ? conversion->sizes[GGUF_SIZE_LAYERS] : 1;
            for (size_t layer = 0; conversion->rc == 0 && layer < n_layers; layer++)
                apply_rule(planner, rule, layer);
        }
    }
    for (size_t i = 0; conversion->rc == 0 && i < planner->n_inputs; i++)
        if (!planner->inputs[i].is_used)
            gguf_refuse(conversion, -ENOTSUP,
                        "tensor %s has no place in the class %s as config.json describes "
                        "it; " GGUF_USE_CONVERTER,
                        gguf_quote(planner->inputs[i].stored->name).text, class->name);
    gguf_need_memory(conversion, !planner->outputs.failed && !planner->parts.failed);
}

/* ---- The header ---- */

static int compare_outputs(const void *left, const void *right)
{
    const struct output *a = left, *b = right;
    return a->first_input != b->first_input ? (a->first_input > b->first_input ? 1 : -1)
                                            : strcmp(a->name, b->name);
}

static void write_header(struct planner *planner, struct gguf_converted_plan *plan)
{
    struct gguf_conversion *conversion = planner->conversion;
    struct output *outputs = (struct output *)planner->outputs.bytes;
    size_t n_outputs = planner->outputs.n_bytes / sizeof *outputs;
    struct gguf_tensor_info *infos =
        calloc(n_outputs + GGUF_COUNT(conversion->made), sizeof *infos);
    if (!infos) {
        gguf_need_memory(conversion, false);
        return;
    }
    struct gguf_header_fields fields = {.version = 3, .order = GGUF_LITTLE, .tensors = infos};
    uint64_t end = 0, made_dims[GGUF_COUNT(conversion->made)];
    for (size_t i = 0; i < GGUF_COUNT(made_dims) && conversion->made[i].name; i++) {
        const struct gguf_made_tensor *made = &conversion->made[i];
        made_dims[i] = made->bytes.n_bytes / sizeof(float);
        infos[fields.n_tensors++] =
            (struct gguf_tensor_info){gguf_str_of(made->name), 1, &made_dims[i], GGUF_F32, end};
        end = gguf_round_up(end + made->bytes.n_bytes, GGUF_DEFAULT_ALIGNMENT);
    }
    qsort(outputs, n_outputs, sizeof *outputs, compare_outputs);
    for (const struct output *output = outputs; output < outputs + n_outputs; output++) {
        infos[fields.n_tensors++] = (struct gguf_tensor_info){
            gguf_str_of(output->name), output->n_dims, output->dims, output->type_id, end};
        struct gguf_part *parts = (struct gguf_part *)planner->parts.bytes + output->first_part;
        for (size_t i = 0; i < output->n_parts; i++) {
            parts[i].offset = end;
            end += parts[i].n_elems * parts[i].type->block_bytes;
        }
        gguf_buf_append(&plan->parts, parts, output->n_parts * sizeof *parts);
        end = gguf_round_up(end, GGUF_DEFAULT_ALIGNMENT);
    }
    fields.keys = gguf_finish_keys(conversion, &fields.n_keys);
    gguf_header_encode(&fields, &plan->start);
    plan->data_offset = gguf_round_up(plan->start.n_bytes, GGUF_DEFAULT_ALIGNMENT);
    plan->n_bytes = plan->data_offset + end;
    for (size_t i = 0; i < GGUF_COUNT(made_dims); i++) {
        gguf_buf_grow(&plan->start, -plan->start.n_bytes % GGUF_DEFAULT_ALIGNMENT);
        gguf_buf_put(&plan->start, gguf_buf_str(&conversion->made[i].bytes));
        plan->start.failed |= conversion->made[i].bytes.failed;
    }
    gguf_need_memory(conversion, !plan->start.failed && !plan->parts.failed);
    free(infos);
}

void gguf_convert_tensors(struct gguf_conversion *conversion, struct gguf_converted_plan *plan)
{
    struct planner planner = {conversion, .matrix_type_id = GGUF_F16};
    list_inputs(&planner);
    if (conversion->rc == 0)
        apply_rules(&planner);
    gguf_add_count(conversion, "general.file_type",
                   planner.matrix_type_id == GGUF_BF16 ? FILE_TYPE_BF16 : FILE_TYPE_F16);
    gguf_add_count(conversion, "general.quantization_version", GGUF_QUANTIZATION_VERSION);
    if (conversion->rc == 0)
        write_header(&planner, plan);
    gguf_index_free(&planner.index);
    gguf_buf_free(&planner.outputs);
    gguf_buf_free(&planner.parts);
    free(planner.inputs);
}
