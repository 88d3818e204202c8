/* The functions that every template can call: Jinja's, and the two that transformers adds. */
#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#include "infer/jinja/builtin.h"
#include "infer/jinja/eval.h"

/* The sandbox's. */
#define MAX_RANGE 100000

static jinja_value range(struct jinja_run *run, const struct jinja_call *call)
{
    bool has_start = call->params[1].kind != JINJA_ABSENT;
    int64_t start = has_start ? jinja_need_int(run, call->params[0]) : 0;
    int64_t stop = jinja_need_int(run, call->params[has_start]);
    int64_t step = call->params[2].kind ? jinja_need_int(run, call->params[2]) : 1;
    if (step == 0)
        jinja_fail(run, "the step of a range cannot be zero");
    /* Unsigned, so that no distance overflows. */
    uint64_t length = 0;
    if (step > 0 && start < stop)
        length = ((uint64_t)stop - (uint64_t)start - 1) / (uint64_t)step + 1;
    if (step < 0 && start > stop)
        length = ((uint64_t)start - (uint64_t)stop - 1) / -(uint64_t)step + 1;
    if (length > MAX_RANGE)
        jinja_fail_limit(run, "makes a longer range", MAX_RANGE);
    jinja_value *items = jinja_allocate(run, length, sizeof *items);
    for (uint64_t i = 0; i < length; i++)
        items[i] = jinja_int((int64_t)((uint64_t)start + i * (uint64_t)step));

    enum {
        LABEL_BYTES = 80
    };
    char *label = jinja_allocate(run, LABEL_BYTES, 1);
    int n_bytes = snprintf(label, LABEL_BYTES, "range(%" PRId64 ", %" PRId64 ")", start, stop);
    if (step != 1)
        snprintf(label + n_bytes - 1, LABEL_BYTES - (size_t)n_bytes, ", %" PRId64 ")", step);
    jinja_value result = jinja_sequence(run, JINJA_RANGE, (jinja_list){items, length});
    result.label = label;
    return result;
}

static void set_all(struct jinja_run *run, struct jinja_collector *dict, jinja_list pairs)
{
    for (size_t i = 0; i < pairs.length; i++) {
        jinja_list pair = jinja_iterate(run, pairs.items[i]);
        if (pair.length != 2)
            jinja_fail(run, "a dict is made of pairs, not of %zu values", pair.length);
        jinja_dict_set(run, dict, pair.items[0], pair.items[1]);
    }
}

static jinja_value dict(struct jinja_run *run, const struct jinja_call *call)
{
    struct jinja_collector entries = {0};
    if (call->arguments.length > 1)
        jinja_fail(run, "only one argument may be without a name");
    if (call->arguments.length) {
        jinja_value source = call->arguments.items[0];
        jinja_need_defined(run, source);
        set_all(run, &entries,
                source.kind == JINJA_DICT ? jinja_dict_view(run, jinja_items(source), JINJA_ITEMS)
                                          : jinja_iterate(run, source));
    }
    set_all(run, &entries, jinja_dict_view(run, call->keywords, JINJA_ITEMS));
    return jinja_sequence(run, JINJA_DICT, jinja_collected(&entries));
}

static jinja_value namespace(struct jinja_run *run, const struct jinja_call *call)
{
    jinja_value result = {.kind = JINJA_NAMESPACE,
                          .attributes = JINJA_NEW(run, struct jinja_collector)};
    jinja_list entries = jinja_items(dict(run, call));
    for (size_t i = 0; i < entries.length; i += 2)
        jinja_set_attribute(run, result, entries.items[i], entries.items[i + 1]);
    return result;
}

static jinja_value cycler(struct jinja_run *run, const struct jinja_call *call)
{
    if (call->arguments.length == 0)
        jinja_fail(run, "cycler needs something to cycle through");
    jinja_value result = jinja_iterator(run, call->arguments);
    result.kind = JINJA_CYCLER;
    return result;
}

static jinja_value cycler_next(struct jinja_run *run, const struct jinja_call *call)
{
    (void)run;
    struct jinja_cursor *cursor = call->self.cursor;
    jinja_value current = cursor->list.items[cursor->position];
    cursor->position = (cursor->position + 1) % cursor->list.length;
    return current;
}

static jinja_value cycler_reset(struct jinja_run *run, const struct jinja_call *call)
{
    (void)run;
    call->self.cursor->position = 0;
    return jinja_none();
}

const struct jinja_builtin jinja_cycler_methods[] = {
    {"next", cycler_next, "", 0},
    {"reset", cycler_reset, "", 0},
    {0},
};

/* A joiner's state is a cursor over two strings, which stops at the second. */
static jinja_value joiner_next(struct jinja_run *run, const struct jinja_call *call)
{
    jinja_value current = cycler_next(run, call);
    call->self.cursor->position = 1;
    return current;
}

static jinja_value joiner(struct jinja_run *run, const struct jinja_call *call)
{
    static const struct jinja_builtin next = {"joiner", joiner_next, "", 0};
    jinja_value separator = call->params[0].kind ? call->params[0] : jinja_literal(run, ", ");
    jinja_list both = jinja_items(jinja_pair(run, jinja_literal(run, ""), separator));
    return jinja_bind(run, &next, jinja_iterator(run, both));
}

static jinja_value raise_exception(struct jinja_run *run, const struct jinja_call *call)
{
    jinja_text message = jinja_str(run, call->params[0]);
    message.length = GGUF_MIN(message.length, sizeof(struct gguf_error));
    jinja_fail(run, "the template refuses its input: %s", jinja_encode(run, message));
}

static jinja_value strftime_now(struct jinja_run *run, const struct jinja_call *call)
{
    jinja_text format = jinja_need_text(run, call->params[0]);
    time_t now = time(NULL);
    struct tm local;
    localtime_r(&now, &local);
    size_t capacity = 256 + 32 * format.length;
    char *bytes = jinja_allocate(run, capacity, 1);
    size_t n_bytes = strftime(bytes, capacity, jinja_encode(run, format), &local);
    uint32_t origin = 0;
    for (size_t at = 0; at < format.length; at++)
        origin |= format.chars[at] & JINJA_QUOTED;
    return jinja_string(jinja_decode(run, (struct gguf_str){bytes, n_bytes}, origin));
}

const struct jinja_builtin jinja_globals[] = {
    {"cycler", cycler, "*", 0},
    {"dict", dict, "*", 0},
    {"joiner", joiner, "sep?", 0},
    {"namespace", namespace, "*", 0},
    {"raise_exception", raise_exception, "message", 0},
    {"range", range, "start stop? step?", 0},
    {"strftime_now", strftime_now, "format", 0},
    {0},
};
