/* A folder with config.json and safetensors, as the GGUF that llama.cpp's converter would write. */
#ifndef GGUF_IMPORT_IMPORT_H
#define GGUF_IMPORT_IMPORT_H

#include "gguf/source/folder.h"

/* The source has the bytes of that file, header and all, and computes them as they are read. Only
 * headers and the small files are read now. It does not need the folder afterwards. */
int gguf_import(const struct gguf_folder *folder, struct gguf_source **out, struct gguf_error *err);
/* The same for a directory on this machine. */
int gguf_import_directory(const char *path, struct gguf_source **out, struct gguf_error *err);

#endif
