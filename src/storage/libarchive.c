#include "storage/libarchive.h"

#include "base/library.h"

bool libarchive_load(struct libarchive *functions, cordon_error **error)
{
    return library_load("libarchive.so.13", "archive_", LIBARCHIVE_FUNCTIONS(LIBRARY_NAME), functions) ||
           fail_with_hint(
               error, ERROR_UNAVAILABLE, "install it (the package libarchive13 on Debian)",
               "cannot load libarchive, which a remote engine, a pod and the first Docker run without an image need");
}
