/* The keys prism.hadamard.*, which say which tensors have a rotation folded in. */
#include "infer/model/linear.h"

#define PREFIX "prism.hadamard"

struct folds {
    struct infer_fields fields;
    struct infer_binder *binder;
    size_t block;
    struct gguf_array sign_widths; /* signs are listed for one width after another */
    float *signs;                  /* or NULL */
};

/* Whether the text is `other`; it must be that or `usual`. */
static bool read_choice(struct infer_fields *fields, const char *field, const char *usual,
                        const char *other)
{
    struct gguf_str text;
    if (!gguf_value_string(infer_field(fields, field), &text))
        infer_field_refuse(fields, field, "is missing");
    else if (other && gguf_str_is(text, other))
        return true;
    else if (!gguf_str_is(text, usual))
        infer_field_decline(fields, field, "another kind of rotation");
    return false;
}

static void read_signs(struct folds *folds)
{
    struct gguf_array values = {0}, widths;
    struct gguf_value element;
    gguf_value_array(infer_field(&folds->fields, "sign_widths"), &folds->sign_widths);
    gguf_value_array(infer_field(&folds->fields, "sign_values"), &values);
    uint64_t n_signs = 0, width;
    for (widths = folds->sign_widths; gguf_array_next(&widths, &element);)
        n_signs +=
            gguf_value_uint(&element, &width) && width <= INFER_MAX_WIDTH ? width : UINT32_MAX;
    if (n_signs == 0 || n_signs != values.n_elements) {
        infer_field_refuse(&folds->fields, "sign_widths", "must add up to the count of signs");
        return;
    }
    folds->signs = infer_binder_allocate(folds->binder, n_signs, sizeof *folds->signs);
    for (size_t i = 0; folds->signs && gguf_array_next(&values, &element); i++) {
        int64_t sign = 0;
        gguf_value_int(&element, &sign);
        folds->signs[i] = (float)sign;
        if (sign != 1 && sign != -1)
            infer_field_refuse(&folds->fields, "sign_values", "may hold only 1 and -1");
    }
}

static const float *signs_of(struct folds *folds, uint64_t width)
{
    struct gguf_array widths = folds->sign_widths;
    struct gguf_value element;
    uint64_t listed = 0;
    for (size_t at = 0; folds->signs && gguf_array_next(&widths, &element); at += listed)
        if (gguf_value_uint(&element, &listed) && listed == width)
            return folds->signs + at;
    if (folds->signs)
        infer_field_refuse(&folds->fields, "sign_widths", "lacks the width of a folded tensor");
    return NULL;
}

/* `regrouped` has heads if ssm_out was folded with each key head's value heads side by side. */
static void read_names(struct folds *folds, const char *field,
                       struct infer_recurrent_shape regrouped)
{
    const struct gguf_snapshot *snapshot = folds->binder->snapshot;
    struct gguf_array names = {0};
    struct gguf_value element;
    gguf_value_array(infer_field(&folds->fields, field), &names);
    while (folds->fields.rc == 0 && gguf_array_next(&names, &element)) {
        struct gguf_str name = {0};
        gguf_value_string(&element, &name);
        const struct gguf_tensor *tensor = gguf_snapshot_tensor(snapshot, name);
        if (!tensor) {
            infer_field_refuse(&folds->fields, field, "lists a tensor that is missing");
            return;
        }
        uint64_t width = gguf_layout_dim(&tensor->info, 0);
        if (width % folds->block != 0)
            infer_field_refuse(&folds->fields, "block_size", "does not divide a folded row");
        struct infer_folding *folding = &folds->binder->foldings[tensor - snapshot->tensors];
        *folding = (struct infer_folding){folds->block, .signs = signs_of(folds, width)};
        if (regrouped.n_heads > 0 && gguf_str_ends(name, ".ssm_out.weight")) {
            folding->n_groups = regrouped.n_groups;
            folding->n_repeats = regrouped.n_heads / regrouped.n_groups;
        }
    }
}

/* The matrices depend on these keys, so they go into the recipe. */
static bool note_keys(const struct infer_binder *binder)
{
    size_t n_before = binder->recipe->n_bytes;
    for (size_t i = 0; i < binder->snapshot->n_keys; i++) {
        const struct gguf_key *key = &binder->snapshot->keys[i];
        if (gguf_str_starts(key->name, PREFIX ".")) {
            gguf_buf_put(binder->recipe, key->name);
            gguf_buf_put(binder->recipe, key->value.payload);
        }
    }
    return binder->recipe->n_bytes > n_before;
}

void infer_read_folds(struct infer_binder *binder, const struct infer_hparams *hp)
{
    if (!note_keys(binder))
        return;
    binder->foldings =
        infer_binder_allocate(binder, binder->snapshot->n_tensors, sizeof *binder->foldings);
    struct folds folds = {{binder->snapshot, PREFIX, binder->err, binder->rc}, .binder = binder};
    struct infer_fields *fields = &folds.fields;
    if (infer_field_count(fields, "version", INFER_REQUIRED, INFER_LENGTH) > 2)
        infer_field_decline(fields, "version", "a newer kind of rotation");
    folds.block = infer_field_count(fields, "block_size", INFER_REQUIRED, INFER_WIDTH);
    if (folds.block & (folds.block - 1))
        infer_field_refuse(fields, "block_size", "must be a power of two");
    read_choice(fields, "transform", "normalized-sylvester-walsh-hadamard", NULL);
    read_choice(fields, "axis", "input-last-dimension", NULL);
    if (read_choice(fields, "sign_mode", "identity", "explicit"))
        read_signs(&folds);
    struct gguf_array names;
    if (!gguf_value_array(infer_field(fields, "weight_names"), &names) || names.n_elements == 0)
        infer_field_refuse(fields, "weight_names", "must list the folded tensors");
    struct infer_recurrent_shape none = {0};
    bool regroups = infer_field_count(fields, "gdn_v_grouped", 0, INFER_FLAG);
    read_names(&folds, "weight_names", regroups ? hp->recurrent : none);
    /* A table of embeddings is folded in the same way, so it also serves as a tied head. */
    read_names(&folds, "inverse_weight_names", none);
    if (binder->rc == 0)
        binder->rc = fields->rc;
}
