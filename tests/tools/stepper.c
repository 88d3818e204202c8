/* Drives a model from standard input, and answers with floats: stepper MODEL THREADS ISA [ADAPTER]
 *
 * s N_SEGMENTS { STATE N_LOGITS N_TOKENS TOKEN... }   a step; answers with its logits
 * t (likewise)                  the same, with all tokens tentative
 * h (likewise)                  the same as s, with each one's hidden states first
 * p STATE N_BEFORE TOKEN        answers with the predictor's logits
 * e N_INPUTS { N_TOKENS TOKEN... }   answers with each one's vector and hidden states
 * c STATE N_TOKENS              a cut; answers with the tokens kept
 * x STATE N_CONTEXT             sets the context */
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

static int32_t tokens[N_STATES][MAX_TOKENS];

static size_t read_tokens(size_t index)
{
    size_t n_tokens = number(MAX_TOKENS);
    for (size_t i = 0; i < n_tokens; i++)
        tokens[index][i] = (int32_t)number(INT32_MAX);
    return n_tokens;
}

static void answer_and_free(float *floats, size_t n_floats)
{
    fwrite(floats, sizeof *floats, n_floats, stdout);
    free(floats);
}

static void embed(struct infer_model *model, struct infer_compute *compute)
{
    const struct infer_model_facts *facts = infer_model_facts(model);
    struct infer_passage inputs[N_STATES];
    size_t n_inputs = number(N_STATES), token_floats = facts->n_layers * facts->d_model;
    for (size_t i = 0; i < n_inputs; i++) {
        size_t n_tokens = read_tokens(i);
        inputs[i] =
            (struct infer_passage){tokens[i], n_tokens, calloc(facts->d_model, sizeof(float)),
                                   calloc(n_tokens * token_floats + 1, sizeof(float))};
    }
    require(infer_model_embed(model, compute, inputs, n_inputs, &err));
    for (size_t i = 0; i < n_inputs; i++) {
        answer_and_free(inputs[i].vector, facts->d_model);
        answer_and_free(inputs[i].hidden, inputs[i].n_tokens * token_floats);
    }
}

static void step(struct infer_model *model, struct infer_compute *compute,
                 struct infer_sequence_state **states, char command)
{
    bool shows_hidden = command == 'h';
    const struct infer_model_facts *facts = infer_model_facts(model);
    struct infer_segment segments[N_STATES];
    size_t n_segments = number(N_STATES), n_floats = 0;
    for (size_t i = 0; i < n_segments; i++) {
        segments[i] = (struct infer_segment){.state = states[number(N_STATES - 1)],
                                             .tokens = tokens[i],
                                             .is_tentative = command == 't',
                                             .feeds_predictor = true};
        segments[i].n_logits = number(MAX_TOKENS);
        segments[i].n_tokens = read_tokens(i);
        segments[i].hidden_stride = segments[i].n_tokens * facts->d_model;
        if (shows_hidden)
            segments[i].hidden =
                calloc(facts->n_layers * segments[i].hidden_stride + 1, sizeof(float));
        n_floats += segments[i].n_logits * facts->n_vocab;
    }
    float *logits = calloc(n_floats + 1, sizeof *logits);
    require(infer_model_step(model, compute, segments, n_segments, logits, &err));
    for (size_t i = 0; shows_hidden && i < n_segments; i++)
        answer_and_free(segments[i].hidden, facts->n_layers * segments[i].hidden_stride);
    answer_and_free(logits, n_floats);
}

static void predict(struct infer_model *model, struct infer_compute *compute,
                    const struct infer_sequence_state *state)
{
    size_t n_vocab = infer_model_facts(model)->n_vocab, n_before = number(INFER_MAX_TENTATIVE);
    float *logits = calloc(n_vocab, sizeof *logits);
    require(infer_model_predict(model, compute, state, n_before, (int32_t)number(INT32_MAX), logits,
                                &err));
    answer_and_free(logits, n_vocab);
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
    const struct infer_model_facts *facts = infer_model_facts(model);
    float sizes[] = {(float)facts->n_vocab, (float)facts->n_layers, (float)facts->d_model};
    fwrite(sizes, sizeof sizes, 1, stdout);

    for (char command; fflush(stdout) == 0 && scanf(" %c", &command) == 1;) {
        if (command == 's' || command == 't' || command == 'h') {
            step(model, compute, states, command);
        } else if (command == 'p') {
            predict(model, compute, states[number(N_STATES - 1)]);
        } else if (command == 'e') {
            embed(model, compute);
        } else if (command == 'x') {
            struct infer_sequence_state *state = states[number(N_STATES - 1)];
            infer_sequence_state_set_context(state, number(UINT32_MAX));
        } else {
            struct infer_sequence_state *state = states[number(N_STATES - 1)];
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
