/* Writing OpenAI's objects from the records of jobs. Each takes one line. */
#ifndef INFER_REQUEST_COMPOSE_H
#define INFER_REQUEST_COMPOSE_H

#include "infer/request/plan.h"

/* One job's part of the answer. */
struct infer_choice {
    struct infer_job *job;
    size_t n_calls; /* of tools, written so far */
    size_t n_taken; /* bytes of the job's text that a stream has passed on */
    bool is_finished;
};

struct infer_composer {
    struct infer_format format;
    struct gguf_buf model; /* its name, as JSON */
    uint64_t id;
    int64_t created;
    struct infer_choice *choices;
    size_t n_jobs;
    struct gguf_buf out;
};

/* The whole answer, once all jobs have ended. */
void infer_compose_whole(struct infer_composer *composer);

/* The events of a stream: those that open it; those for a job's new records, and for its end if
 * `has_ended`; and those that close it. */
void infer_compose_opening(struct infer_composer *composer);
void infer_compose_news(struct infer_composer *composer, size_t index, struct gguf_str records,
                        bool has_ended);
void infer_compose_closing(struct infer_composer *composer);

/* The failure as an error object or, if the stream has begun, as its last event. */
void infer_compose_failure(struct infer_composer *composer, int code, const char *message);
/* HTTP's status for a job's failure. */
int infer_status_of(int code);

#endif
