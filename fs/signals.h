/* Putting off the signals that would end the process, so that none leaves an edit half made. An
 * edit of the header is finished, and a copy of the model is given up and removed. */
#ifndef FS_SIGNALS_H
#define FS_SIGNALS_H

#include <stdbool.h>

/* From now on they are only noted, and `on_signal`, unless NULL, is called in their handler. Those
 * that were ignored stay so. */
void fs_signals_defer(void (*on_signal)(void *context), void *context);
bool fs_signals_are_waiting(void);
/* Let them act again, starting with one that is waiting. */
void fs_signals_resume(void);

#endif
