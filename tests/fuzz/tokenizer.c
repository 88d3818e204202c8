/* Any vocabulary gives a message, or ids of its own for any text, and no control token for quoted
 * text. The input is a GGUF header, then the text. */
#include <assert.h>

#include "gguf/source/local.h"
#include "infer/token/table.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t n_bytes);

/* A snapshot needs a file, though a vocabulary never reads it. */
static struct gguf_source *any_file(void)
{
    static struct gguf_source *file;
    if (!file) {
        int rc = gguf_local_open_file("/proc/self/exe", &file, NULL);
        assert(rc == 0);
        gguf_source_set_data_offset(file, 0);
    }
    return file;
}

static void tokenize(const struct infer_vocab *vocab, struct gguf_str text,
                     struct infer_text_range quoted)
{
    struct infer_tokens tokens = {0};
    struct gguf_buf spelt = {0};
    int rc = infer_tokenize(vocab, text, &quoted, 1, &tokens, NULL);
    assert(rc == 0);
    bool is_all_quoted = quoted.end - quoted.start == text.n_bytes;
    for (size_t i = 0; i < tokens.n_ids; i++) {
        int32_t id = tokens.ids[i];
        assert(id >= 0 && id < vocab->info.n_tokens);
        assert(!is_all_quoted || id == vocab->info.unknown ||
               !(vocab->tokens[id].flags & TOKEN_CONTROL));
    }
    for (int32_t id = -1; id <= vocab->info.n_tokens; id++)
        infer_vocab_put_text(vocab, id, &spelt);
    gguf_buf_free(&spelt);
    infer_tokens_free(&tokens);
}

static void use(const struct gguf_snapshot *snapshot, struct gguf_str text)
{
    struct gguf_error err = {0};
    struct infer_vocab *vocab;
    if (infer_vocab_new(snapshot, &vocab, &err) < 0) {
        assert(err.message[0]);
        return;
    }
    const struct infer_vocab_info *info = infer_vocab_info(vocab);
    assert(info->bos >= (info->add_bos ? 0 : INFER_NO_TOKEN) && info->bos < info->n_tokens);
    assert(info->eos >= (info->add_eos ? 0 : INFER_NO_TOKEN) && info->eos < info->n_tokens);
    tokenize(vocab, text, (struct infer_text_range){0, text.n_bytes});
    tokenize(vocab, text, (struct infer_text_range){text.n_bytes / 3, text.n_bytes / 2});
    infer_vocab_free(vocab);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t n_bytes)
{
    struct gguf_str input = {(const char *)bytes, n_bytes};
    struct gguf_shard shard = {.source = any_file()};
    if (gguf_header_parse(input, &shard.header, NULL) < 0)
        return 0;
    struct gguf_snapshot *snapshot;
    size_t start = shard.header->raw.n_bytes;
    if (gguf_snapshot_new(&shard, 1, true, NULL, &snapshot, NULL) == 0) {
        use(snapshot, (struct gguf_str){input.bytes + start, n_bytes - start});
        gguf_snapshot_unref(snapshot);
    }
    gguf_header_unref(shard.header);
    return 0;
}
