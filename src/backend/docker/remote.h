/* A container on an engine that shares no files or kernel with this machine. */
#pragma once

#include "backend/backend.h"
#include "backend/docker/attach.h"
#include "backend/docker/container.h"
#include "backend/docker/spec.h"
#include "storage/upload.h"

/* It starts zeroed, and must not move. */
struct remote {
    struct mounts mounts;
    struct upload upload;
    struct container holder; /* never started; it keeps the volume until the real container has it */
    struct attach attach;
    bool is_open; /* the container may hold changes that are not saved on this machine */
};

/* Refuses a policy that a remote engine cannot honour. */
bool remote_check(const struct policy *policy, const struct engine_address *address, cordon_error **error);
/* Uploads the files, starts the container, and greets the instance's link. folder is the run's private one. */
bool remote_launch(struct remote *remote, struct instance *instance, struct container *container,
                   const struct spec *spec, const char *folder, cordon_error **error);
/* The download and update_stage of backend.h. They do nothing unless remote_launch has succeeded. */
bool remote_download(struct remote *remote, const struct container *container, int cancel_fd, cordon_error **error);
bool remote_update_stage(struct remote *remote, const struct container *container, int cancel_fd, cordon_error **error);
bool remote_close(struct remote *remote, cordon_error **error);
