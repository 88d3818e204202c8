/* Diagnoses the names of the tokenizer and the pre-tokenizer. These are all that llama.cpp knows,
 * whether or not ggufs runs them. */
#include "gguf/check/exam.h"

#include <stdio.h>

#include "gguf/keys.h"
#include "gguf/text/likeness.h"

struct names {
    const char *key;
    const char *known, *newer; /* to b9222, and only to the current llama.cpp */
    const char *examples;
};

static const struct names tokenizers = {
    "tokenizer.ggml.model", "llama gpt2 bert t5 rwkv plamo2 gemma4 none no_vocab",
    "plamo3 hybriddna whitespace test", "llama for SentencePiece or gpt2 for byte-level BPE"};

static const struct names pretokenizers = {
    "tokenizer.ggml.pre",
    "a.x-4.0 afmoe bailingmoe bailingmoe2 bloom chameleon chatglm-bpe codeshell command-r dbrx "
    "deepseek-coder deepseek-llm deepseek-r1-qwen deepseek-v3 default exaone exaone-moe exaone4 "
    "f2llmv2 falcon falcon-h1 falcon3 gemma4 gigachat glm4 gpt-2 gpt-4o gpt3-finnish "
    "granite-docling grok-2 hunyuan hunyuan-dense jais jais-2 jina-de jina-es jina-v1-en "
    "jina-v2-code jina-v2-de jina-v2-es jina-v5-nano joyai-llm kanana2 kimi-k2 kormo lfm2 "
    "llada-moe llama-bpe llama-v3 llama3 llama4 megrez mellum midm-2.0 minerva-7b minimax-m2 "
    "modern-bert mpt olmo phi-2 pixtral poro-chat qwen2 qwen35 refact roberta-bpe sarvam-moe "
    "seed-coder smaug-bpe smollm solar-open stablelm2 starcoder superbpe tekken tiny_aya "
    "trillion viking youtu ",
    "cohere2moe domyn-edge domyn-small flint glm5 granite-embed-multi-311m "
    "granite-embed-multi-97m hy_v4 inkling2 k2-horizon laguna mellum2 minicpm5 mmbert "
    "nemotron-3.5-embed soprano spark2_5 talkie tekken-num3 ufakzeka whitespace zonos3 ",
    "the model's own, such as llama-bpe for Llama 3 or qwen2 for Qwen"};

static void check_name(const struct gguf_exam *exam, const struct names *names)
{
    struct gguf_str name;
    if (!gguf_value_string(gguf_snapshot_value(exam->snapshot, names->key), &name) ||
        gguf_patterns_match(names->known, name))
        return;
    if (gguf_patterns_match(names->newer, name)) {
        gguf_exam_warn(exam,
                       "%s is %s, which " GGUF_OLDER " refuses and the current one knows; update "
                       "llama.cpp",
                       names->key, gguf_quote(name).text);
        return;
    }
    if (!gguf_exam_spelling(exam, names->key, names->known))
        return;
    struct gguf_quoted guess = {""};
    const char *known = names->known;
    for (struct gguf_str each; !guess.text[0] && gguf_patterns_next(&known, &each);)
        if (gguf_is_near(name, each, 1))
            snprintf(guess.text, sizeof guess.text, " (did you mean %.*s?)", (int)each.n_bytes,
                     each.bytes);
    gguf_exam_warn(exam,
                   "%s is %s, which is misspelt%s or newer than ggufs; if llama.cpp refuses it, "
                   "update llama.cpp, or write %s",
                   names->key, gguf_quote(name).text, guess.text, names->examples);
}

void gguf_check_tokenizer_name(const struct gguf_exam *exam)
{
    check_name(exam, &tokenizers);
}

void gguf_check_pretokenizer_name(const struct gguf_exam *exam)
{
    check_name(exam, &pretokenizers);
}
