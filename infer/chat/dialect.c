/* The table of dialects. */
#include "infer/chat/dialect.h"

static const struct infer_thought_style tags = {"<think>", "</think>", "\n", "\n\n"},
                                        brackets = {"[THINK]", "[/THINK]", "", ""},
                                        gemma_channel = {"<|channel>thought", "<channel|>", "\n",
                                                         ""},
                                        analysis_channel = {
                                            "<|channel|>analysis" INFER_CHANNEL_TEXT,
                                            INFER_CHANNEL_END "<|start|>assistant", "", ""};

#define MISTRAL                                                                                    \
    .thought = &brackets, .call_opening = "[TOOL_CALLS]", .before_name = "",                       \
    .before_arguments = "[ARGS]", .has_thought_parts = true, .has_short_ids = true,                \
    .markers = "[THINK] [/THINK] [TOOL_CALLS] [CALL_ID] [ARGS]"

/* The first whose sign is found applies. */
static const struct infer_dialect dialects[] = {
    /* gpt-oss */
    {.sign = "<|channel|>final",
     .thought = &analysis_channel,
     .thought_key = "thinking",
     .before_name = "to=functions.",
     .before_arguments = INFER_CHANNEL_TEXT,
     .frame = {"<|channel|>commentary to=functions.", " <|constrain|>json" INFER_CHANNEL_TEXT, ""},
     .content_opening = "<|channel|>final" INFER_CHANNEL_TEXT,
     .markers = "<|start|> <|channel|> <|constrain|> " INFER_CHANNEL_TEXT " " INFER_CHANNEL_END,
     .is_single = true},
    /* Gemma 4 */
    {.sign = "<|tool_call>call:",
     .thought = &gemma_channel,
     .thought_key = "reasoning_content",
     .call_opening = "<|tool_call>",
     .call_closing = "<tool_call|>",
     .before_name = "call:",
     .before_arguments = "",
     .frame = {"<|tool_call>call:", "", "<tool_call|>"},
     .separator = "",
     .markers = "<|channel> <channel|> <|tool_call> <tool_call|> " INFER_GEMMA_QUOTE,
     .is_gemma = true},
    /* Mistral Small 3.2 */
    {.sign = "[CALL_ID]",
     MISTRAL,
     .frame = {"[TOOL_CALLS]", "[CALL_ID]a1b2c3d4e[ARGS]", ""},
     .separator = ""},
    /* Ministral 3 and Devstral */
    {.sign = "[ARGS]", MISTRAL, .frame = {"[TOOL_CALLS]", "[ARGS]", ""}, .separator = ""},
    /* Mistral Nemo and 7B */
    {.sign = "[TOOL_CALLS]",
     MISTRAL,
     .frame = {"[TOOL_CALLS][{\"name\": \"", "\", \"arguments\": ", "}]"},
     .is_listed = true},
    /* Qwen and Hermes. No schema describes the bare text in XML, so a required call is JSON. */
    {.sign = "<tool_call>",
     .thought = &tags,
     .call_opening = "<tool_call>",
     .call_closing = "</tool_call>",
     .frame = {"<tool_call>\n{\"name\": \"", "\", \"arguments\": ", "}\n</tool_call>"},
     .separator = "\n",
     .markers = "<think> </think> <tool_call> </tool_call>",
     .has_xml = true},
    /* Llama 3 */
    {.sign = "<|start_header_id|>ipython",
     .thought = &tags,
     .call_opening = "<|python_tag|>",
     .frame = {"{\"name\": \"", "\", \"parameters\": ", "}"},
     .markers = "<think> </think> <|python_tag|>",
     .is_bare = true,
     .is_single = true},
    {.thought = &tags, .markers = "<think> </think>"},
};

static bool mentions(struct gguf_str source, const char *text)
{
    return memmem(source.bytes, source.n_bytes, text, strlen(text));
}

const struct infer_dialect *infer_dialect_of(struct gguf_str source)
{
    const struct infer_dialect *dialect = dialects;
    while (dialect->sign && !mentions(source, dialect->sign))
        dialect++;
    return dialect;
}

bool infer_dialect_thinks(const struct infer_dialect *dialect, struct gguf_str source)
{
    return dialect->content_opening || mentions(source, dialect->thought->opening) ||
           mentions(source, dialect->thought->closing);
}
