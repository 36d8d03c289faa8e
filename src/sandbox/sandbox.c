#include "sandbox/sandbox.h"

#include <string.h>

static void record_line(void *context, cordon_log_level level, const char *message)
{
    struct sandbox *sandbox = context;
    if (level != CORDON_LOG_DEBUG && sandbox->notices.count < NOTICE_LIMIT)
        strings_add(&sandbox->arena, &sandbox->notices, message);
    if (sandbox->caller_log->callback)
        sandbox->caller_log->callback(sandbox->caller_log->context, level, message);
}

bool sandbox_resolve(struct sandbox *sandbox, const cordon_config *config, const struct call_choices *call,
                     cordon_error **error)
{
    *sandbox = (struct sandbox){.caller_log = config_log(config), .log = *config_log(config), .instance.link = NO_LINK};
    sandbox->log.callback = record_line;
    sandbox->log.context = sandbox;
    return config_resolve(config, call, &sandbox->arena, &sandbox->policy, error);
}

void sandbox_view(struct sandbox *view, const struct sandbox *sandbox)
{
    *view = (struct sandbox){.caller_log = sandbox->caller_log,
                             .log = *sandbox->caller_log,
                             .policy = sandbox->policy,
                             .facts = sandbox->facts,
                             .plan = sandbox->plan,
                             .instance.link = NO_LINK,
                             .audit = sandbox->audit,
                             .planted.is_partial = sandbox->plan.is_isolated,
                             .attempts = sandbox->attempts};
    view->log.callback = record_line;
    view->log.context = view;
    memcpy(view->instance.id, sandbox->instance.id, sizeof view->instance.id);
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

void sandbox_close(struct sandbox *sandbox)
{
    /* Clean-up is never cancelled. */
    sandbox->instance.cancel_fd = -1;
    if (sandbox->is_standing && sandbox->has_opened && sandbox->instance.backend->download)
        sandbox->instance.backend->download(&sandbox->instance, &sandbox->not_brought_back);
    if (sandbox->is_standing)
        sandbox->instance.backend->close(&sandbox->instance);
    sandbox->is_standing = false;
    guard_close(take(sandbox->guard));
    cache_release(&sandbox->cache);
    planted_search(&sandbox->planted, &sandbox->arena, &sandbox->plan, sandbox->facts, &sandbox->log);
}

void sandbox_free(struct sandbox *sandbox)
{
    sandbox_close(sandbox);
    network_free(take(sandbox->network));
    stage_release(take(sandbox->stage));
    if (sandbox->not_brought_back)
        log_warning(&sandbox->log, "%s; %s", sandbox->not_brought_back->message, sandbox->not_brought_back->hint);
    error_clear(&sandbox->not_brought_back);
    audit_close(take(sandbox->audit));
    arena_free(&sandbox->arena);
}
