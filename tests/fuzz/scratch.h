/* Files for the fuzz targets of the store. */
#ifndef TESTS_FUZZ_SCRATCH_H
#define TESTS_FUZZ_SCRATCH_H

#include <limits.h>

#include "gguf/base/bytes.h"

/* Make a folder that is removed at exit and is also the home of the history, and turn syncs off.
 * Then, and at each later call, remove the files in it. */
void scratch_reset(void);
struct scratch_path {
    char text[PATH_MAX];
};
struct scratch_path scratch_path(const char *name);
void scratch_write(const char *name, struct gguf_str bytes);

/* Take a length of two bytes and that many bytes, or what is left. */
struct gguf_str scratch_take(struct gguf_str *input);
/* A record with a right checksum, which the fuzzer would never find. */
void scratch_write_record(const char *name, const char *magic, uint64_t version,
                          struct gguf_str fields);

#endif
