/* The caller's end of a pod's stream link: an exec of cordon-init's relay, and the thread that bridges it. */
#pragma once

#include "backend/link.h"
#include "kube/exec.h"

#include <pthread.h>

/* It starts zeroed, and must not move. */
struct pod_link {
    struct kube_exec exec;
    struct carrier carrier;
    pthread_t thread;
    int end, folder;
    bool is_running;
    bool was_cut, fell_silent; /* the thread's, until it is joined */
};

/* Leaves link greeted. Only the user can enter folder. */
bool pod_link_open(struct pod_link *stream, struct kube *kube, const char *pod, const char *folder, struct link *link,
                   cordon_error **error);
/* Whether it has ended, and not because the caller closed it. */
bool pod_link_is_lost(struct pod_link *stream);
/* Ends the stream, and with it every process of the sandbox. */
void pod_link_close(struct pod_link *stream);
