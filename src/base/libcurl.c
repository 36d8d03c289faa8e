#include "base/libcurl.h"

#include "base/library.h"
#include "base/scope.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/eventfd.h>

/* Globals because curl_global_init must run once in a process. Constant once loaded; a failed load is tried again. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct libcurl functions;
static atomic_bool is_loaded;

static bool load(void)
{
    static const char names[] = LIBCURL_FUNCTIONS(LIBRARY_NAME);
    pthread_mutex_lock(&lock);
    if (!is_loaded)
        is_loaded = (library_load("libcurl.so.4", "curl_", names, &functions) ||
                     library_load("libcurl-gnutls.so.4", "curl_", names, &functions)) &&
                    functions.global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK;
    pthread_mutex_unlock(&lock);
    return is_loaded;
}

const struct libcurl *libcurl_load(cordon_error **error)
{
    if (is_loaded || load())
        return &functions;
    /* dlopen sets no errno, so this asks whether descriptors have run out. */
    auto_close int spare = eventfd(0, EFD_CLOEXEC);
    if (spare < 0)
        error_set_errno(error, "cannot load libcurl");
    error_set(error, ERROR_UNAVAILABLE, "cannot load libcurl, which the Docker backend and MCP over HTTP need");
    error_hint(error, "install libcurl 7.66 or later (the package libcurl4 on Debian and Ubuntu)");
    return NULL;
}
