#include "base/libcurl.h"

#include "base/library.h"
#include "base/root_store.h"
#include "base/scope.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/eventfd.h>

/* Globals because curl_global_init must run once in a process. Constant once loaded; a failed load is tried again. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct libcurl functions;
static atomic_bool is_loaded;

#ifdef BUNDLED_PREFIX
static CURL *(*plain_easy_init)(void);

/* A bundled libcurl was not built for this system, so it does not know where the CAs are. */
static CURL *easy_init_with_roots(void)
{
    CURL *handle = plain_easy_init();
    for (size_t i = 0; handle && i < COUNT_OF(system_stores); i++)
        if (access(system_stores[i].bundle, R_OK) == 0) {
            /* If this fails, no CA is trusted. */
            functions.easy_setopt(handle, CURLOPT_CAINFO, system_stores[i].bundle);
            break;
        }
    return handle;
}
#endif

static bool fill_functions(void)
{
    static const char names[] = LIBCURL_FUNCTIONS(LIBRARY_NAME);
    if (!library_load("libcurl.so.4", "curl_", names, &functions) &&
        !library_load("libcurl-gnutls.so.4", "curl_", names, &functions))
        return false;
#ifdef BUNDLED_PREFIX
    plain_easy_init = functions.easy_init;
    functions.easy_init = easy_init_with_roots;
#endif
    return true;
}

static bool load(void)
{
    pthread_mutex_lock(&lock);
    if (!is_loaded)
        is_loaded = fill_functions() && functions.global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK;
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
    error_set(error, ERROR_UNAVAILABLE,
              "cannot load libcurl, which pulling images, the Docker and Kubernetes backends and MCP over HTTP need");
    error_hint(error, "install libcurl 7.66 or later (the package libcurl4 on Debian and Ubuntu)");
    return NULL;
}
