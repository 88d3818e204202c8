/* Any header gives a message, or a model that loads, runs and can be cut back. The input is the
 * header; this program's own bytes are the weights. */
#include <assert.h>
#include <stdlib.h>

#include "gguf/check/check.h"
#include "gguf/source/local.h"
#include "gguf/text/lines.h"
#include "infer/infer.h"
#include "infer/model/model.h"

static void diagnose(const struct gguf_snapshot *snapshot)
{
    struct gguf_findings findings = {0};
    struct gguf_buf text = {0};
    int rc = gguf_check(snapshot, &findings, NULL);
    infer_check(snapshot, &findings);
    if (rc == 0)
        rc = gguf_findings_render(&findings, &text, NULL);
    assert(rc == 0 && gguf_is_utf8(gguf_buf_str(&text)));
    gguf_buf_free(&text);
    gguf_findings_free(&findings);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t n_bytes);

#define N_TOKENS 3

static struct gguf_source *file;
static struct infer_compute *compute;

static void set_up(void)
{
    int rc = gguf_local_open_file("/proc/self/exe", &file, NULL);
    assert(rc == 0);
    gguf_source_set_data_offset(file, 0);
    rc = infer_compute_new(1, NULL, &compute, NULL);
    assert(rc == 0);
}

static void run(struct infer_model *model)
{
    const struct infer_model_facts *facts = infer_model_facts(model);
    const int32_t tokens[N_TOKENS] = {0, (int32_t)facts->n_vocab - 1, 0};
    struct infer_sequence_state *state = infer_sequence_state_new(model);
    float *logits = calloc(N_TOKENS * facts->n_vocab, sizeof *logits);
    for (size_t n_logits = 2; n_logits > 0; n_logits--) {
        struct gguf_error err;
        struct infer_segment segment = {.state = state,
                                        .tokens = tokens,
                                        .n_tokens = N_TOKENS,
                                        .n_logits = n_logits,
                                        .feeds_predictor = true};
        bool fits = infer_sequence_state_length(state) + N_TOKENS <= facts->max_positions;
        int rc = infer_model_step(model, compute, &segment, 1, logits, &err);
        assert((rc == 0) == (fits && !facts->is_encoder));
        infer_sequence_state_cut(state, N_TOKENS - 1);
        if (rc == 0 && facts->costs.predictor_bytes > 0)
            infer_model_predict(model, compute, state, 0, 0, logits, &err);
    }
    free(logits);
    infer_sequence_state_free(state);
}

static void embed(struct infer_model *model)
{
    const struct infer_model_facts *facts = infer_model_facts(model);
    const int32_t tokens[N_TOKENS] = {0, (int32_t)facts->n_vocab - 1, 0};
    float *vectors = calloc(2 * facts->d_model, sizeof *vectors);
    struct infer_passage inputs[] = {{tokens, N_TOKENS, vectors, NULL},
                                     {tokens, 1, vectors + facts->d_model, NULL}};
    struct gguf_error err;
    int rc = infer_model_embed(model, compute, inputs, 2, &err);
    assert((rc == 0) == (facts->d_embedding > 0 && N_TOKENS <= facts->max_positions));
    free(vectors);
}

static void load(struct gguf_snapshot *snapshot)
{
    struct gguf_error err = {0};
    struct infer_model *model;
    int probed = infer_model_probe(snapshot, NULL, &err);
    assert(probed == 0 || err.message[0]);
    int rc = infer_model_load(compute, snapshot, &model, &err);
    assert(rc == probed);
    if (rc < 0)
        return;
    bool keeps_states;
    rc = infer_model_update(model, snapshot, &keeps_states, &err);
    assert(rc == 0 && keeps_states);
    run(model);
    embed(model);
    infer_model_free(model);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t n_bytes)
{
    if (!file)
        set_up();
    struct gguf_shard shard = {.source = file};
    if (gguf_header_parse((struct gguf_str){(const char *)bytes, n_bytes}, &shard.header, NULL) < 0)
        return 0;
    struct gguf_snapshot *snapshot;
    if (gguf_snapshot_new(&shard, 1, true, NULL, &snapshot, NULL) == 0) {
        diagnose(snapshot);
        load(snapshot);
        gguf_snapshot_unref(snapshot);
    }
    gguf_header_unref(shard.header);
    return 0;
}
