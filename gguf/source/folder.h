/* Files that lie together and are known by name: a directory here, or a repository on a hub. */
#ifndef GGUF_SOURCE_FOLDER_H
#define GGUF_SOURCE_FOLDER_H

#include "gguf/source.h"

/* sentence-transformers keeps one file that a conversion needs in a folder of its own. */
#define GGUF_POOLING_FOLDER "1_Pooling"
#define GGUF_POOLING_FILE GGUF_POOLING_FOLDER "/config.json"

struct gguf_folder {
    const char *address;   /* for messages */
    const char *canonical; /* the same from any folder and through any link */
    const char *name;      /* the last part of the address, such as SmolLM2-135M-Instruct */
    /* The files at its top and GGUF_POOLING_FILE, in ascending order of their bytes. */
    size_t n_files;
    const char *const *file_names;
    /* A file goes by its index, so that no name from a model or a server is ever made a path. Read
     * the source with gguf_source_read_absolute; it may outlive the folder. Several threads may
     * open at once, and a remote file fetches nothing until it is read. */
    int (*open)(const struct gguf_folder *folder, size_t index, struct gguf_source **out,
                struct gguf_error *err);
};

#endif
