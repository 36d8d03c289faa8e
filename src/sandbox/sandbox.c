#include "sandbox/sandbox.h"

#include "backend/link_disk.h"
#include "base/clock.h"
#include "storage/private_paths.h"

const struct call_choices no_workspace = {.workspace = "/usr", .directory = "/usr", .is_stand_in = true};

static void route_line(void *context, cordon_log_level level, const char *line)
{
    struct sandbox *sandbox = context;
    pthread_mutex_lock(&sandbox->log_lock);
    struct notices *own = &sandbox->report.notices;
    for (struct notices *each = own->next ? own->next : own; each; each = each->next)
        notices_add(each, level, line);
    pthread_mutex_unlock(&sandbox->log_lock);
    if (sandbox->caller_log->callback)
        sandbox->caller_log->callback(sandbox->caller_log->context, level, line);
}

bool sandbox_resolve(struct sandbox *sandbox, const cordon_config *config, const struct call_choices *call,
                     cordon_error **error)
{
    *sandbox = (struct sandbox){.caller_log = config_log(config),
                                .log = *config_log(config),
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .storage_lock = PTHREAD_MUTEX_INITIALIZER,
                                .log_lock = PTHREAD_MUTEX_INITIALIZER,
                                .call_ended = PTHREAD_COND_INITIALIZER,
                                .instance = {.link = NO_LINK, .exiting = NO_PROCESS},
                                .report = {.log = &sandbox->log, .started_at = clock_now()},
                                .image = NO_HELD_IMAGE,
                                .upper = NO_UPPER,
                                .git = NO_GIT_BASELINE,
                                .poller = NO_POLLER,
                                .end_fd = -1};
    sandbox->log.callback = route_line;
    sandbox->log.context = sandbox;
    return config_resolve(config, call, &sandbox->arena, &sandbox->policy, error);
}

bool sandbox_prepare(struct sandbox *sandbox, const cordon_config *config, const struct call_choices *call,
                     cordon_error **error)
{
    if (!sandbox_resolve(sandbox, config, call, error))
        return false;
    if (!sandbox->policy.enabled)
        return fail_with_hint(error, ERROR_DISABLED, "set SANDBOX_ENABLED=true, or unset it",
                              "sandbox is disabled, so nothing runs");
    if (sandbox->policy.full_access && !sandbox->policy.allow_full_access)
        return fail_with_hint(error, ERROR_DENIED,
                              "if you mean it, set SANDBOX_ALLOW_FULL_ACCESS=true or pass --allow-full-access",
                              "full-access runs the command on the host with no sandbox, and needs a second opt-in");
    return true;
}

void sandbox_describe(const struct sandbox *sandbox, struct report *report)
{
    const struct backend *backend = sandbox->instance.backend;
    report->id = backend ? sandbox->instance.id : NULL;
    report->backend = backend ? backend->name : NULL;
    report->policy = &sandbox->policy;
    report->facts = sandbox->facts;
    report->plan = sandbox->state == SANDBOX_PLANNED ? NULL : &sandbox->plan;
    report->attempts = sandbox->attempts;
}

void sandbox_awaited(const struct sandbox *sandbox, struct pollfd awaited[SANDBOX_FD_COUNT])
{
    awaited[0] = (struct pollfd){.fd = guard_fd(sandbox->guard), .events = POLLIN};
    awaited[1] = (struct pollfd){.fd = network_fd(sandbox->network), .events = POLLIN};
}

bool sandbox_serve(struct sandbox *sandbox, const struct pollfd ready[SANDBOX_FD_COUNT], cordon_error **error)
{
    if (ready[1].revents)
        sandbox->traffic_at = clock_now();
    return (!ready[0].revents || guard_serve(sandbox->guard, error)) &&
           (!ready[1].revents || network_serve(sandbox->network, error));
}

void sandbox_measure(struct sandbox *sandbox)
{
    struct usage *usage = &sandbox->report.usage;
    uint64_t kills = usage->memory_kills;
    if (sandbox->has_instance) {
        sandbox->instance.backend->measure(&sandbox->instance, usage);
        link_check_disk(&sandbox->instance.link, &sandbox->plan, usage);
    }
    sandbox->measured_at = clock_now();
    if (usage->memory_kills > kills)
        sandbox->memory_killed_at = sandbox->measured_at;
}

/* What was written while nothing ran in the sandbox is the host's own work, so a search starts no earlier than this. */
void sandbox_expect_writes(struct sandbox *sandbox)
{
    struct search *search = &sandbox->search;
    guard_begin_call(sandbox->guard);
    search->writes++;
    if (!search->is_due) {
        search->since = planted_now();
        git_baseline_take(&sandbox->git, &sandbox->plan, sandbox->facts);
    }
    search->is_due = sandbox->plan.is_isolated;
}

void sandbox_take_exposed(struct sandbox *sandbox, struct planted *commands)
{
    list_each (file, &sandbox->exposed.files) {
        planted_put(&sandbox->report.planted, *file);
        if (commands)
            planted_put(commands, *file);
    }
    sandbox->report.planted.is_partial |= sandbox->exposed.is_partial;
    arena_free(&sandbox->exposed.arena);
    sandbox->exposed = (struct planted){0};
}

void sandbox_download(struct sandbox *sandbox)
{
    const struct backend *backend = sandbox->instance.backend;
    error_clear(&sandbox->download_error);
    pthread_mutex_lock(&sandbox->storage_lock);
    if (backend->download)
        backend->download(&sandbox->instance, &sandbox->download_error);
    pthread_mutex_unlock(&sandbox->storage_lock);
    sandbox->has_downloaded = true;
}

/* Names every find again, since those of an earlier command may have been shown only to the agent that ran it. */
static void search_at_close(struct sandbox *sandbox)
{
    struct planted *known = &sandbox->report.planted;
    struct planted found = {0};
    if (sandbox->search.is_due)
        planted_search(&found, &sandbox->plan, sandbox->facts, sandbox->search.since);
    planted_merge(known, &found);
    arena_free(&found.arena);
    planted_forget_removed(known, &sandbox->plan, sandbox->facts);
    planted_log(known, &sandbox->log);
    sandbox_take_exposed(sandbox, NULL);
    if (sandbox->search.is_due || sandbox->is_one_shot)
        git_notices_log(&sandbox->git, &sandbox->plan, sandbox->facts, &sandbox->log);
}

void sandbox_close(struct sandbox *sandbox)
{
    bool was_open = sandbox_is_open(sandbox);
    sandbox->instance.cancel_fd = -1; /* clean-up is never cancelled */
    if (was_open && !sandbox->has_downloaded)
        sandbox_download(sandbox);
    poller_disarm(&sandbox->poller);
    while (sandbox->idle_count > 0)
        close_fd(&sandbox->idle_helpers[--sandbox->idle_count]);
    pthread_mutex_lock(&sandbox->storage_lock);
    if (sandbox->has_instance && !sandbox->defers_teardown)
        sandbox->instance.backend->close(&sandbox->instance);
    sandbox->has_instance &= sandbox->defers_teardown;
    pthread_mutex_unlock(&sandbox->storage_lock);
    guard_close(take(sandbox->guard));
    cache_release(&sandbox->cache);
    if (was_open && sandbox->facts)
        private_paths_lock_worktrees(&sandbox->policy, sandbox->facts);
    home_close(&sandbox->home);
    sandbox_release_image(sandbox);
    if (!was_open)
        return;
    sandbox->state = SANDBOX_CLOSED;
    search_at_close(sandbox);
    network_finish(sandbox->network);
}

void sandbox_free(struct sandbox *sandbox)
{
    sandbox->defers_teardown = false;
    sandbox_close(sandbox);
    git_baseline_release(&sandbox->git);
    network_free(take(sandbox->network));
    stage_release(take(sandbox->stage));
    error_clear(&sandbox->download_error);
    error_clear(&sandbox->failure);
    audit_close(take(sandbox->audit));
    arena_free(&sandbox->exposed.arena);
    stamp_free(&sandbox->stamp);
    report_free(&sandbox->report);
    arena_free(&sandbox->arena);
}
