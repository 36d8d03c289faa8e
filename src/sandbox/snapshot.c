/*
 * Pausing a long-lived sandbox, and storing its root as an image. cordon-init stops the processes, its exec helpers
 * included, so neither a command nor a file transfer writes while the root is copied.
 */
#include "base/clock.h"
#include "image/reference.h"
#include "sandbox/long_lived.h"

int64_t sandbox_paused_time(struct sandbox *sandbox)
{
    pthread_mutex_lock(&sandbox->lock);
    int64_t total = sandbox->paused_time + (sandbox->state == SANDBOX_PAUSED ? clock_now() - sandbox->paused_at : 0);
    pthread_mutex_unlock(&sandbox->lock);
    return total;
}

bool sandbox_is_paused(struct sandbox *sandbox)
{
    pthread_mutex_lock(&sandbox->lock);
    bool is_paused = sandbox->state == SANDBOX_PAUSED;
    pthread_mutex_unlock(&sandbox->lock);
    return is_paused;
}

void sandbox_await_snapshot(struct sandbox *sandbox)
{
    while (sandbox->is_in_snapshot)
        pthread_cond_wait(&sandbox->call_ended, &sandbox->lock);
}

/* Needs the lock. */
static bool set_paused(struct sandbox *sandbox, bool is_paused, cordon_error **error)
{
    /* A sandbox that the guard must end is never resumed. */
    sandbox_catch_up(sandbox);
    if (!sandbox_check(sandbox, 0, error))
        return false;
    if (is_paused == (sandbox->state == SANDBOX_PAUSED))
        return true;
    int64_t asked_at = clock_now();
    if (!link_freeze(&sandbox->instance.link, is_paused ? FREEZE_ALL : FREEZE_NONE, error))
        return false;
    if (is_paused)
        sandbox->paused_at = asked_at;
    else
        sandbox->paused_time += clock_now() - sandbox->paused_at;
    sandbox->instance.is_paused = is_paused;
    sandbox->state = is_paused ? SANDBOX_PAUSED : SANDBOX_OPEN;
    return true;
}

bool long_lived_pause(cordon_sandbox *handle, bool is_paused, cordon_error **error)
{
    struct sandbox *sandbox = sandbox_of(handle);
    if (is_paused && !sandbox->plan.is_isolated)
        return fail_with_hint(error, ERROR_UNSUPPORTED, "use another policy",
                              "full-access runs commands on the host, where cordon cannot pause them");
    pthread_mutex_lock(&sandbox->lock);
    sandbox_await_snapshot(sandbox);
    bool is_set = set_paused(sandbox, is_paused, error);
    pthread_mutex_unlock(&sandbox->lock);
    return is_set;
}

bool sandbox_hold_still(struct sandbox *sandbox, bool *was_paused, cordon_error **error)
{
    sandbox_await_snapshot(sandbox);
    *was_paused = sandbox->state == SANDBOX_PAUSED;
    return sandbox->is_in_snapshot = set_paused(sandbox, true, error);
}

void sandbox_let_go(struct sandbox *sandbox, bool stays_paused)
{
    sandbox->is_in_snapshot = false;
    pthread_cond_broadcast(&sandbox->call_ended);
    if (!stays_paused)
        set_paused(sandbox, false, NULL);
}

/* Without the lock, so that the event loop goes on. The inner lock keeps the root from being removed meanwhile. */
static bool store_root(struct sandbox *sandbox, const char *name, bool may_move, cordon_error **error)
{
    const struct backend *backend = sandbox->instance.backend;
    pthread_mutex_lock(&sandbox->storage_lock);
    bool is_stored = sandbox->has_instance || fail(error, ERROR_PROTOCOL, "the sandbox has ended");
    if (is_stored && backend->snapshot)
        is_stored = backend->snapshot(&sandbox->instance, name, error);
    else if (is_stored && !sandbox->upper.folder)
        is_stored = fail(error, ERROR_UNSUPPORTED, "the %s backend cannot take a snapshot", backend->name);
    else if (is_stored)
        is_stored = image_commit(&sandbox->image, &sandbox->upper, may_move, name, &sandbox->policy.caller,
                                 &sandbox->log, error);
    pthread_mutex_unlock(&sandbox->storage_lock);
    return is_stored;
}

/* The root is moved while the sandbox is only paused, so that it can go on if that fails. Needs the lock. */
static bool take_snapshot(struct sandbox *sandbox, const char *name, bool is_last, cordon_error **error)
{
    bool was_paused;
    if (!sandbox_hold_still(sandbox, &was_paused, error))
        return false;
    pthread_mutex_unlock(&sandbox->lock);
    bool is_stored = store_root(sandbox, name, is_last, error);
    pthread_mutex_lock(&sandbox->lock);
    sandbox_let_go(sandbox, was_paused || (is_stored && is_last));
    if (is_stored && is_last && !sandbox->instance.backend->snapshot) {
        /* Its root is now a layer of the image, so no process may run again. */
        sandbox->instance.needs_totals = true;
        sandbox_measure(sandbox);
        sandbox_close(sandbox);
    }
    return is_stored;
}

bool long_lived_snapshot(cordon_sandbox *handle, const char *name, bool is_last, cordon_error **error)
{
    struct sandbox *sandbox = sandbox_of(handle);
    /* A writable root would not help in a pod, and that backend gives its own reason. */
    if (!sandbox->policy.writable_root && !backend_declared(&sandbox->policy)->cannot_store_root)
        return fail_with_hint(error, ERROR_INVALID, "start it with --image and --writable-root, or --policy container",
                              "the sandbox has no writable root, so it has no files of its own to store");
    if (!image_check_name(name, error) || !reference_check_portable(name, error))
        return false;
    pthread_mutex_lock(&sandbox->lock);
    bool is_stored = take_snapshot(sandbox, name, is_last, error);
    pthread_mutex_unlock(&sandbox->lock);
    if (!is_stored)
        error_prefix(error, "cannot store the sandbox as %s", name);
    return is_stored;
}
