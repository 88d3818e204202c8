/* The folder that is a directory on this machine. */
#ifndef GGUF_SOURCE_DIRECTORY_H
#define GGUF_SOURCE_DIRECTORY_H

#include "gguf/source/folder.h"

/* It lists what the directory holds now. */
int gguf_directory_open(const char *path, struct gguf_folder **out, struct gguf_error *err);
void gguf_directory_close(struct gguf_folder *folder);

#endif
