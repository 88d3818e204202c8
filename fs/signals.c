/* One handler for every signal that ends a process and does not come of a fault. */
#include "fs/signals.h"

#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>

#include "gguf/base/bytes.h"

static atomic_int waiting;
static void (*_Atomic listener)(void *context);
static void *_Atomic listener_context;

static void note(int number)
{
    waiting = number;
    void (*on_signal)(void *) = listener;
    if (on_signal)
        on_signal(listener_context);
}

static void replace_one(int number, sighandler_t old, sighandler_t new)
{
    struct sigaction action;
    /* Without SA_RESTART, so that the mount's loop wakes. */
    if (sigaction(number, NULL, &action) == 0 && action.sa_handler == old)
        sigaction(number, &(struct sigaction){.sa_handler = new}, NULL);
}

static void replace_handlers(sighandler_t old, sighandler_t new)
{
    static const int numbers[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGABRT,   SIGUSR1, SIGUSR2, SIGPIPE,
                                  SIGALRM, SIGTERM, SIGXCPU, SIGVTALRM, SIGPROF, SIGIO,   SIGPWR};
    for (size_t i = 0; i < GGUF_COUNT(numbers); i++)
        replace_one(numbers[i], old, new);
    for (int number = SIGRTMIN; number <= SIGRTMAX; number++)
        replace_one(number, old, new);
}

void fs_signals_defer(void (*on_signal)(void *context), void *context)
{
    listener_context = context;
    listener = on_signal;
    replace_handlers(SIG_DFL, note);
}

bool fs_signals_are_waiting(void)
{
    return waiting != 0;
}

void fs_signals_resume(void)
{
    replace_handlers(note, SIG_DFL);
    if (waiting)
        raise(waiting);
}
