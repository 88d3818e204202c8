/* Files that people take for GGUF models: what each is, and what to do about it. */
#ifndef GGUF_SOURCE_SNIFF_H
#define GGUF_SOURCE_SNIFF_H

#include "gguf/base/error.h"

#define GGUF_SNIFF_BYTES 512

/* Describe a file that gguf_header_read refused with -EMEDIUMTYPE. `start` is its first
 * GGUF_SNIFF_BYTES, or all of a shorter one. Always returns -EMEDIUMTYPE. The message does not
 * name the file: "this is a Git LFS pointer, not the model; run ...". */
int gguf_sniff(struct gguf_str start, struct gguf_error *err);

#endif
