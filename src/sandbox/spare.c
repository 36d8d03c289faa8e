#include "sandbox/spare.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "policy/config_ahead.h"
#include "sandbox/request.h"

#include <stdio.h>

#define HELPER_END_TIMEOUT (10 * SECOND)

/* A sandbox that nobody has asked for yet keeps its notices for whoever takes it. */
static const struct log silence;

bool spare_resolve(struct sandbox *wanted, const struct order *order)
{
    if (!sandbox_prepare(wanted, order->config, &order->call, NULL))
        return false;
    wanted->caller_log = &silence;
    wanted->policy.is_long_lived = order->is_long_lived;
    if (order->request)
        wanted->policy.limits.timeout = request_timeout(order->request, wanted->policy.limits.timeout);
    return true;
}

const char *spare_obstacle(const struct policy *policy)
{
    list_each (secret, &policy->network.secrets)
        if (secret->command.count)
            return "a secret from a command, whose value could expire meanwhile";
    if (policy->stage || policy->atomic)
        return "--stage or --atomic, since a stage starts from the workspace as it is at the call";
    if (policy->network.publish.count)
        return "--publish, since a waiting sandbox would hold the port";
    if (policy->image && policy->pull == PULL_ALWAYS)
        return "--pull always, which asks the registry at each call";
    return policy->full_access ? "full-access, which has no sandbox" : NULL;
}

/* A served sandbox waits with a home of its own, beside the one that was asked for. */
static bool name_own_home(cordon_config *config)
{
    auto_arena struct arena arena = {0};
    char id[RUN_ID_SIZE];
    if (!text_random(id, sizeof id))
        return false;
    config_set_served_home(config, path_join(&arena, path_parent(&arena, config_served_home(config)), id));
    return !arena.failed;
}

struct spare *spare_new(const struct order *order, const struct policy *wanted)
{
    struct spare *spare = malloc(sizeof *spare);
    if (!spare)
        return NULL;
    *spare =
        (struct spare){.call = order->call, .timeout = wanted->limits.timeout, .is_long_lived = order->is_long_lived};
    spare->config = config_freeze(order->config, &spare->call);
    if (spare->config && (!config_served_home(spare->config) || name_own_home(spare->config)))
        return spare;
    spare_free(spare);
    return NULL;
}

bool spare_open(struct spare *spare, int cancel_fd, cordon_error **error)
{
    const char *home = config_served_home(spare->config);
    struct sandbox *sandbox = spare->sandbox = malloc(sizeof *sandbox);
    if (!sandbox)
        return fail_no_memory(error);
    if (!sandbox_prepare(sandbox, spare->config, &spare->call, error))
        return false;
    const char *obstacle = spare_obstacle(&sandbox->policy);
    if (obstacle)
        return fail(error, ERROR_UNSUPPORTED, "the policy now has %s", obstacle);
    sandbox->caller_log = &silence;
    sandbox->log.progress = NULL;
    sandbox->policy.limits.timeout = spare->timeout;
    sandbox->policy.is_long_lived = spare->is_long_lived;
    sandbox->is_one_shot = !spare->is_long_lived;
    sandbox->uses_loop = sandbox->stamp.is_wanted = true;
    return (!home || folder_make(AT_FDCWD, home, 0700) || fail_errno(error, "cannot make %s", home)) &&
           audit_open(&sandbox->audit, sandbox->policy.audit, config_log(spare->config), error) &&
           sandbox_open(sandbox, cancel_fd, error) &&
           (!sandbox->stamp.bytes.failed ||
            fail(error, ERROR_EXCEEDED, "the sandbox's copy has too many files to check at each call"));
}

bool spare_is_for(const struct spare *spare, const struct order *order, const struct policy *wanted)
{
    return spare->is_long_lived == order->is_long_lived && spare->timeout == wanted->limits.timeout &&
           config_asks_same(spare->config, &spare->call, order->config, &order->call);
}

/* A connection that was dropped on the way looks open until it is used, so a remote sandbox must answer first. */
static bool is_alive(struct sandbox *sandbox)
{
    if (sandbox->facts->features.is_remote && !link_survey(&sandbox->instance.link, &(struct usage){0}, NULL))
        return false;
    struct pollfd ready[SANDBOX_FD_COUNT];
    sandbox_awaited(sandbox, ready);
    poll(ready, COUNT_OF(ready), 0);
    return !fd_wait(sandbox->instance.link.fd, POLLRDHUP, -1, 0) && sandbox_serve(sandbox, ready, NULL);
}

bool spare_is_fresh(struct spare *spare, const struct order *order, struct sandbox *wanted)
{
    struct sandbox *sandbox = spare->sandbox;
    const struct backend *backend = sandbox->instance.backend;
    if (config_served_home(order->config))
        wanted->policy.guest_home = sandbox->policy.guest_home;
    return sandbox_plan_like(wanted, sandbox) && stamp_equal(&wanted->stamp, &sandbox->stamp) && is_alive(sandbox) &&
           (!backend->is_current || backend->is_current(&sandbox->instance));
}

struct sandbox *spare_hand_over(struct spare *spare, const struct order *order)
{
    /* The mount follows the folder. One that already holds files, as from a snapshot, is never replaced. */
    const char *home = config_served_home(order->config);
    if (home && rename(config_served_home(spare->config), home) != 0)
        return NULL;
    struct sandbox *sandbox = spare->sandbox;
    const struct log *log = config_log(spare->config);
    sandbox->config = spare->config;
    if (spare->is_long_lived) /* a single run leaves that to the pool's threads */
        stamp_free(&sandbox->stamp);
    free(spare);
    sandbox->caller_log = log;
    sandbox->log.progress = log->progress;
    sandbox->report.started_at = clock_now();
    list_each (notice, &sandbox->report.notices.list)
        if (log->callback)
            log->callback(log->context, notice->level, notice->text);
    log_debug(log, "sandbox %s was ready: backend %s, policy %s, workspace %s", sandbox->instance.id,
              sandbox->instance.backend->name, sandbox->policy.name, sandbox->policy.workspace);
    return sandbox;
}

void spare_free(struct spare *spare)
{
    if (spare->sandbox) {
        /* Nothing ran in it, or its run has been concluded, so there is nothing to fetch or to look for. */
        spare->sandbox->has_downloaded = true;
        spare->sandbox->is_one_shot = false;
        sandbox_free(spare->sandbox);
        process_finish(&spare->sandbox->instance.exiting, deadline_in(HELPER_END_TIMEOUT));
        if (config_served_home(spare->config))
            tree_remove(AT_FDCWD, config_served_home(spare->config));
    }
    free(spare->sandbox);
    cordon_config_free(spare->config);
    free(spare);
}
