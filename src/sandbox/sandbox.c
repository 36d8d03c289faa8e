#include "sandbox/sandbox.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "facts/facts.h"
#include "sandbox/wasm.h"

#define FIRST_RETRY_DELAY (2 * SECOND)
#define LONGEST_RETRY_DELAY (32 * SECOND)

static void record_line(void *context, cordon_log_level level, const char *message)
{
    struct box *box = context;
    if (level != CORDON_LOG_DEBUG && box->notices.count < NOTICE_LIMIT)
        strings_add(&box->arena, &box->notices, message);
    if (box->caller_log->callback)
        box->caller_log->callback(box->caller_log->context, level, message);
}

bool box_resolve(struct box *box, const cordon_config *config, const struct call_choices *call, cordon_error **error)
{
    *box = (struct box){.caller_log = config_log(config), .log = *config_log(config), .sandbox.link = NO_LINK};
    box->log.callback = record_line;
    box->log.context = box;
    return config_resolve(config, call, &box->arena, &box->policy, error);
}

void box_view(struct box *view, const struct box *box)
{
    *view = (struct box){.caller_log = box->caller_log,
                         .log = *box->caller_log,
                         .policy = box->policy,
                         .facts = box->facts,
                         .plan = box->plan,
                         .sandbox.link = NO_LINK,
                         .audit = box->audit,
                         .planted.is_partial = box->plan.walls != WALLS_NONE,
                         .attempts = box->attempts};
    view->log.callback = record_line;
    view->log.context = view;
    memcpy(view->sandbox.id, box->sandbox.id, sizeof view->sandbox.id);
}

bool box_prepare(struct box *box, const cordon_config *config, const struct call_choices *call, cordon_error **error)
{
    if (!box_resolve(box, config, call, error))
        return false;
    if (!box->policy.enabled)
        return fail_with_hint(error, ERROR_DISABLED, "set SANDBOX_ENABLED=true, or unset it",
                              "sandbox is disabled, so nothing runs");
    if (box->policy.full_access && !box->policy.allow_full_access)
        return fail_with_hint(error, ERROR_DENIED,
                              "if you mean it, set SANDBOX_ALLOW_FULL_ACCESS=true or pass --allow-full-access",
                              "full-access runs the command on the host with no sandbox, and needs a second opt-in");
    return true;
}

static bool start_attempt(struct box *box, const struct backend *backend, int cancel_fd, cordon_error **error)
{
    box->sandbox = (struct sandbox){.backend = backend,
                                    .policy = &box->policy,
                                    .log = &box->log,
                                    .arena = &box->arena,
                                    .cancel_fd = cancel_fd,
                                    .needs_stream = box->needs_stream,
                                    .link = NO_LINK};
    box->is_standing = true;
    return text_random(box->sandbox.id, sizeof box->sandbox.id) || fail_errno(error, "cannot make an id");
}

/* Whether namespaces can be had shows only by making them, so the native backend builds an empty sandbox. */
static bool try_probe(struct box *box, cordon_error **error)
{
    struct abilities abilities = {0};
    if (!box->sandbox.backend->probe(&box->sandbox, &abilities, error))
        return false;
    box->plan = (struct plan){&box->policy, abilities.walls, geteuid(), .gid = getegid()};
    return abilities.walls != WALLS_NATIVE || box->sandbox.backend->open(&box->sandbox, &box->plan, error);
}

static bool make_plan(struct box *box, cordon_error **error)
{
    return plan_make(&box->arena, &box->policy, box->facts, &box->plan, error) &&
           stage_shape_plan(box->stage, &box->plan, box->facts, error) && (!box->wasm || wasm_shape_plan(box, error));
}

static bool try_plan(struct box *box, cordon_error **error)
{
    struct abilities abilities = {0};
    if (!box->sandbox.backend->probe(&box->sandbox, &abilities, error) ||
        !(box->facts = facts_gather(&box->arena, &box->policy, &abilities, error)))
        return false;
    cache_hold(&box->cache, &box->arena, &box->policy, box->facts, &box->log);
    return make_plan(box, error);
}

static bool try_foresee(struct box *box, cordon_error **error)
{
    return try_plan(box, error) &&
           (box->plan.walls != WALLS_NATIVE || box->sandbox.backend->open(&box->sandbox, &box->plan, error));
}

static bool confine(struct box *box, cordon_error **error)
{
    struct link *link = &box->sandbox.link;
    if (box->plan.walls == WALLS_NONE)
        return true;
    /* An engine's filter or runtime may withhold Landlock. The plan then promises only what is there. */
    if (link->landlock != box->facts->abilities.landlock) {
        box->facts->abilities.landlock = link->landlock;
        if (!make_plan(box, error))
            return false;
    }
    return link_confine(link, &box->plan, &box->sandbox.more_scratch, error);
}

/* Tidying up after others is no reason to fail this run. */
static void reap_if_due(struct box *box)
{
    struct sandbox *sandbox = &box->sandbox;
    auto_error cordon_error *error = NULL;
    size_t removed = 0;
    if (sandbox->backend->collect && !sandbox->backend->collect(sandbox, true, &removed, &error))
        log_debug(&box->log, "could not remove what earlier runs left: %s", cordon_error_message(error));
}

static bool try_open(struct box *box, cordon_error **error)
{
    if (!try_plan(box, error))
        return false;
    reap_if_due(box);
    if (!box->facts->abilities.is_remote && !guard_open(&box->guard, &box->plan, &box->log, error))
        return false;
    if (box->plan.has_proxy && !(box->network = network_open(&box->plan, &box->log, box->audit, error)))
        return false;
    return box->sandbox.backend->open(&box->sandbox, &box->plan, error) && confine(box, error) &&
           (!box->network || network_attach(box->network, &box->sandbox.link, error));
}

static bool try_open_staged(struct box *box, cordon_error **error)
{
    const struct backend *backend = box->sandbox.backend;
    int cancel_fd = box->sandbox.cancel_fd;
    if (try_open(box, error))
        return true;
    if (!box->stage)
        return false;
    box_close(box);
    network_free(take(box->network));
    return stage_fall_back(box->stage, error) && start_attempt(box, backend, cancel_fd, error) && try_open(box, error);
}

typedef bool attempt_function(struct box *box, cordon_error **error);

static bool try_backend(struct box *box, const struct backend *backend, attempt_function *attempt, int cancel_fd,
                        cordon_error **error)
{
    auto_error cordon_error *cause = NULL;
    if (start_attempt(box, backend, cancel_fd, &cause) && attempt(box, &cause))
        return true;
    box_close(box);
    network_free(take(box->network));
    if (cause && box->sandbox.needs_stream && !box->needs_stream) {
        log_debug(&box->log, "%s; trying the stream link", cause->message);
        box->needs_stream = true;
        return try_backend(box, backend, attempt, cancel_fd, error);
    }
    error_move(error, &cause);
    return false;
}

/* auto: Docker for an image; otherwise native; otherwise Docker. Never the host. */
static bool try_chosen(struct box *box, attempt_function *attempt, int cancel_fd, cordon_error **error)
{
    const struct policy *policy = &box->policy;
    if (policy->full_access)
        return try_backend(box, &host_backend, attempt, cancel_fd, error);
    if (policy->backend == BACKEND_NATIVE)
        return try_backend(box, &native_backend, attempt, cancel_fd, error);
    if (policy->backend == BACKEND_DOCKER || policy->image || policy->runtime)
        return try_backend(box, &docker_backend, attempt, cancel_fd, error);

    auto_error cordon_error *native_cause = NULL;
    auto_error cordon_error *docker_cause = NULL;
    if (try_backend(box, &native_backend, attempt, cancel_fd, &native_cause))
        return true;
    if (native_cause && native_cause->code == ERROR_UNSUPPORTED) {
        log_debug(&box->log, "native: %s; trying Docker", native_cause->message);
        if (try_backend(box, &docker_backend, attempt, cancel_fd, &docker_cause))
            return true;
    }
    if (docker_cause && !text_equal(docker_cause->message, native_cause->message)) {
        error_set(error, native_cause->code, "%s; and with Docker: %s", native_cause->message, docker_cause->message);
        error_hint(error, "%s", native_cause->hint);
        if (docker_cause->retryable)
            error_mark_retryable(error);
    }
    error_move(error, &native_cause);
    return false;
}

static bool with_retries(struct box *box, attempt_function *attempt, int cancel_fd, cordon_error **error)
{
    for (int64_t delay = FIRST_RETRY_DELAY;; delay = earlier(delay * 2, LONGEST_RETRY_DELAY)) {
        auto_error cordon_error *cause = NULL;
        box->attempts++;
        if (try_chosen(box, attempt, cancel_fd, &cause))
            return true;
        error_set(&cause, ERROR_SYSTEM, "the sandbox could not be built");
        if (!cause->retryable || box->attempts > box->policy.retries) {
            error_set_attempts(&cause, box->attempts);
            error_move(error, &cause);
            return false;
        }
        log_debug(&box->log, "%s; trying again in %d s", cause->message, (int)(delay / SECOND));
        if (!fd_wait(-1, 0, cancel_fd, deadline_in(delay)) && errno == ECANCELED)
            return fail(error, ERROR_CANCELLED, "cancelled before the command started");
    }
}

bool box_probe(struct box *box, cordon_error **error)
{
    return with_retries(box, try_probe, -1, error);
}

bool box_plan(struct box *box, cordon_error **error)
{
    return with_retries(box, try_foresee, -1, error);
}

bool box_open(struct box *box, int cancel_fd, cordon_error **error)
{
    bool uses_proxy = !box->policy.full_access && box->policy.network.enabled;
    if (box->policy.atomic && !box->is_one_shot)
        return fail_with_hint(error, ERROR_INVALID, "use --stage NAME, and apply it afterwards",
                              "--atomic follows the status of one command, which a long-lived sandbox does not have");
    if ((uses_proxy && !network_check(&box->policy, error)) ||
        !stage_hold(&box->stage, &box->policy, &box->log, error) ||
        !with_retries(box, try_open_staged, cancel_fd, error))
        return false;
    box->sandbox.cancel_fd = -1;
    box->has_opened = true;
    if (!box->stage)
        planted_begin(&box->planted);
    list_each (warning, &box->plan.warnings)
        log_warning(&box->log, "%s", *warning);
    log_debug(&box->log, "sandbox %s stands: backend %s, policy %s, workspace %s", box->sandbox.id,
              box->sandbox.backend->name, box->policy.name, box->policy.workspace);
    return true;
}

void box_close(struct box *box)
{
    /* Clean-up is never cancelled. */
    box->sandbox.cancel_fd = -1;
    if (box->is_standing && box->has_opened && box->sandbox.backend->bring_back)
        box->sandbox.backend->bring_back(&box->sandbox, &box->not_brought_back);
    if (box->is_standing)
        box->sandbox.backend->close(&box->sandbox);
    box->is_standing = false;
    guard_close(take(box->guard));
    cache_release(&box->cache);
    planted_search(&box->planted, &box->arena, &box->plan, box->facts, &box->log);
}

bool box_collect(struct box *box, size_t *removed, cordon_error **error)
{
    static const struct backend *const backends[] = {&native_backend, &docker_backend};
    bool collected = true;
    for (size_t i = 0; i < COUNT_OF(backends); i++) {
        collected &=
            start_attempt(box, backends[i], -1, error) && backends[i]->collect(&box->sandbox, false, removed, error);
        box_close(box);
    }
    return collected;
}

void box_free(struct box *box)
{
    box_close(box);
    network_free(take(box->network));
    stage_release(take(box->stage));
    if (box->not_brought_back)
        log_warning(&box->log, "%s; %s", box->not_brought_back->message, box->not_brought_back->hint);
    error_clear(&box->not_brought_back);
    audit_close(take(box->audit));
    arena_free(&box->arena);
}
