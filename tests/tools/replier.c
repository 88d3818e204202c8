/* A chat request and answers to it, without weights. Each line in is a JSON object with "model",
 * "request" and "answers". Each line out has "error", or the prompt's "tokens" as they are spelt
 * and the "parts" of each answer. An answer is read whole, by characters, and cut in two at each;
 * its parts are given once for each different result. */
#include <stdio.h>
#include <stdlib.h>

#include "gguf/source/load.h"
#include "gguf/text/json_text.h"
#include "infer/chat/messages.h"
#include "infer/chat/prompt.h"
#include "infer/chat/reply.h"

/* A list of [kind, text], where the pieces of one text are joined. */
static void keep(void *parts, enum infer_reply_part part, struct gguf_str text)
{
    static const char *const kinds[] = {"content", "reasoning", "name", "arguments"};
    json_t *last = json_array_get(parts, json_array_size(parts) - 1);
    struct gguf_str before = gguf_json_str(json_array_get(last, 1));
    if (gguf_str_is(gguf_json_str(json_array_get(last, 0)), kinds[part]))
        json_array_set_new(
            last, 1, json_pack("s%+%", before.bytes, before.n_bytes, text.bytes, text.n_bytes));
    else if (json_array_append_new(parts,
                                   json_pack("[ss%]", kinds[part], text.bytes, text.n_bytes)))
        abort();
}

/* The first piece has that many bytes. The rest comes whole, or by characters if that is 0. */
static json_t *read_cut(const struct infer_turn *turn, const struct infer_tool_use *use,
                        struct gguf_str rest, size_t n_first)
{
    json_t *parts = json_array();
    struct infer_reply *reply = infer_reply_new(turn, use, keep, parts);
    int32_t character;
    for (size_t n_bytes = n_first; rest.n_bytes > 0;
         n_bytes = n_first ? rest.n_bytes : gguf_first_character(rest, &character)) {
        if (infer_reply_feed(reply, (struct gguf_str){rest.bytes, n_bytes}, false, NULL) < 0)
            abort();
        rest = (struct gguf_str){rest.bytes + n_bytes, rest.n_bytes - n_bytes};
    }
    if (infer_reply_feed(reply, rest, true, NULL) < 0)
        abort();
    infer_reply_free(reply);
    return parts;
}

static json_t *read_all_ways(const struct infer_turn *turn, const struct infer_tool_use *use,
                             struct gguf_str answer)
{
    json_t *results = json_array();
    for (size_t n_first = 0; n_first <= answer.n_bytes; n_first++) {
        if ((answer.bytes[n_first] & 0xc0) == 0x80)
            continue;
        json_t *parts = read_cut(turn, use, answer, n_first);
        if (!json_equal(parts, json_array_get(results, 0)))
            json_array_append(results, parts);
        json_decref(parts);
    }
    return results;
}

static json_t *spell(const struct infer_vocab *vocab, const struct infer_tokens *tokens)
{
    json_t *spellings = json_array();
    for (size_t i = 0; i < tokens->n_ids; i++) {
        struct gguf_str spelling = infer_vocab_spelling(vocab, tokens->ids[i]);
        json_array_append_new(spellings, json_stringn(spelling.bytes, spelling.n_bytes));
    }
    return spellings;
}

static json_t *answer(const json_t *line)
{
    struct gguf_error err;
    struct gguf_snapshot *snapshot = NULL;
    struct infer_vocab *vocab = NULL;
    json_t *transcript = NULL, *result;
    struct infer_tool_use use = {0};
    struct infer_tokens tokens = {0};
    struct infer_turn turn;
    int rc = gguf_load(json_string_value(json_object_get(line, "model")), NULL, &snapshot, &err);
    if (rc == 0)
        rc = infer_vocab_new(snapshot, &vocab, &err);
    if (rc == 0)
        rc = infer_messages_read(json_object_get(line, "request"), snapshot, &transcript, &use,
                                 &err);
    if (rc == 0)
        rc = infer_prompt_build(snapshot, vocab, &(struct infer_settings){0}, transcript, &tokens,
                                &turn, &err);
    if (rc < 0) {
        result = json_pack("{ss}", "error", err.message);
    } else {
        const json_t *answers = json_object_get(line, "answers");
        json_t *parts = json_array();
        for (size_t i = 0; i < json_array_size(answers); i++)
            json_array_append_new(
                parts, read_all_ways(&turn, &use, gguf_json_str(json_array_get(answers, i))));
        result = json_pack("{soso}", "tokens", spell(vocab, &tokens), "parts", parts);
    }
    infer_tokens_free(&tokens);
    json_decref(use.tools);
    json_decref(transcript);
    infer_vocab_free(vocab);
    gguf_snapshot_unref(snapshot);
    return result;
}

int main(void)
{
    for (json_t *line; (line = json_loadf(stdin, JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, NULL));) {
        json_t *result = answer(line);
        if (json_dumpf(result, stdout, 0) < 0)
            return EXIT_FAILURE;
        putchar('\n');
        json_decref(result);
        json_decref(line);
    }
    return EXIT_SUCCESS;
}
