/* Submits all prompts at once, with no conversation: submitter MODEL PROMPT...
 *
 * Conversations hold every cache by then. Each answer is printed with a NUL behind it. A prompt
 * that starts with "!" asks for an endless answer, and is cancelled once all are submitted. */
#include <stdio.h>
#include <stdlib.h>

#include "gguf/source/load.h"
#include "infer/infer.h"

#define MAX_JOBS 256

static struct gguf_error err;

static void require(int rc)
{
    if (rc < 0) {
        fprintf(stderr, "%s\n", err.message);
        exit(1);
    }
}

static void set(struct infer_options *options, const char *name, const char *text)
{
    require(infer_options_set(options, infer_option_find(name), gguf_str_of(text), &err));
}

static void finish(struct infer_response *response, bool prints)
{
    char bytes[4096];
    infer_response_wait(response, UINT64_MAX, -1);
    ssize_t n_bytes = infer_response_read(response, 0, bytes, sizeof bytes, &err);
    if (prints)
        printf("%.*s%c", (int)n_bytes, n_bytes < 0 ? err.message : bytes, '\0');
    infer_response_unref(response);
}

static void fail(void *context, const char *conversation, const char *message)
{
    (void)context, (void)conversation;
    require(gguf_fail(&err, -EIO, "%s", message));
}

int main(int argc, char **argv)
{
    struct infer_options *options;
    struct infer_call call = {INFER_PLAIN_BODY, .model = "m"};
    struct infer_engine *engine;
    require(gguf_load(argv[1], NULL, &call.snapshot, &err));
    require(infer_engine_new(NULL, NULL, &engine, &err));
    require(infer_options_new(&options, &err));
    set(options, "threads", "1");
    set(options, "temperature", "0");
    set(options, "ignore_eos", "true");
    set(options, "max_tokens", "8");

    struct infer_conversation *conversations[INFER_MAX_SEQUENCES];
    for (size_t i = 0; i < GGUF_COUNT(conversations); i++) {
        require(infer_conversation_new(engine, "", options, fail, NULL, &conversations[i], &err));
        require(infer_conversation_send(conversations[i], INFER_PROMPT, gguf_str_of("a b"),
                                        call.snapshot, &err));
    }

    call.options = options;
    struct infer_response *responses[MAX_JOBS];
    char **prompts = argv + 2;
    int n_jobs = GGUF_MIN(argc - 2, MAX_JOBS);
    for (int i = 0; i < n_jobs; i++) {
        set(options, "max_tokens", prompts[i][0] == '!' ? "" : "8");
        call.body = gguf_str_of(prompts[i]);
        require(infer_respond(engine, &call, &responses[i], &err));
    }
    for (int i = 0; i < n_jobs; i++)
        if (prompts[i][0] == '!')
            infer_response_cancel(responses[i]);
    for (int i = 0; i < n_jobs; i++)
        finish(responses[i], prompts[i][0] != '!');

    for (size_t i = 0; i < GGUF_COUNT(conversations); i++)
        infer_conversation_unref(conversations[i]);
    infer_engine_free(engine);
    infer_options_free(options);
    gguf_snapshot_unref(call.snapshot);
    return 0;
}
