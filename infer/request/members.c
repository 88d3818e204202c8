/* Members of a request that must not be passed over in silence. */
#include "gguf/text/json_text.h"
#include "gguf/text/likeness.h"
#include "infer/request/plan.h"

/* A shorter name is one slip away from too many others. */
#define MIN_CORRECTED_BYTES 6

/* Besides the options. */
static const char *const known[] = {
    "messages",
    "prompt",
    "input",
    "stream",
    "stream_options",
    "logprobs",
    "top_logprobs",
    "max_completion_tokens",
    "response_format",
    "outputs",
    "dimensions",
    "encoding_format",
    "tools",
    "tool_choice",
    "parallel_tool_calls",
    "reasoning_effort",
    "chat_template_kwargs",
    "n",
};

/* OpenAI's, llama.cpp's and vLLM's. */
static const struct {
    const char *name, *remedy;
} lacking[] = {
    {"echo", "for the prompt's logits, save the request in a mount with \"outputs\""},
    {"suffix", "write the model's own markers for filling in into the prompt"},
    {"best_of", "ask for n answers with logprobs, and choose one"},
    {"functions", "use tools"},
    {"function_call", "use tool_choice"},
    {"audio", "ask for text"},
    {"grammar", "use response_format"},
    {"json_schema", "use response_format"},
    {"guided_json", "use response_format"},
    {"guided_regex", "use response_format"},
    {"guided_choice", "use response_format"},
    {"structured_outputs", "use response_format"},
    {"n_predict", "use max_tokens"},
    {"n_probs", "use logprobs"},
    {"repetition_penalty", "use repeat_penalty"},
    {"lora", "start ggufs with -o lora=FILE"},
};

/* Clients spell out the defaults of members that they do not use. */
static bool asks_nothing(struct gguf_str name, const json_t *value)
{
    bool is_factor = gguf_str_is(name, "best_of") || gguf_str_is(name, "repetition_penalty");
    if (json_is_number(value))
        return json_number_value(value) == is_factor;
    return !json_is_true(value) && !json_string_length(value) && !json_array_size(value) &&
           !json_object_size(value);
}

int infer_check_member(struct gguf_str name, const json_t *value, struct gguf_error *err)
{
    for (size_t i = 0; i < GGUF_COUNT(lacking); i++)
        if (gguf_str_is_word(name, lacking[i].name) && !asks_nothing(name, value))
            return gguf_fail(err, -ENOTSUP, "%s is not supported; %s", lacking[i].name,
                             lacking[i].remedy);
    const char *meant = NULL;
    for (size_t i = 0; i < GGUF_COUNT(known) + infer_n_options(); i++) {
        const char *other =
            i < GGUF_COUNT(known) ? known[i] : infer_option_info(i - GGUF_COUNT(known))->name;
        if (gguf_str_is(name, other))
            return 0;
        if (gguf_is_near(gguf_str_trim(name), gguf_str_of(other),
                         strlen(other) >= MIN_CORRECTED_BYTES))
            meant = other;
    }
    return meant ? gguf_fail(err, -EBADMSG, "there is no member %s; write %s, or leave it out",
                             gguf_quote(name).text, meant)
                 : 0;
}
