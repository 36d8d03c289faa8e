/* Which backend carries out a policy. */
#include "backend/backend.h"

#include "base/text.h"
#include "engine/address.h"
#include "image/store.h"

#include <fcntl.h>

const struct backend *const backends_to_collect[] = {&native_backend, &docker_backend, &kubernetes_backend, NULL};

const struct features *backend_declared(const struct policy *policy)
{
    static const struct features none;
    return policy->backend == BACKEND_KUBERNETES ? &kubernetes_backend.declared : &none;
}

static bool are_alike(const cordon_error *a, const cordon_error *b)
{
    return (a->cause == CAUSE_HOST_STATE && b->cause == CAUSE_HOST_STATE) || text_equal(a->message, b->message);
}

/* Settings that cannot be read count as naming an engine, so that the Docker backend says what is wrong with them. */
static bool has_engine(const struct caller *caller)
{
    auto_arena struct arena arena = {0};
    struct engine_address address = {0};
    if (!address_find(&arena, caller, &address, NULL) || address.origin)
        return true;
    const char *socket = address.url ? text_after(address.url, "unix://") : NULL;
    return socket && faccessat(AT_FDCWD, socket, W_OK, AT_EACCESS) == 0;
}

/*
 * "auto" means native, then Docker. It never means the host or a cluster. With an image it tries one backend, since the
 * two may hold different images under a name: native if cordon stored the name or no engine is in reach, else Docker.
 */
bool backend_choose(const struct policy *policy, const struct log *log, backend_attempt *attempt, void *context,
                    cordon_error **error)
{
    if (policy->full_access)
        return attempt(context, &host_backend, error);
    if (policy->backend == BACKEND_NATIVE)
        return attempt(context, &native_backend, error);
    if (policy->backend == BACKEND_KUBERNETES)
        return attempt(context, &kubernetes_backend, error);
    if (policy->backend == BACKEND_DOCKER || policy->runtime)
        return attempt(context, &docker_backend, error);
    if (policy->image) {
        bool is_native = image_is_own(&policy->caller, policy->image) || !has_engine(&policy->caller);
        return attempt(context, is_native ? &native_backend : &docker_backend, error);
    }

    auto_error cordon_error *native_cause = NULL;
    auto_error cordon_error *docker_cause = NULL;
    if (attempt(context, &native_backend, &native_cause))
        return true;
    if (native_cause && native_cause->code == ERROR_UNSUPPORTED) {
        log_debug(log, "native: %s; trying Docker", native_cause->message);
        if (attempt(context, &docker_backend, &docker_cause))
            return true;
    }
    if (docker_cause && !are_alike(native_cause, docker_cause)) {
        error_set(error, native_cause->code, "%s; and with Docker: %s", native_cause->message, docker_cause->message);
        error_hint(error, "%s", native_cause->hint);
        if (docker_cause->retryable)
            error_mark_retryable(error);
    }
    error_move(error, &native_cause);
    return false;
}
