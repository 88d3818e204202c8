/* The tokenizer for tests, many texts to a process.
 *   tokenizer               the pre-tokenizers, a row of names to a line
 *   tokenizer MODEL         JSON: the special ids, the ids that end, each token's text in hex
 *   tokenizer MODEL ids     for each record on standard input, a line of ids
 *   tokenizer MODEL time    the seconds that loading took, then those for each record
 * A record is the line "N_BYTES N_SPANS START END ..." and the text. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "gguf/source/load.h"
#include "infer/token/pretokenize.h"
#include "infer/token/vocab.h"

static double cpu_seconds(void)
{
    return (double)clock() / CLOCKS_PER_SEC;
}

static void list_pretokenizers(void)
{
    for (const struct infer_pretokenizer *pre = infer_pretokenizers; pre->names; pre++)
        for (const char *const *name = pre->names; *name; name++)
            printf("%s%c", *name, name[1] ? ' ' : '\n');
}

static void describe(const struct infer_vocab *vocab)
{
    const struct infer_vocab_info *info = infer_vocab_info(vocab);
    printf("{\"bos\": %d, \"eos\": %d, \"add_bos\": %d, \"add_eos\": %d, \"ends\": [", info->bos,
           info->eos, info->add_bos, info->add_eos);
    for (int32_t id = 0, n_ends = 0; id < info->n_tokens; id++)
        if (infer_vocab_is_end(vocab, id))
            printf("%s%d", n_ends++ ? ", " : "", id);
    printf("], \"texts\": [");
    for (int32_t id = 0; id < info->n_tokens; id++) {
        struct gguf_buf text = {0};
        infer_vocab_put_text(vocab, id, &text);
        printf("%s\"", id ? ", " : "");
        for (size_t at = 0; at < text.n_bytes; at++)
            printf("%02x", (uint8_t)text.bytes[at]);
        putchar('"');
        gguf_buf_free(&text);
    }
    printf("]}\n");
}

static int answer(const struct infer_vocab *vocab, char *line, bool timed, struct gguf_error *err)
{
    size_t n_bytes = strtoul(line, &line, 10), n_spans = strtoul(line, &line, 10);
    struct infer_text_range *spans = calloc(n_spans + 1, sizeof *spans);
    char *text = malloc(GGUF_MAX(n_bytes, 1));
    if (!spans || !text || fread(text, 1, n_bytes, stdin) != n_bytes)
        abort();
    for (size_t i = 0; i < n_spans; i++) {
        spans[i].start = strtoul(line, &line, 10);
        spans[i].end = strtoul(line, &line, 10);
    }
    struct infer_tokens tokens = {0};
    double start = cpu_seconds();
    int rc = infer_tokenize(vocab, (struct gguf_str){text, n_bytes}, spans, n_spans, &tokens, err);
    if (timed)
        printf("%f", cpu_seconds() - start);
    for (size_t i = 0; !timed && i < tokens.n_ids; i++)
        printf("%d ", tokens.ids[i]);
    putchar('\n');
    infer_tokens_free(&tokens);
    free(text);
    free(spans);
    return rc;
}

int main(int argc, char **argv)
{
    if (argc == 1) {
        list_pretokenizers();
        return 0;
    }
    bool timed = argc > 2 && strcmp(argv[2], "time") == 0;
    struct gguf_error err;
    struct gguf_snapshot *snapshot = NULL;
    struct infer_vocab *vocab = NULL;
    int rc = gguf_load(argv[1], NULL, &snapshot, &err);
    double start = cpu_seconds();
    if (rc == 0)
        rc = infer_vocab_new(snapshot, &vocab, &err);
    if (timed)
        printf("%f\n", cpu_seconds() - start);
    gguf_snapshot_unref(snapshot);
    if (rc == 0 && argc == 2)
        describe(vocab);
    char *line = NULL;
    for (size_t capacity = 0; rc == 0 && argc > 2 && getline(&line, &capacity, stdin) > 0;)
        rc = answer(vocab, line, timed, &err);
    if (rc < 0)
        fprintf(stderr, "%s\n", err.message);
    free(line);
    infer_vocab_free(vocab);
    return rc < 0;
}
