/* Putting an embedding model's marks around a text. */
#include "infer/token/input.h"

/* The last token's vector stands for the text only if that token is the one that ended every text
 * in training. Early files of Qwen3-Embedding do not ask for it, and name the chat's end as EOS. */
static int32_t end_mark(const struct infer_vocab *vocab, bool pools_last)
{
    const struct infer_vocab_info *info = infer_vocab_info(vocab);
    if (info->add_eos)
        return info->eos;
    if (!pools_last)
        return INFER_NO_TOKEN;
    int32_t id = infer_vocab_id_of(vocab, gguf_str_of("<|endoftext|>"));
    return id >= 0 ? id : info->eos;
}

int infer_tokenize_input(const struct infer_vocab *vocab, struct gguf_str text, bool pools_last,
                         size_t max_tokens, struct infer_tokens *tokens, size_t *n_uncut,
                         struct gguf_error *err)
{
    const struct infer_vocab_info *info = infer_vocab_info(vocab);
    int32_t end = end_mark(vocab, pools_last);
    size_t n_marks = info->add_bos + (end >= 0);
    int rc = info->add_bos ? infer_tokens_add(tokens, info->bos, err) : 0;
    if (rc < 0 || (rc = infer_tokenize(vocab, text, NULL, 0, tokens, err)) < 0)
        return rc;
    /* Users of such files write the mark themselves. */
    if (!info->add_eos && tokens->n_ids > info->add_bos && tokens->ids[tokens->n_ids - 1] == end)
        tokens->n_ids--;
    *n_uncut = tokens->n_ids + (end >= 0);
    if (*n_uncut > max_tokens && max_tokens <= n_marks)
        return gguf_fail(err, -E2BIG,
                         "a context of %zu leaves no room for text between the model's marks; "
                         "raise the option context",
                         max_tokens);
    if (*n_uncut > max_tokens)
        tokens->n_ids = max_tokens - (end >= 0);
    if (*n_uncut == 0)
        return gguf_fail(err, -EINVAL, "the input has no tokens to embed; send some text");
    return end >= 0 ? infer_tokens_add(tokens, end, err) : 0;
}
