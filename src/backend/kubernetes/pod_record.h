/*
 * A file in the state folder for each pod that may exist, which says where it is. Its caller keeps it locked, and the
 * kernel drops that lock however the caller ends.
 */
#pragma once

#include "kube/client.h"

#define POD_RECORDS "pods"
#define POD_RECORD_VERSION 1

/* It starts zeroed. */
struct pod_record {
    const char *path;
    int fd;
};

/* Call it before the pod is created. */
bool pod_record_take(struct pod_record *record, struct kube *kube, const char *name, cordon_error **error);
/* Unless the pod is known to be gone, the file stays for a collector. Does nothing without a record. */
void pod_record_release(struct pod_record *record, bool is_pod_gone);
