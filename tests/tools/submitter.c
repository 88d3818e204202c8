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

static void finish(struct infer_job *job, bool prints)
{
    char bytes[4096];
    infer_job_wait(job, UINT64_MAX);
    ssize_t n_bytes = infer_job_read(job, 0, bytes, sizeof bytes, &err);
    if (prints)
        printf("%.*s%c", (int)n_bytes, n_bytes < 0 ? err.message : bytes, '\0');
    infer_job_unref(job);
}

static void fail(void *context, const char *conversation, const char *message)
{
    (void)context, (void)conversation;
    require(gguf_fail(&err, -EIO, "%s", message));
}

int main(int argc, char **argv)
{
    struct infer_request request;
    struct infer_engine *engine;
    require(gguf_load(argv[1], NULL, &request.snapshot, &err));
    require(infer_engine_new(NULL, NULL, &engine, &err));
    require(infer_options_new(&request.options, &err));
    set(request.options, "threads", "1");
    set(request.options, "temperature", "0");
    set(request.options, "ignore_eos", "true");
    set(request.options, "max_tokens", "8");

    struct infer_conversation *conversations[INFER_MAX_SEQUENCES];
    for (size_t i = 0; i < GGUF_COUNT(conversations); i++) {
        require(infer_conversation_new(engine, "", request.options, fail, NULL, &conversations[i],
                                       &err));
        require(infer_conversation_send(conversations[i], INFER_PROMPT, gguf_str_of("a b"),
                                        request.snapshot, &err));
        finish(infer_conversation_latest(conversations[i]), false);
    }

    struct infer_job *jobs[MAX_JOBS];
    char **prompts = argv + 2;
    int n_jobs = GGUF_MIN(argc - 2, MAX_JOBS);
    for (int i = 0; i < n_jobs; i++) {
        set(request.options, "max_tokens", prompts[i][0] == '!' ? "" : "8");
        require(infer_transcript_of_message(gguf_str_of(prompts[i]), &request.transcript, &err));
        require(infer_submit(engine, &request, &jobs[i], &err));
    }
    for (int i = 0; i < n_jobs; i++)
        if (prompts[i][0] == '!')
            infer_job_cancel(jobs[i]);
    for (int i = 0; i < n_jobs; i++)
        finish(jobs[i], prompts[i][0] != '!');

    for (size_t i = 0; i < GGUF_COUNT(conversations); i++)
        infer_conversation_unref(conversations[i]);
    infer_engine_free(engine);
    infer_options_free(request.options);
    gguf_snapshot_unref(request.snapshot);
    return 0;
}
