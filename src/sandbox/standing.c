#include "sandbox/standing.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/thread.h"

#include <sys/eventfd.h>

static void hear(struct heard *heard, const char *line)
{
    if (heard->lines.count < NOTICE_LIMIT)
        strings_add(&heard->arena, &heard->lines, line);
}

static void share_line(void *context, cordon_log_level level, const char *line)
{
    struct standing *standing = context;
    if (level != CORDON_LOG_DEBUG && !standing->turns)
        hear(&standing->unheard, line);
    for (struct turn *turn = standing->turns; turn && level != CORDON_LOG_DEBUG; turn = turn->next)
        hear(&turn->heard, line);
    const struct log *log = standing->sandbox.caller_log;
    if (log->callback)
        log->callback(log->context, level, line);
}

void standing_measure(struct standing *standing)
{
    struct instance *instance = &standing->sandbox.instance;
    if (standing->sandbox.is_standing)
        instance->backend->measure(instance, &standing->usage);
    standing->measured_at = clock_now();
}

static void take_down(struct standing *standing)
{
    while (standing->idle_count > 0)
        close_fd(&standing->idle_helpers[--standing->idle_count]);
    sandbox_close(&standing->sandbox);
    network_finish(standing->sandbox.network);
}

static void die(struct standing *standing, cordon_error **cause)
{
    auto_error cordon_error *unrecorded = NULL;
    take_down(standing);
    if (!network_is_recorded(standing->sandbox.network, &unrecorded))
        error_move(cause, &unrecorded);
    error_set(cause, ERROR_PROTOCOL, "its first process was killed");
    error_prefix(cause, "the sandbox has ended");
    error_hint(cause, "close it, and open another");
    error_move(&standing->death, cause);
    eventfd_write(standing->stop_fd, 1);
}

bool standing_check(struct standing *standing, int64_t timeout, cordon_error **error)
{
    if (!standing->death && fd_wait(standing->sandbox.instance.link.fd, POLLRDHUP, -1, deadline_in(timeout))) {
        auto_error cordon_error *cause = NULL;
        uint64_t kills = standing->usage.memory_kills;
        standing_measure(standing);
        if (standing->usage.memory_kills > kills)
            (void)fail_with_hint(&cause, ERROR_PROTOCOL, "raise --memory, which counts files in /tmp too",
                                 "it ran out of memory");
        die(standing, &cause);
    }
    const cordon_error *death = standing->death;
    return !death || fail_with_hint(error, death->code, death->hint, "%s", death->message);
}

void standing_hear_network(struct standing *standing)
{
    auto_error cordon_error *cause = NULL;
    if (!standing->death && !network_catch_up(standing->sandbox.network, &cause))
        die(standing, &cause);
}

void standing_choose_audit_id(struct standing *standing)
{
    const struct turn *first = standing->turns;
    audit_set_run(standing->sandbox.audit, first && !first->next ? first->audit_id : standing->audit_id);
}

static bool is_readable(int fd)
{
    return fd >= 0 && poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0) > 0;
}

static void *keep_serving(void *context)
{
    struct standing *standing = context;
    struct sandbox *sandbox = &standing->sandbox;
    pthread_mutex_lock(&standing->lock);
    while (standing_check(standing, 0, NULL) && !is_readable(standing->stop_fd)) {
        /* A command's thread may have read what was waiting since the poll below. */
        auto_error cordon_error *cause = NULL;
        if ((is_readable(guard_fd(sandbox->guard)) && !guard_serve(sandbox->guard, &cause)) ||
            (is_readable(network_fd(sandbox->network)) && !network_serve(sandbox->network, &cause))) {
            die(standing, &cause);
            break;
        }
        struct pollfd watched[] = {{.fd = standing->stop_fd, .events = POLLIN},
                                   {.fd = sandbox->instance.link.fd, .events = POLLRDHUP},
                                   {.fd = guard_fd(sandbox->guard), .events = POLLIN},
                                   {.fd = network_fd(sandbox->network), .events = POLLIN}};
        pthread_mutex_unlock(&standing->lock);
        poll(watched, COUNT_OF(watched), -1);
        pthread_mutex_lock(&standing->lock);
    }
    pthread_mutex_unlock(&standing->lock);
    return NULL;
}

static bool find_helper(struct standing *standing, struct link *helper, cordon_error **error)
{
    /* An idle branch says nothing unless some command has killed it. */
    while (standing->idle_count > 0) {
        helper->fd = standing->idle_helpers[--standing->idle_count];
        if (!is_readable(helper->fd))
            return true;
        link_close(helper);
    }
    auto_error cordon_error *cause = NULL;
    if (standing_check(standing, 0, error) && link_start_helper(&standing->sandbox.instance.link, helper, &cause))
        return true;
    link_close(helper);
    if (cause && standing_check(standing, cause->code == ERROR_PROTOCOL ? 100 * MILLISECOND : 0, error))
        error_move(error, &cause);
    return false;
}

bool standing_take_helper(struct standing *standing, struct link *helper, cordon_error **error)
{
    *helper = NO_LINK;
    if (standing->is_closing)
        return fail(error, ERROR_CANCELLED, "the sandbox is being closed");
    if (!find_helper(standing, helper, error))
        return false;
    helper->caller = &standing->sandbox.policy.caller;
    standing->calls++;
    return true;
}

void standing_give_helper(struct standing *standing, struct link *helper, bool is_clean)
{
    if (is_clean && helper->fd >= 0 && !standing->death && standing->idle_count < IDLE_HELPER_LIMIT)
        standing->idle_helpers[standing->idle_count++] = take_fd(&helper->fd);
    link_close(helper);
    standing->calls--;
    pthread_cond_broadcast(&standing->call_ended);
}

static bool take_helper(cordon_sandbox *sandbox, struct link *helper, cordon_error **error)
{
    struct standing *standing = (struct standing *)sandbox;
    pthread_mutex_lock(&standing->lock);
    bool is_taken = standing_take_helper(standing, helper, error);
    pthread_mutex_unlock(&standing->lock);
    return is_taken;
}

static void give_helper(cordon_sandbox *sandbox, struct link *helper, bool is_clean)
{
    struct standing *standing = (struct standing *)sandbox;
    pthread_mutex_lock(&standing->lock);
    standing_give_helper(standing, helper, is_clean);
    pthread_mutex_unlock(&standing->lock);
}

/* One that has ended has brought back all that it could. */
static bool update_stage(cordon_sandbox *handle, cordon_error **error)
{
    struct standing *standing = (struct standing *)handle;
    struct sandbox *sandbox = &standing->sandbox;
    pthread_mutex_lock(&standing->lock);
    const struct backend *backend = sandbox->instance.backend;
    bool ok = !sandbox->stage || !sandbox->is_standing || !backend->update_stage ||
              backend->update_stage(&sandbox->instance, error);
    pthread_mutex_unlock(&standing->lock);
    return ok;
}

static void close_standing(cordon_sandbox *sandbox)
{
    struct standing *standing = (struct standing *)sandbox;
    pthread_mutex_lock(&standing->lock);
    standing->is_closing = true;
    for (struct turn *turn = standing->turns; turn; turn = turn->next)
        cordon_request_cancel(turn->request);
    while (standing->calls > 0)
        pthread_cond_wait(&standing->call_ended, &standing->lock);
    pthread_mutex_unlock(&standing->lock);
    if (standing->has_thread) {
        eventfd_write(standing->stop_fd, 1);
        pthread_join(standing->thread, NULL);
    }

    auto_error cordon_error *unrecorded = NULL;
    take_down(standing);
    if (!standing->death && !network_is_recorded(standing->sandbox.network, &unrecorded))
        log_warning(&standing->sandbox.log, "%s", unrecorded->message);
    sandbox_free(&standing->sandbox);
    arena_free(&standing->unheard.arena);
    error_clear(&standing->death);
    close_fd(&standing->stop_fd);
    cordon_config_free(standing->config);
    pthread_cond_destroy(&standing->call_ended);
    pthread_mutex_destroy(&standing->lock);
    free(standing);
}

static bool start_thread(struct standing *standing, cordon_error **error)
{
    standing->stop_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (standing->stop_fd < 0)
        return fail_errno(error, "cannot start the sandbox's thread");
    standing->has_thread = thread_start(&standing->thread, keep_serving, standing);
    return standing->has_thread || fail_errno(error, "cannot start the sandbox's thread");
}

static bool build(struct standing *standing, cordon_error **error)
{
    struct sandbox *sandbox = &standing->sandbox;
    if (!sandbox_prepare(sandbox, standing->config, &(struct call_choices){0}, error) ||
        !audit_open(&sandbox->audit, sandbox->policy.audit, config_log(standing->config), error) ||
        !sandbox_open(sandbox, -1, error))
        return false;
    audit_get_run(sandbox->audit, standing->audit_id);
    list_each (line, &sandbox->notices)
        hear(&standing->unheard, *line);
    sandbox->log.callback = share_line;
    sandbox->log.context = standing;
    standing->handle.directory = sandbox->plan.directory;
    return start_thread(standing, error);
}

cordon_sandbox *cordon_sandbox_open(const cordon_config *config, cordon_error **error)
{
    static const struct handle_calls calls = {.run = turn_run,
                                              .take_helper = take_helper,
                                              .give_helper = give_helper,
                                              .update_stage = update_stage,
                                              .close = close_standing};
    struct standing *standing = calloc(1, sizeof *standing);
    if (standing)
        standing->config = config ? cordon_config_copy(config) : cordon_config_new();
    if (!standing || !standing->config) {
        free(standing);
        error_set_no_memory(error);
        return NULL;
    }
    standing->handle.calls = &calls;
    standing->stop_fd = -1;
    pthread_mutex_init(&standing->lock, NULL);
    pthread_cond_init(&standing->call_ended, NULL);
    if (build(standing, error))
        return &standing->handle;
    close_standing(&standing->handle);
    return NULL;
}
