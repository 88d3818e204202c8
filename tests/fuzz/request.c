/* Any body of a request gets one line of JSON, or a stream of events that are such lines.
 * The model is model.gguf in the working directory. */
#include <assert.h>
#include <stdlib.h>

#include "gguf/source/load.h"
#include "gguf/text/lines.h"
#include "infer/infer.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t n_bytes);

#define PATIENCE_MILLISECONDS 20

static struct infer_engine *engine;
static struct infer_call call = {INFER_ANY_BODY, .model = "m", .may_stream = true,
                                 .has_outputs = true, .is_capped = true};

static void set_up(void)
{
    static const char *const settings[][2] = {
        {"threads", "1"}, {"context", "96"}, {"max_tokens", "3"}, {"seed", "1"}};
    struct infer_options *options = NULL;
    int rc = gguf_load("model.gguf", NULL, &call.snapshot, NULL);
    rc |= infer_engine_new(NULL, NULL, &engine, NULL) | infer_options_new(&options, NULL);
    assert(rc == 0);
    for (size_t i = 0; i < GGUF_COUNT(settings); i++)
        infer_options_set(options, infer_option_find(settings[i][0]), gguf_str_of(settings[i][1]),
                          NULL);
    call.options = options;
}

static void check_object(struct gguf_str line, int status)
{
    /* jansson takes no NUL in a name, where a token may stand. No token here is a U+0100. */
    char *text = strndup(line.bytes, line.n_bytes);
    for (char *nul = text; (nul = strstr(nul, "\\u0000"));)
        nul[3] = '1';
    json_t *object = json_loadb(text, strlen(text), JSON_REJECT_DUPLICATES, NULL);
    assert(strlen(text) == line.n_bytes);
    free(text);
    assert(json_is_string(json_object_get(json_object_get(object, "error"), "message")) ||
           (status == 200 && json_is_string(json_object_get(object, "object"))));
    json_decref(object);
}

static void check_answer(struct gguf_str text, struct infer_response_state state)
{
    assert(state.has_ended && gguf_str_ends(text, "\n"));
    /* Whatever is wrong with a body is the caller's fault. 503 is for one that we cancelled. */
    assert(state.status == 200 || state.status == 400 || state.status == 503);
    for (struct gguf_str line; gguf_line_next(&text, &line);) {
        size_t n_skipped = state.is_stream ? strlen("data: ") : 0;
        assert(state.is_stream ? line.n_bytes == 0 || gguf_str_starts(line, "data: ")
                               : text.n_bytes == 0);
        if (line.n_bytes > 0 && !gguf_str_is(line, "data: [DONE]"))
            check_object((struct gguf_str){line.bytes + n_skipped, line.n_bytes - n_skipped},
                         state.status);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t n_bytes)
{
    if (!engine)
        set_up();
    struct infer_response *response;
    call.body = (struct gguf_str){(const char *)bytes, n_bytes};
    int rc = infer_respond(engine, &call, &response, NULL);
    assert(rc == 0);
    infer_response_wait(response, UINT64_MAX, PATIENCE_MILLISECONDS);
    infer_response_cancel(response);
    struct infer_response_state state = infer_response_state(response);
    struct gguf_buf text = {0};
    ssize_t n_read =
        infer_response_read(response, 0, gguf_buf_grow(&text, state.n_bytes), state.n_bytes, NULL);
    assert(n_read == (ssize_t)state.n_bytes);
    check_answer(gguf_buf_str(&text), state);
    gguf_buf_free(&text);
    infer_response_unref(response);
    return 0;
}
