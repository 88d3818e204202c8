/* Drives a model from standard input, and answers with floats: stepper MODEL THREADS ISA [ADAPTER]
 *
 * s N_SEGMENTS { STATE N_LOGITS N_TOKENS TOKEN... }   a step; answers with its logits
 * c STATE N_TOKENS                                  a cut; answers with the tokens kept
 * x STATE N_CONTEXT                                 sets the context */
#include <stdio.h>
#include <stdlib.h>

#include "gguf/store/store.h"
#include "infer/model/model.h"

#define N_STATES 4
#define MAX_TOKENS 4096

static struct gguf_error err;

static void require(int rc)
{
    if (rc < 0) {
        fprintf(stderr, "%s\n", err.message);
        exit(1);
    }
}

static size_t number(size_t limit)
{
    char word[32];
    size_t value = scanf("%31s", word) == 1 ? strtoul(word, NULL, 10) : SIZE_MAX;
    require(value <= limit ? 0 : gguf_fail(&err, -EINVAL, "bad script"));
    return value;
}

static void step(struct infer_model *model, struct infer_compute *compute,
                 struct infer_sequence_state **states)
{
    static int32_t tokens[N_STATES][MAX_TOKENS];
    struct infer_segment segments[N_STATES];
    size_t n_segments = number(N_STATES), n_floats = 0;
    for (size_t i = 0; i < n_segments; i++) {
        segments[i] =
            (struct infer_segment){.state = states[number(N_STATES - 1)], .tokens = tokens[i]};
        segments[i].n_logits = number(MAX_TOKENS);
        segments[i].n_tokens = number(MAX_TOKENS);
        for (size_t j = 0; j < segments[i].n_tokens; j++)
            tokens[i][j] = (int32_t)number(INT32_MAX);
        n_floats += segments[i].n_logits * infer_model_facts(model)->n_vocab;
    }
    float *logits = calloc(n_floats + 1, sizeof *logits);
    require(infer_model_step(model, compute, segments, n_segments, logits, &err));
    fwrite(logits, sizeof *logits, n_floats, stdout);
    free(logits);
}

int main(int argc, char **argv)
{
    struct infer_compute *compute;
    struct infer_model *model;
    struct infer_sequence_state *states[N_STATES];
    struct gguf_store *store;
    struct gguf_adapter adapter = {.scale = 1};
    if (argc != 4 && argc != 5)
        return 2;
    if (argc == 5)
        require(gguf_adapter_load(argv[4], &adapter.snapshot, &err));
    struct gguf_store_options options = {
        .read_only = true, .no_history = true, .adapters = &adapter, .n_adapters = argc - 4};
    require(gguf_store_open(argv[1], &options, &store, &err));
    struct gguf_snapshot *snapshot = gguf_store_snapshot(store);
    gguf_store_close(store);
    gguf_snapshot_unref(adapter.snapshot);
    require(infer_compute_new(strtoul(argv[2], NULL, 10), argv[3], &compute, &err));
    require(infer_model_load(compute, snapshot, &model, &err));
    for (size_t i = 0; i < N_STATES; i++)
        states[i] = infer_sequence_state_new(model);
    float n_vocab = (float)infer_model_facts(model)->n_vocab;
    fwrite(&n_vocab, sizeof n_vocab, 1, stdout);

    for (char command; fflush(stdout) == 0 && scanf(" %c", &command) == 1;) {
        if (command == 's') {
            step(model, compute, states);
            continue;
        }
        struct infer_sequence_state *state = states[number(N_STATES - 1)];
        if (command == 'x') {
            infer_sequence_state_set_context(state, number(UINT32_MAX));
        } else {
            float n_kept = (float)infer_sequence_state_cut(state, number(UINT32_MAX));
            fwrite(&n_kept, sizeof n_kept, 1, stdout);
        }
    }
    for (size_t i = 0; i < N_STATES; i++)
        infer_sequence_state_free(states[i]);
    infer_model_free(model);
    infer_compute_free(compute);
    gguf_snapshot_unref(snapshot);
    return 0;
}
