/* How near one name is to another, for "did you mean". */
#ifndef GGUF_TEXT_LIKENESS_H
#define GGUF_TEXT_LIKENESS_H

#include "gguf/base/bytes.h"

/* Whether at most `max_typos` slips turn one into the other. A slip is a byte added, dropped or
 * changed, or two neighbours swapped; the case of letters is free. The time is linear in the
 * length and exponential in max_typos, which is meant to be 1 or 2. */
bool gguf_is_near(struct gguf_str a, struct gguf_str b, unsigned max_typos);

#endif
