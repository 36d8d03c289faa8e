#include "init/pod.h"

#include "base/clock.h"
#include "base/text.h"
#include "init/confine.h"
#include "init/pod_network.h"
#include "init/relay.h"
#include "init/store.h"
#include "init/stream.h"
#include "wire/bridge.h"

/* A kubelet sets these even with service links off. They would make a command take itself for a part of the cluster. */
static void drop_service_variables(void)
{
    char **kept = environ;
    for (char **variable = environ; *variable; variable++)
        if (!text_after(*variable, "KUBERNETES_SERVICE_") && !text_after(*variable, "KUBERNETES_PORT"))
            *kept++ = *variable;
    *kept = NULL;
}

bool pod_enter(struct init *init, const char *patience, cordon_error **error)
{
    char *end = NULL;
    int64_t seconds = patience ? strtol(patience, &end, 10) : POD_PATIENCE / SECOND;
    if ((end && *end) || seconds < 1 || seconds > INT_MAX)
        return fail(error, ERROR_INVALID, "'%s' is not a number of seconds", patience);
    drop_service_variables();
    store_hold();
    if (!confine_become_pid_1(init, error) || !relay_accept(deadline_in(seconds * SECOND), error))
        return false;
    /* The link starts even without the wall, to carry the refusal. */
    bool has_wall = pod_network_enter(init, error);
    return stream_enter(init, seconds * SECOND, has_wall ? error : NULL) && has_wall;
}
