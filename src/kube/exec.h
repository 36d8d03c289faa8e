/* A command in a pod, over WebSocket. Its stdin and stdout are a carrier. */
#pragma once

#include "kube/client.h"
#include "wire/bridge.h"

/* It starts zeroed, and must not move. Once open it does not use its struct kube, so another thread may carry it. */
struct kube_exec {
    struct carrier carrier;
    long status; /* of the reply to the upgrade, or 0 */
    /* To be read once no thread carries it. */
    char stderr_text[512]; /* the start of the command's stderr */
    bool has_ended;        /* the server has said how the command ended; without that, the connection was cut */
    int exit_code;         /* if it has ended; -1 if it did not run, and then message says why */
    char message[512];

    struct kube_stream *stream;
};

/* argv ends with NULL. The pod is in the client's namespace. Errors are those of kube_call and kube_call_succeeded. */
bool kube_exec_open(struct kube_exec *exec, struct kube *kube, const char *pod, const char *container,
                    const char *const *argv, cordon_error **error);
void kube_exec_close(struct kube_exec *exec);
