/* Linked, libmicrohttpd and GnuTLS would add 3 ms and 7 MB of address space to every command. */
#include "fs/http/library.h"

#include <dlfcn.h>

struct fs_mhd fs_mhd;

int fs_mhd_load(struct gguf_error *err)
{
    void *library = dlopen("libmicrohttpd.so.12", RTLD_LAZY);
#define FIND(name) &&(fs_mhd.name = dlsym(library, "MHD_" #name))
    if (library FS_MHD_FUNCTIONS(FIND))
        return 0;
    return gguf_fail(err, -ELIBACC,
                     "cannot load libmicrohttpd, which the server needs (%s); install it: "
                     "libmicrohttpd12 on Debian, libmicrohttpd on Fedora",
                     dlerror());
}
