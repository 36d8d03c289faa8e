/* One sandbox's pod, as the files of the Kubernetes backend share it. It is the state of the instance. */
#pragma once

#include "backend/backend.h"
#include "backend/lease.h"
#include "kube/client.h"

/* A pod's name is this and the run's id. Its labels are the id and the owner's, as a container's are. */
#define POD_PREFIX "cordon-"
#define POD_CONTAINER "sandbox"
/* The ConfigMap is mounted here. Its name is INIT_MAP_PREFIX and the hash of its content. */
#define POD_INIT_FOLDER "/.cordon"
#define POD_INIT POD_INIT_FOLDER "/cordon-init"
#define INIT_MAP_PREFIX "cordon-init-"

struct pod_files;

/*
 * The order of open:
 *   1. pod_spec_make builds the pod, with one container. files.c then adds to spec.volumes and to the container's
 *      volumeMounts, which both exist and hold the ConfigMap alone.
 *   2. The pod is created, pod_wait_running waits, `cordon-init relay` is started, and instance->link is greeted.
 *   3. files.c sends the files. The limits are then confirmed.
 */
struct pod {
    struct instance *instance;
    struct kube kube;
    const struct plan *plan;
    struct lease lease; /* its folder is private, for spool files and the bridge's sockets */
    const char *name;
    const char *init_map;
    uid_t uid; /* of cordon-init; never 0 unless the plan has root inside */
    gid_t gid;
    struct pod_files *files; /* NULL until files.c makes it */
};
