/* A source in memory that notes what is done to each of its bytes. */
#ifndef TESTS_FUZZ_MEMORY_H
#define TESTS_FUZZ_MEMORY_H

#include "gguf/source.h"

enum {
    MEMORY_EXPECTED = 1,
    MEMORY_READ = 2,
};

struct memory_file {
    struct gguf_source source;
    const char *bytes;
    int failure; /* what reads return, unless it is 0 */
    uint8_t marks[];
};

struct memory_file *memory_file_new(struct gguf_str bytes);

#endif
