#include "storage/libarchive.h"

#include <dlfcn.h>

bool libarchive_load(struct libarchive *functions, cordon_error **error)
{
    void *library = dlopen("libarchive.so.13", RTLD_LAZY | RTLD_LOCAL);
    size_t missing = !library;
#define RESOLVE(name)                                                                                                  \
    functions->name = library ? dlsym(library, "archive_" #name) : NULL;                                               \
    missing += !functions->name;
    LIBARCHIVE_FUNCTIONS(RESOLVE)
    return missing == 0 ||
           fail_with_hint(
               error, ERROR_UNAVAILABLE, "install it (the package libarchive13 on Debian)",
               "cannot load libarchive, which a remote engine and the first Docker run without an image need");
}
