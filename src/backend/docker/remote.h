/* A container on an engine that shares no files or kernel with this machine. */
#pragma once

#include "backend/backend.h"
#include "backend/docker/attach.h"
#include "backend/docker/container.h"
#include "backend/docker/spec.h"
#include "storage/upload.h"

/* It starts zeroed, and must not move. */
struct remote {
    struct layout layout;
    struct upload upload;
    struct container holder; /* never started; it has the store until the real container does */
    struct attach attach;
    const char *folder;   /* the run's */
    struct arena renewed; /* the stage's manifest, once it has been updated */
    bool is_open;
};

/* Refuses a policy that cannot be honoured from afar. */
bool remote_check(const struct policy *policy, const struct engine_address *address, cordon_error **error);
/* Ships the files, starts the container, and greets the sandbox's link. */
bool remote_launch(struct remote *remote, struct instance *instance, struct container *container,
                   const struct spec *spec, const char *folder, cordon_error **error);
/* Applies what has changed in the writable parcels. It is done once, while the container still runs. */
bool remote_download(struct remote *remote, struct instance *instance, const struct container *container,
                     cordon_error **error);
/* The same for the stage alone, any number of times before that. */
bool remote_update_stage(struct remote *remote, struct instance *instance, const struct container *container,
                         cordon_error **error);
void remote_close(struct remote *remote);
