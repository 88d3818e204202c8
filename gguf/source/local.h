/* The source that is a file on this machine, or the byte-cut pieces of one.
 *
 * Symlinks are followed as it is opened and no path is walked later, so a mount may cover the
 * folder afterwards. If another program cuts or overwrites the file, or it must be reopened and is
 * no longer the same one, reads fail with -EIO. */
#ifndef GGUF_SOURCE_LOCAL_H
#define GGUF_SOURCE_LOCAL_H

#include "gguf/source.h"
#include "gguf/source/backing.h"

int gguf_local_open(const char *path, struct gguf_source **out, struct gguf_error *err);
/* Just this file, even if it is named like a piece. */
int gguf_local_open_file(const char *path, struct gguf_source **out, struct gguf_error *err);
/* The file on disk, for those who write it. Only for a source with no why_unwritable. */
struct gguf_backing *gguf_local_backing(const struct gguf_source *source);

#endif
