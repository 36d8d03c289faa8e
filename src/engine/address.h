/* Finding the engine the way the user's other tools do. */
#pragma once

#include "base/caller.h"
#include "base/json.h"

struct engine_address {
    const char *url;             /* NULL: there is no engine */
    const char *origin;          /* what named it, or NULL if it was found in a usual place */
    const char *tls_folder;      /* may hold ca.pem, cert.pem and key.pem; NULL: no TLS */
    const struct caller *caller; /* whose settings named it */
};

/* *config is NULL when there is no file. One that is there and makes no sense is an error. */
bool docker_config_read(struct arena *arena, const struct caller *caller, json_object **config, cordon_error **error);
bool address_find(struct arena *arena, const struct caller *caller, struct engine_address *address,
                  cordon_error **error);
