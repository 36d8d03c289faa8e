/* libcurl, loaded when first needed: loading it costs more than a whole start without an engine. */
#pragma once

#include "base/error.h"

#include <curl/curl.h>

#define LIBCURL_FUNCTIONS(each)                                                                                        \
    each(global_init) each(easy_init) each(easy_setopt) each(easy_getinfo) each(easy_cleanup) each(easy_strerror)      \
        each(multi_init) each(multi_add_handle) each(multi_remove_handle) each(multi_perform) each(multi_poll)         \
            each(multi_info_read) each(multi_cleanup) each(slist_append) each(slist_free_all) each(easy_send)          \
                each(easy_recv) each(easy_perform) each(url) each(url_set) each(url_get) each(url_cleanup) each(free)  \
                    each(easy_pause) each(multi_setopt) each(multi_socket_action)

#define LIBCURL_MEMBER(name) __typeof__(curl_##name) *(name);

struct libcurl {
    LIBCURL_FUNCTIONS(LIBCURL_MEMBER)
};

const struct libcurl *libcurl_load(cordon_error **error);
