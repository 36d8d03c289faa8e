/* The backend that builds no walls. cordon-init is only a subreaper here, so that the whole process tree can be ended.
 */
#include "backend/init_process.h"
#include "base/clock.h"
#include "base/helper.h"

#define START_TIMEOUT (10 * SECOND)
#define END_TIMEOUT (5 * SECOND)

static bool host_probe(struct instance *instance, struct features *features, cordon_error **error)
{
    *features = (struct features){.is_isolated = false};
    return helper_find(instance->arena, "cordon-init", error) != NULL;
}

static bool host_open(struct instance *instance, const struct plan *plan, cordon_error **error)
{
    if (plan->is_isolated)
        return fail(error, ERROR_UNSUPPORTED, "the host cannot carry out a plan that has walls");
    struct process *process = instance->state = arena_alloc(instance->arena, sizeof *process);
    if (!process)
        return fail_no_memory(error);
    return init_process_start(instance, INIT_MODE_HOST, process, error) &&
           link_greet(&instance->link, instance->link.fd, deadline_in(START_TIMEOUT), error);
}

/* There is no cgroup to read. The only usage figures arrive with the command's exit. */
static void host_measure(struct instance *instance, struct usage *usage)
{
    (void)instance;
    *usage = (struct usage){0};
}

static void host_close(struct instance *instance)
{
    link_close(&instance->link);
    if (instance->state)
        process_finish(take(instance->state), deadline_in(END_TIMEOUT));
}

const struct backend host_backend = {
    .name = "host", .probe = host_probe, .open = host_open, .measure = host_measure, .close = host_close};
