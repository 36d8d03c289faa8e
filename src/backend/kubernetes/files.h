/*
 * The files of a pod. They lie in one emptyDir, the store, whose parts the sandbox's container mounts as the plan says.
 * Only a second container mounts the whole of it. That one runs nothing but cordon-init, which packs and unpacks over
 * an exec. So no command can reach the store, and the changes outlast the sandbox's container for a moment.
 */
#pragma once

#include "backend/backend.h"
#include "backend/kubernetes/pod_names.h"
#include "kube/client.h"
#include "storage/upload.h"

/* It starts zeroed, and must not move. */
struct pod_files {
    struct mounts mounts; /* only MOUNT_BIND and MOUNT_SCRATCH */
    struct upload upload;
    bool is_packed;
    int archive;
    const struct kube *kube;
    const char *pod, *init;
    bool is_open; /* the pod may hold changes */
};

/* Before the pod is made: packs the files. folder is private and empty, and lasts until pod_files_close. */
bool pod_files_prepare(struct pod_files *files, struct instance *instance, const struct plan *plan, const char *folder,
                       cordon_error **error);
/*
 * Adds every mount of the plan, scratch space included, to a pod's finished spec, whose only container is the
 * sandbox's. Puts STORE_CONTAINER before it, with the same image, security context, cordon-init and mounts of that. The
 * path of cordon-init, which is the first word of the command, must lie outside INSIDE_FOLDER.
 */
bool pod_files_add_to_spec(struct pod_files *files, json_object *spec, cordon_error **error);
/* Once the pod runs, and before the link is confined. kube and pod must last until pod_files_close. */
bool pod_files_upload(struct pod_files *files, const struct kube *kube, const char *pod, cordon_error **error);
/* Once the link is greeted: refuses unless read-only paths are so, and scratch space has its cap. */
bool pod_files_confirm(const struct pod_files *files, struct link *link, cordon_error **error);
/* As download and update_stage of struct backend. */
bool pod_files_download(struct pod_files *files, int cancel_fd, cordon_error **error);
bool pod_files_update_stage(struct pod_files *files, int cancel_fd, cordon_error **error);
void pod_files_close(struct pod_files *files);
