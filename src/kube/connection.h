/* One connection to the API server. None is used twice, since libcurl silently repeats a request on one that breaks. */
#pragma once

#include "kube/types.h"

/* It starts zeroed, and must not move. */
struct kube_connection {
    struct arena arena;
    const struct libcurl *curl;
    CURLM *transfers;
    CURL *handle;
    struct curl_slist *headers; /* Host, and who the caller is */
    struct curl_slist *connect_to;
    const char *target; /* the path of the request, after that of the server's URL */
    int pem_files[2];
    size_t pem_count;
    CURLcode result;
    char problem[CURL_ERROR_SIZE];
};

/* Makes the handle, with the present credentials. */
bool kube_connection_prepare(struct kube_connection *connection, const struct kube *kube, const char *path,
                             cordon_error **error);
bool kube_connection_add_header(struct kube_connection *connection, const char *line);
/* Runs the transfer to its end or the deadline, and sets result. It fails if the caller gives up. */
bool kube_connection_run(struct kube_connection *connection, const struct kube *kube, const struct kube_call *call,
                         int64_t deadline, cordon_error **error);
/* Turns result into an error, and returns false. */
bool kube_connection_fail(const struct kube_connection *connection, const struct kube *kube, const char *purpose,
                          cordon_error **error);
void kube_connection_close(struct kube_connection *connection);
