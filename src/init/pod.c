#include "init/pod.h"

#include "base/clock.h"
#include "init/confine.h"
#include "init/pod_network.h"
#include "init/relay.h"
#include "init/store.h"
#include "init/stream.h"
#include "wire/bridge.h"

bool pod_enter(struct init *init, const char *patience, cordon_error **error)
{
    char *end = NULL;
    int64_t seconds = patience ? strtol(patience, &end, 10) : POD_PATIENCE / SECOND;
    if ((end && *end) || seconds < 1 || seconds > INT_MAX)
        return fail(error, ERROR_INVALID, "'%s' is not a number of seconds", patience);
    store_hold();
    if (!confine_become_pid_1(init, error) || !relay_accept(deadline_in(seconds * SECOND), error))
        return false;
    /* The link starts even without the wall, to carry the refusal. */
    bool has_wall = pod_network_enter(init, error);
    return stream_enter(init, seconds * SECOND, has_wall ? error : NULL) && has_wall;
}
