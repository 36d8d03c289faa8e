/* One repository in a registry, with authentication and retries. Threads share it, each with a client of its own. */
#pragma once

#include "image/credentials.h"
#include "image/program/job.h"
#include "image/program/registry_http.h"
#include "image/reference.h"

#include <pthread.h>
#include <stdatomic.h>

struct registry {
    const struct job *job;
    const struct libcurl *curl;
    struct reference reference;
    bool is_loopback;
    int stop_fd;
    /* The first request, which no other runs beside, settles these. */
    const char *scheme;
    atomic_bool has_answered;

    pthread_mutex_t lock; /* guards the rest */
    struct arena arena;
    const char *authorization;
    bool has_looked_for_credentials;
    struct credentials credentials;
    cordon_error *credentials_error;
};

/* Sends nothing. registry_close follows in any case. */
bool registry_open(struct registry *registry, const struct job *job, cordon_error **error);
struct http_client registry_client(const struct registry *registry);
/* Gets path, such as "blobs/DIGEST". The caller has set the request's accept, on_bytes and context. */
bool registry_get(struct registry *registry, struct http_client *client, const char *path, struct http_request *request,
                  cordon_error **error);
/* The same for a manifest, an index or a configuration, of at most the buffer's limit. */
bool registry_get_document(struct registry *registry, struct http_client *client, const char *path,
                           struct buffer *document, cordon_error **error);
/* Ends every request and wait, in every thread, within a second. */
void registry_stop(struct registry *registry);
void registry_close(struct registry *registry);

#define auto_registry __attribute__((cleanup(registry_close)))
