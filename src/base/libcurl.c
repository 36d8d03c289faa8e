#include "base/libcurl.h"

#include "base/library.h"

#include <pthread.h>

/* Written once, under pthread_once, because curl_global_init must run once in a process. Constant after that. */
static pthread_once_t once = PTHREAD_ONCE_INIT;
static struct libcurl functions;
static bool is_loaded;

static void load(void)
{
    static const char names[] = LIBCURL_FUNCTIONS(LIBRARY_NAME);
    is_loaded = (library_load("libcurl.so.4", "curl_", names, &functions) ||
                 library_load("libcurl-gnutls.so.4", "curl_", names, &functions)) &&
                functions.global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK;
}

const struct libcurl *libcurl_load(cordon_error **error)
{
    pthread_once(&once, load);
    if (is_loaded)
        return &functions;
    error_set(error, ERROR_UNAVAILABLE, "cannot load libcurl, which the Docker backend and MCP over HTTP need");
    error_hint(error, "install libcurl 7.66 or later (the package libcurl4 on Debian and Ubuntu)");
    return NULL;
}
