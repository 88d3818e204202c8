/* Which tokens begin, end and steer a text. Converters often leave that out or get it wrong, so
 * llama.cpp also goes by well-known spellings, and models have come to depend on it. */
#include "gguf/keys.h"
#include "infer/token/table.h"

#define SPELLINGS(...) ((const char *const[]){__VA_ARGS__, NULL})

static const char *const *const end_spellings = SPELLINGS(
    "<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>", "<|endoftext|>",
    "<|end_of_text|>", "</s>", "<eos>", "<EOT>", "_<EOT>", "[EOT]", "[EOS]", "<end_of_utterance>",
    "<turn|>", "<|tool_response>", "<|return|>", "<|call|>", "<|calls|>", "<|flush|>",
    "<｜end▁of▁sentence｜>", "<|eot|>", "[e~[", "<|ifm|im_end|>");

/* Without its key, a role goes to the first of its spellings that is there. */
static const struct role {
    const char *key;
    uint32_t flags;
    const char *const *spellings;
} roles[] = {
    {TOKENIZER_KEY("eot_token_id"), TOKEN_ENDS, SPELLINGS(NULL)},
    {TOKENIZER_KEY("eom_token_id"), TOKEN_ENDS, SPELLINGS(NULL)},
    {TOKENIZER_KEY("fim_pad_token_id"), TOKEN_ENDS,
     SPELLINGS("<|fim_pad|>", "<fim_pad>", "<fim-pad>", "<PAD>", "[PAD]")},
    {TOKENIZER_KEY("fim_rep_token_id"), TOKEN_ENDS,
     SPELLINGS("<|repo_name|>", "<reponame>", "<|fim_repo|>", "<fim-repo>", "<REPO>")},
    {TOKENIZER_KEY("fim_sep_token_id"), TOKEN_ENDS, SPELLINGS("<|file_sep|>")},
    {TOKENIZER_KEY("fim_pre_token_id"), 0,
     SPELLINGS("<|fim_prefix|>", "<fim-prefix>", "<fim_prefix>", "<｜fim▁begin｜>", "<PRE>",
               "▁<PRE>", "<|code_prefix|>", "<|prefix|>")},
    {TOKENIZER_KEY("fim_suf_token_id"), 0,
     SPELLINGS("<|fim_suffix|>", "<fim-suffix>", "<fim_suffix>", "<｜fim▁hole｜>", "<SUF>",
               "▁<SUF>", "<|code_suffix|>", "<|suffix|>")},
    {TOKENIZER_KEY("fim_mid_token_id"), 0,
     SPELLINGS("<|fim_middle|>", "<fim-middle>", "<fim_middle>", "<｜fim▁end｜>", "<MID>", "▁<MID>",
               "<|code_middle|>", "<|middle|>")},
};

/* gpt-oss frames its channels with these, and an answer cannot be read without them. */
static const char *const *const channel_spellings =
    SPELLINGS("<|channel|>", "<|message|>", "<|start|>", "<|constrain|>");
#define CHANNEL_FLAGS (TOKEN_SPECIAL | TOKEN_CONTROL | TOKEN_VERBATIM)

static struct infer_token *spelt(struct infer_vocab *vocab, const char *spelling)
{
    int32_t id = infer_vocab_find(vocab, gguf_str_of(spelling));
    return id < 0 ? NULL : &vocab->tokens[id];
}

static bool set_flags(struct infer_vocab *vocab, const char *spelling, uint32_t flags)
{
    struct infer_token *token = spelt(vocab, spelling);
    if (token)
        token->flags = flags;
    return token != NULL;
}

int32_t infer_vocab_read_id(const struct infer_vocab *vocab, const struct gguf_snapshot *snapshot,
                            const char *key, int32_t fallback)
{
    uint64_t id;
    if (gguf_value_uint(gguf_snapshot_value(snapshot, key), &id) &&
        id < (uint64_t)vocab->info.n_tokens)
        return (int32_t)id;
    return fallback < vocab->info.n_tokens ? fallback : INFER_NO_TOKEN;
}

static void read_info(struct infer_vocab *vocab, const struct gguf_snapshot *snapshot)
{
    struct infer_vocab_info *info = &vocab->info;
    unsigned pre_flags = vocab->pre || vocab->cut ? vocab->pre_flags : PRE_ADDS_BOS;
    info->bos = infer_vocab_read_id(vocab, snapshot, TOKENIZER_KEY("bos_token_id"),
                                    pre_flags & PRE_NO_BOS_ID ? INFER_NO_TOKEN : info->bos);
    info->eos = infer_vocab_read_id(vocab, snapshot, TOKENIZER_KEY("eos_token_id"), info->eos);
    info->unknown =
        infer_vocab_read_id(vocab, snapshot, TOKENIZER_KEY("unknown_token_id"), info->unknown);
    info->add_bos = pre_flags & PRE_ADDS_BOS;
    info->add_eos = vocab->cut != NULL;
    gguf_value_bool(gguf_snapshot_value(snapshot, TOKENIZER_KEY("add_bos_token")), &info->add_bos);
    gguf_value_bool(gguf_snapshot_value(snapshot, TOKENIZER_KEY("add_eos_token")), &info->add_eos);
    info->add_bos = (info->add_bos || pre_flags & PRE_NEEDS_BOS) && info->bos >= 0;
    info->add_eos = info->add_eos && info->eos >= 0;
}

static void assign_role(struct infer_vocab *vocab, const struct gguf_snapshot *snapshot,
                        const struct role *role)
{
    int32_t id = infer_vocab_read_id(vocab, snapshot, role->key, INFER_NO_TOKEN);
    if (id >= 0) {
        vocab->tokens[id].flags |= role->flags;
        return;
    }
    for (const char *const *spelling = role->spellings; *spelling; spelling++)
        if (set_flags(vocab, *spelling, TOKEN_SPECIAL | TOKEN_CONTROL | role->flags))
            return;
}

/* Phi-3's special tokens take the white space after them, which GGUF has no key for. */
static void mark_stripping(struct infer_vocab *vocab)
{
    const struct infer_token *keep[] = {spelt(vocab, "<unk>"), spelt(vocab, "<s>"),
                                        spelt(vocab, "<|endoftext|>")};
    for (int32_t id = 0; id < vocab->info.n_tokens; id++) {
        struct infer_token *token = &vocab->tokens[id];
        if (token != keep[0] && token != keep[1] && token != keep[2])
            token->flags |= TOKEN_STRIPS;
    }
}

void infer_vocab_assign_roles(struct infer_vocab *vocab, const struct gguf_snapshot *snapshot)
{
    read_info(vocab, snapshot);
    for (const char *const *spelling = end_spellings; *spelling; spelling++)
        set_flags(vocab, *spelling, TOKEN_SPECIAL | TOKEN_CONTROL | TOKEN_ENDS);
    for (const char *const *spelling = channel_spellings; *spelling; spelling++)
        set_flags(vocab, *spelling, CHANNEL_FLAGS);
    for (size_t i = 0; i < GGUF_COUNT(roles); i++)
        assign_role(vocab, snapshot, &roles[i]);
    if (vocab->info.eos >= 0)
        vocab->tokens[vocab->info.eos].flags |= TOKEN_ENDS;

    /* Where a turn ends with a call or a return, <|end|> only closes one of its messages. */
    if ((spelt(vocab, "<|call|>") || spelt(vocab, "<|calls|>")) &&
        (spelt(vocab, "<|return|>") || spelt(vocab, "<|flush|>")))
        set_flags(vocab, "<|end|>", CHANNEL_FLAGS);
    /* For Gemma 4 and some others this is an HTML tag. */
    if (spelt(vocab, "<|tool_response>") || spelt(vocab, "<rfl:parameter name=\""))
        set_flags(vocab, "</s>", TOKEN_ENCODED);
    if (vocab->pre_flags & PRE_ROLES_END) {
        set_flags(vocab, "<|user|>", TOKEN_SPECIAL | TOKEN_CONTROL | TOKEN_ENDS);
        set_flags(vocab, "<|observation|>", TOKEN_SPECIAL | TOKEN_CONTROL | TOKEN_ENDS);
    }
    struct infer_token *mask = spelt(vocab, "<mask>");
    if (mask && vocab->pre_flags & PRE_MASK_STRIPS)
        mask->flags |= TOKEN_STRIPS_BEFORE;
    struct gguf_str name;
    if (gguf_value_string(gguf_snapshot_value(snapshot, "general.name"), &name) &&
        gguf_name_is_phi3(name))
        mark_stripping(vocab);
}
