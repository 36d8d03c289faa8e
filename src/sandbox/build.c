/* Builds a sandbox from a policy: probes a backend, gathers facts, plans and opens, with retries. */
#include "sandbox/sandbox.h"

#include "backend/link_disk.h"
#include "backend/link_root.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "facts/facts.h"
#include "kube/private_files.h"
#include "storage/private_paths.h"
#include "wasm/wasm.h"

#define FIRST_RETRY_DELAY (2 * SECOND)
#define LONGEST_RETRY_DELAY (32 * SECOND)

static bool start_attempt(struct sandbox *sandbox, const struct backend *backend, int cancel_fd, cordon_error **error)
{
    sandbox->instance = (struct instance){.backend = backend,
                                          .policy = &sandbox->policy,
                                          .log = &sandbox->log,
                                          .arena = &sandbox->arena,
                                          .cancel_fd = cancel_fd,
                                          .needs_stream = sandbox->needs_stream,
                                          .link = NO_LINK,
                                          .exiting = NO_PROCESS};
    sandbox->has_instance = true;
    return text_random(sandbox->instance.id, sizeof sandbox->instance.id) || fail_errno(error, "cannot make an id");
}

static bool try_probe(struct sandbox *sandbox, cordon_error **error);

/* An empty sandbox has no layers, which a backend that was probed for an image would wait for. */
static bool probe_without_image(struct sandbox *sandbox, cordon_error **error)
{
    const char *image = take(sandbox->policy.image);
    sandbox_close(sandbox);
    bool works = start_attempt(sandbox, sandbox->instance.backend, -1, error) && try_probe(sandbox, error);
    sandbox->policy.image = image;
    return works;
}

/* Where only opening proves that the backend works, this opens an empty sandbox. */
static bool try_probe(struct sandbox *sandbox, cordon_error **error)
{
    struct features features = {0};
    if (!sandbox->instance.backend->probe(&sandbox->instance, &features, error))
        return false;
    if (features.needs_image_store && sandbox->policy.image)
        return probe_without_image(sandbox, error);
    sandbox->plan = (struct plan){&sandbox->policy, features.is_isolated, geteuid(), .gid = getegid()};
    return !features.is_proven_by_opening || sandbox->instance.backend->open(&sandbox->instance, &sandbox->plan, error);
}

static bool make_plan(struct sandbox *sandbox, cordon_error **error)
{
    return plan_make(&sandbox->arena, &sandbox->policy, sandbox->facts, &sandbox->plan, error) &&
           stage_record_protected(sandbox->stage, &sandbox->plan, error) &&
           home_link(&sandbox->home, &sandbox->plan, error);
}

/* like, unless it is NULL, lends its placeholders and its upper folder, which would be new each time. */
static bool plan_for(struct sandbox *sandbox, struct features features, bool will_run, const struct facts *like,
                     const struct etc_search *search, cordon_error **error)
{
    if (will_run)
        private_paths_prepare(&sandbox->arena, &sandbox->policy, &features);
    if (!(sandbox->facts = facts_gather(&sandbox->arena, &sandbox->policy, &features, search, error))) {
        error_set_cause(error, CAUSE_HOST_STATE);
        return false;
    }
    kube_hide_private_files(&sandbox->arena, &sandbox->policy, sandbox->facts);
    if (like && like->placeholders.count == sandbox->facts->placeholders.count && !sandbox->policy.home)
        sandbox->facts->placeholders = like->placeholders;
    cache_hold(&sandbox->cache, &sandbox->arena, &sandbox->policy, sandbox->facts, &sandbox->log);
    sandbox->facts->wasm = sandbox->wasm ? &sandbox->wasm->facts : NULL;
    if (!home_hold(&sandbox->home, &sandbox->arena, &sandbox->policy, sandbox->facts, error) ||
        !private_paths_hold(&sandbox->home, &sandbox->arena, &sandbox->policy, sandbox->facts, &sandbox->log, error))
        return false;
    if (will_run)
        private_paths_exclude(&sandbox->arena, &sandbox->policy, sandbox->facts);
    return sandbox_take_image(sandbox, like ? like->image.upper : NULL, error) &&
           stage_gather_facts(sandbox->stage, sandbox->facts, error) && make_plan(sandbox, error);
}

static bool gather_and_plan(struct sandbox *sandbox, bool will_run, cordon_error **error)
{
    struct features features = {0};
    struct etc_search watching = {.before_folder = stamp_watch_etc, .context = &sandbox->stamp};
    return sandbox->instance.backend->probe(&sandbox->instance, &features, error) &&
           plan_for(sandbox, features, will_run, NULL, sandbox->stamp.is_wanted ? &watching : NULL, error);
}

bool sandbox_plan_like(struct sandbox *sandbox, struct sandbox *other)
{
    struct etc_search search = {.known = stamp_etc_is_unchanged(&other->stamp) ? &other->facts->masked : NULL};
    sandbox->instance.cancel_fd = -1;
    sandbox->policy.pull = PULL_NEVER;
    if (sandbox->policy.writable_root != other->policy.writable_root ||
        !plan_for(sandbox, other->stamp.features, true, other->facts, &search, NULL))
        return false;
    stamp_take(&sandbox->stamp, &sandbox->plan, sandbox->facts);
    return true;
}

static bool try_dry_run(struct sandbox *sandbox, cordon_error **error)
{
    return gather_and_plan(sandbox, false, error) &&
           (!sandbox->facts->features.is_proven_by_opening ||
            sandbox->instance.backend->open(&sandbox->instance, &sandbox->plan, error));
}

static bool confine(struct sandbox *sandbox, cordon_error **error)
{
    struct link *link = &sandbox->instance.link;
    link->caller = &sandbox->policy.caller;
    if (!sandbox->plan.is_isolated)
        return true;
    /* An engine's filter or runtime may withhold Landlock. A new plan then promises only what is there. */
    bool is_outdated = link->landlock != sandbox->facts->features.landlock;
    sandbox->facts->features.landlock = link->landlock;
    struct image_facts *image = &sandbox->facts->image;
    bool is_engines_root = sandbox->plan.has_root_inside && !image->are_accounts_known;
    if (is_engines_root) {
        if (sandbox->instance.image_config)
            image->config = *sandbox->instance.image_config;
        if (!sandbox_read_accounts(sandbox, &sandbox->arena, image, error))
            return false;
        is_outdated = true;
    }
    if (is_outdated && !make_plan(sandbox, error))
        return false;
    if ((is_engines_root && !link_assume_root(link, &sandbox->plan, error)) ||
        !link_confine(link, &sandbox->plan, &sandbox->instance.more_scratch, error))
        return false;
    if (link->pod_wall != POD_WALL_NONE)
        plan_note_pod_wall(&sandbox->plan, link->pod_wall == POD_WALL_NAMESPACE);
    if (link->pod_wall == POD_WALL_SOCKETS && sandbox->policy.allow_namespaces && !sandbox->plan.has_root_inside)
        log_warning(&sandbox->log, "--allow-namespaces has no effect, since this pod may not make user namespaces; use "
                                   "a Kubernetes namespace that does not demand the runtime's seccomp profile");
    return true;
}

/* A failure to remove what earlier runs left does not fail this run. */
static void reap_if_due(struct sandbox *sandbox)
{
    struct instance *instance = &sandbox->instance;
    auto_error cordon_error *error = NULL;
    size_t removed = 0;
    if (instance->backend->collect && !instance->backend->collect(instance, true, &removed, &error))
        log_debug(&sandbox->log, "could not remove what earlier runs left: %s", cordon_error_message(error));
}

static struct activity read_activity(struct instance *instance)
{
    return link_read_activity(&instance->link);
}

static void freeze(struct instance *instance, bool is_frozen)
{
    if (!instance->is_paused)
        link_freeze(&instance->link, is_frozen ? FREEZE_COMMANDS : FREEZE_NONE, NULL);
}

static bool open_guard(struct sandbox *sandbox, cordon_error **error)
{
    struct guard_setup setup = {.plan = &sandbox->plan,
                                .facts = sandbox->facts,
                                .log = &sandbox->log,
                                .instance = &sandbox->instance,
                                .controls = {read_activity, freeze, sandbox->instance.backend->cover},
                                .planted = &sandbox->exposed,
                                .is_shared = sandbox->uses_loop};
    return guard_open(&sandbox->guard, &setup, error);
}

/* No command has been sent, so another sandbox may be tried. It would run out of memory too, though. */
static void explain_lost_link(struct instance *instance, cordon_error **error)
{
    struct usage usage = {0};
    instance->backend->measure(instance, &usage);
    if (usage.memory_kills || instance->loss)
        error_clear(error);
    if (usage.memory_kills) {
        (void)fail_with_hint(error, ERROR_ENGINE, "raise --memory", "the sandbox ran out of memory as it started");
        return;
    }
    error_move(error, &instance->loss);
    error_mark_retryable(error);
}

static bool try_open(struct sandbox *sandbox, cordon_error **error)
{
    if (!gather_and_plan(sandbox, true, error))
        return false;
    if (sandbox->stamp.is_wanted) {
        stamp_take(&sandbox->stamp, &sandbox->plan, sandbox->facts);
        stamp_settle(&sandbox->stamp);
    }
    reap_if_due(sandbox);
    if (!sandbox->facts->features.is_remote && !open_guard(sandbox, error))
        return false;
    if (sandbox->plan.has_proxy &&
        !(sandbox->network = network_open(&sandbox->plan, &sandbox->log, sandbox->audit, &sandbox->report.traffic,
                                          sandbox->instance.cancel_fd, error)))
        return false;
    struct instance *instance = &sandbox->instance;
    if (!instance->backend->open(instance, &sandbox->plan, error))
        return false;
    if (confine(sandbox, error) && (!sandbox->network || network_attach(sandbox->network, &instance->link, error)) &&
        link_limit_disk(&instance->link, &sandbox->plan, error))
        return true;
    if (sandbox->facts->features.is_remote && link_was_lost(&instance->link, error))
        explain_lost_link(instance, error);
    return false;
}

static bool try_open_staged(struct sandbox *sandbox, cordon_error **error)
{
    const struct backend *backend = sandbox->instance.backend;
    int cancel_fd = sandbox->instance.cancel_fd;
    if (try_open(sandbox, error))
        return true;
    if (!sandbox->stage)
        return false;
    sandbox_close(sandbox);
    network_free(take(sandbox->network));
    return stage_fall_back(sandbox->stage, error) && start_attempt(sandbox, backend, cancel_fd, error) &&
           try_open(sandbox, error);
}

typedef bool attempt_function(struct sandbox *sandbox, cordon_error **error);

struct attempt {
    struct sandbox *sandbox;
    attempt_function *function;
    int cancel_fd;
};

static bool try_backend(void *context, const struct backend *backend, cordon_error **error)
{
    const struct attempt *attempt = context;
    struct sandbox *sandbox = attempt->sandbox;
    auto_error cordon_error *cause = NULL;
    if (start_attempt(sandbox, backend, attempt->cancel_fd, &cause) && attempt->function(sandbox, &cause))
        return true;
    sandbox_close(sandbox);
    network_free(take(sandbox->network));
    if (cause && sandbox->instance.needs_stream && !sandbox->needs_stream) {
        log_debug(&sandbox->log, "%s; trying the stream link", cause->message);
        sandbox->needs_stream = true;
        return try_backend(context, backend, error);
    }
    error_move(error, &cause);
    return false;
}

static bool with_retries(struct sandbox *sandbox, attempt_function *attempt, int cancel_fd, cordon_error **error)
{
    for (int64_t delay = FIRST_RETRY_DELAY;; delay = earlier(delay * 2, LONGEST_RETRY_DELAY)) {
        auto_error cordon_error *cause = NULL;
        sandbox->attempts++;
        if (backend_choose(&sandbox->policy, &sandbox->log, try_backend, &(struct attempt){sandbox, attempt, cancel_fd},
                           &cause))
            return true;
        error_set(&cause, ERROR_SYSTEM, "the sandbox could not be built");
        if (!cause->retryable || sandbox->attempts > sandbox->policy.retries) {
            error_set_attempts(&cause, sandbox->attempts);
            error_move(error, &cause);
            return false;
        }
        log_debug(&sandbox->log, "%s; trying again in %d s", cause->message, (int)(delay / SECOND));
        if (!fd_wait(-1, 0, cancel_fd, deadline_in(delay)) && errno == ECANCELED)
            return fail(error, ERROR_CANCELLED, "cancelled before the command started");
    }
}

bool sandbox_probe(struct sandbox *sandbox, cordon_error **error)
{
    return with_retries(sandbox, try_probe, -1, error);
}

bool sandbox_plan(struct sandbox *sandbox, cordon_error **error)
{
    return with_retries(sandbox, try_dry_run, -1, error);
}

bool sandbox_open(struct sandbox *sandbox, int cancel_fd, cordon_error **error)
{
    bool uses_proxy = !sandbox->policy.full_access && sandbox->policy.network.enabled;
    if (sandbox->policy.atomic && !sandbox->is_one_shot)
        return fail_with_hint(error, ERROR_INVALID, "use --stage NAME, and apply it afterwards",
                              "--atomic follows the status of one command, which a long-lived sandbox does not have");
    if ((uses_proxy && !network_check(&sandbox->policy, error)) ||
        !stage_hold(&sandbox->stage, &sandbox->policy, &sandbox->log, error) ||
        !with_retries(sandbox, try_open_staged, cancel_fd, error))
        return false;
    sandbox->instance.cancel_fd = -1;
    sandbox->state = SANDBOX_OPEN;
    list_each (warning, &sandbox->plan.warnings)
        log_warning(&sandbox->log, "%s", *warning);
    log_debug(&sandbox->log, "sandbox %s stands: backend %s, policy %s, workspace %s", sandbox->instance.id,
              sandbox->instance.backend->name, sandbox->policy.name, sandbox->policy.workspace);
    return true;
}

bool sandbox_collect(struct sandbox *sandbox, size_t *removed, cordon_error **error)
{
    bool collected = true;
    for (size_t i = 0; backends_to_collect[i]; i++) {
        collected &= start_attempt(sandbox, backends_to_collect[i], -1, error) &&
                     backends_to_collect[i]->collect(&sandbox->instance, false, removed, error);
        sandbox_close(sandbox);
    }
    return collected;
}
