/* One command among others in a long-lived sandbox, whose counters, proxy and files they all share. */
#include "base/clock.h"
#include "base/path.h"
#include "sandbox/exec.h"
#include "sandbox/long_lived.h"

#include <signal.h>
#include <sys/wait.h>

/* Reading the sandbox's counters costs a good part of a command this short, which cannot have moved them much. */
#define BRIEF (20 * MILLISECOND)
#define LINK_CLOSE_TIMEOUT (200 * MILLISECOND)
/* A search for planted files that takes longer than BRIEF waits until this many times its duration has passed. */
#define SEARCH_REST 10

struct long_lived_exec {
    struct exec exec;
    struct link helper;
};

static uint64_t growth(uint64_t before, uint64_t now)
{
    return now > before ? now - before : 0;
}

static bool died_of_sigkill(const struct command_end *end)
{
    int status = end->exit.status;
    return !end->has_exited ||
           (WIFSIGNALED(status) ? WTERMSIG(status) == SIGKILL : WEXITSTATUS(status) == EXIT_SIGNAL_BASE + SIGKILL);
}

/*
 * The cgroup counts memory kills for the whole sandbox. With several commands running, blame this one only if it died
 * of SIGKILL. A command that has exited brings its own CPU time.
 */
static void measure(struct exec *exec)
{
    const struct command_end *end = &exec->end;
    bool is_brief = end->has_exited && end->exit.status == 0 && clock_now() - exec->report.started_at < BRIEF;
    if (is_brief && !exec->plan.limits.disk)
        return;
    sandbox_measure(exec->sandbox);
    const struct usage *now = &exec->sandbox->report.usage;
    struct usage *usage = &exec->report.usage;
    if (!end->has_exited && exec->plan.limits.cpu_time)
        usage->cpu_time = now->cpu_time - exec->before.cpu_time;
    if (!exec->had_company || died_of_sigkill(end))
        usage->memory_kills = growth(exec->before.memory_kills, now->memory_kills);
    usage->disk_stops = growth(exec->before.disk_stops, now->disk_stops);
    usage->refused_forks = growth(exec->before.refused_forks, now->refused_forks);
}

/* The link to an exec helper breaks when the sandbox ends, or when only that helper is killed. */
static void explain_lost_link(struct exec *exec)
{
    cordon_error **error = &exec->report.error;
    if (exec->end.has_exited || !*error || (*error)->code != ERROR_PROTOCOL)
        return;
    error_clear(error);
    if (sandbox_check(exec->sandbox, LINK_CLOSE_TIMEOUT, error))
        error_set(error, ERROR_PROTOCOL, "the process that watched the command was killed; the sandbox still stands");
}

/* Gives up the lock while it walks the workspace. What it leaves out is found after a later command, or at close. */
static void search_for_planted(struct exec *exec)
{
    struct sandbox *sandbox = exec->sandbox;
    struct search *search = &sandbox->search;
    struct planted *found = &exec->report.planted;
    int64_t start = clock_now();
    if (!search->is_due)
        return;
    found->is_partial = !sandbox_is_open(sandbox) || sandbox->facts->features.is_remote ||
                        (search->duration > BRIEF && start - search->ended_at < SEARCH_REST * search->duration);
    if (found->is_partial)
        return;
    const struct search before = *search;
    bool is_quiet = sandbox->calls == 1 && !sandbox->has_background;
    struct timespec next_since = planted_now();
    pthread_mutex_unlock(&sandbox->lock);
    planted_search(found, &sandbox->plan, sandbox->facts, before.since);
    pthread_mutex_lock(&sandbox->lock);

    planted_merge(&sandbox->report.planted, found);
    search->ended_at = clock_now();
    search->duration = search->ended_at - start;
    if (!found->is_partial) {
        search->since = next_since;
        search->is_due = !is_quiet || search->writes != before.writes;
    }
    pthread_mutex_unlock(&sandbox->lock);
    planted_log(found, &exec->log);
    pthread_mutex_lock(&sandbox->lock);
}

static void release(struct exec *exec)
{
    cordon_sandbox *handle = &exec->sandbox->handle;
    exec_free(exec);
    handle->calls->give_helper(handle, exec->link, exec->end.has_exited && !exec->end.exit.left_processes);
    free(exec);
}

static cordon_result *finish(cordon_exec *handle, cordon_error **error)
{
    struct exec *exec = (struct exec *)handle;
    struct sandbox *sandbox = exec->sandbox;
    struct report *report = &exec->report;
    while (!handle->is_done)
        exec_wait(handle, NULL);

    pthread_mutex_lock(&sandbox->lock);
    sandbox->has_background |= exec->command.id && (!exec->end.has_exited || exec->end.exit.left_processes);
    measure(exec);
    explain_lost_link(exec);
    sandbox_catch_up(sandbox);
    /* A lost protection, or an event that could not be recorded, may have ended the sandbox just now. */
    sandbox_check(sandbox, 0, &report->error);
    exec_leave(exec);
    pthread_mutex_unlock(&sandbox->lock);
    git_notices_log(&sandbox->git, &sandbox->plan, sandbox->facts, &exec->log);
    pthread_mutex_lock(&sandbox->lock);
    search_for_planted(exec);
    sandbox_take_exposed(sandbox, &report->planted);
    pthread_mutex_unlock(&sandbox->lock);

    exec_conclude(exec);
    if (report->outcome == OUTCOME_OUT_OF_MEMORY && exec->end.exit.left_processes)
        link_kill(exec->link, exec->command.id);
    auto_error cordon_error *unrecorded = NULL;
    pthread_mutex_lock(&sandbox->lock);
    exec_record_end(exec, &unrecorded);
    pthread_mutex_unlock(&sandbox->lock);
    report_fail(report, &unrecorded);
    cordon_result *result = exec_result(exec, error);
    release(exec);
    return result;
}

/* The accounts are read anew, since an earlier command may have added this one. */
static bool change_user(struct exec *exec, const char *user, cordon_error **error)
{
    struct sandbox *sandbox = exec->sandbox;
    struct image_facts accounts = {0};
    if (!sandbox->plan.has_root_inside)
        return fail_with_hint(error, ERROR_INVALID,
                              "start it with --image and one of --user, --writable-root and --policy container",
                              "this sandbox has only one user, so no command can run as %s", user);
    return sandbox_read_accounts(sandbox, &exec->report.arena, &accounts, error) &&
           plan_change_user(&exec->report.arena, &exec->plan, sandbox->facts, &accounts, user, error);
}

/* Needs the lock. What the proxy and the counters saw before this command is kept out of its tallies. */
static bool begin(struct exec *exec, cordon_error **error)
{
    struct sandbox *sandbox = exec->sandbox;
    const cordon_request *request = exec->request;
    bool is_busy = sandbox->execs || sandbox->has_background;
    if (is_busy)
        sandbox_catch_up(sandbox);
    if (sandbox->plan.limits.cpu_time || (is_busy && clock_now() - sandbox->measured_at > BRIEF))
        sandbox_measure(sandbox);
    exec_join(exec);
    exec->tag = (struct process_tag){++sandbox->last_process_id, .started_at = exec->report.started_at};
    text_time_now(exec->tag.started, false);

    struct arena *arena = &exec->report.arena;
    if (request->choices.user && !change_user(exec, request->choices.user, error))
        return false;
    if (request->choices.directory)
        exec->plan.directory = path_join(arena, sandbox->plan.directory, request->choices.directory);
    if (request->has_timeout)
        plan_change_timeout(arena, &exec->plan, request_timeout(request, sandbox->plan.limits.timeout));
    if (network_intercepts(sandbox->network))
        plan_add_trust(arena, &exec->plan);
    plan_add_variables(arena, &exec->plan, sandbox->facts, &request->choices.env);
    return arena_check(arena, error) && exec_record_start(exec, error);
}

cordon_exec *long_lived_exec(cordon_sandbox *handle, cordon_request *request, cordon_error **error)
{
    static const struct exec_calls calls = {exec_awaited, exec_step, finish};
    struct sandbox *sandbox = sandbox_of(handle);
    auto_free struct long_lived_exec *made = malloc(sizeof *made);
    if (!made) {
        error_set_no_memory(error);
        return NULL;
    }
    struct exec *exec = &made->exec;
    exec_init(exec, &calls, sandbox, request);
    exec->link = &made->helper;
    if (sandbox->audit && !audit_make_id(exec->audit_id, error))
        return NULL;

    auto_error cordon_error *refusal = NULL;
    pthread_mutex_lock(&sandbox->lock);
    bool has_helper = sandbox_take_helper(sandbox, exec->link, error);
    bool has_begun = has_helper && begin(exec, &refusal);
    pthread_mutex_unlock(&sandbox->lock);
    if (!has_helper)
        return NULL;
    made = NULL;

    if (has_begun && !exec_is_given_up(exec))
        exec_spawn(exec);
    pthread_mutex_lock(&sandbox->lock);
    exec->tag.helper = exec->command.helper;
    pthread_mutex_unlock(&sandbox->lock);
    /* Only a refusal comes without a command and leaves the link sound: a bad directory, or no room for pipes. */
    const cordon_error *problem = exec->report.error;
    if (has_begun && !(problem && exec->command.stdio[1] < 0 && problem->code != ERROR_PROTOCOL))
        return &exec->handle;
    exec_refuse(exec, &refusal, error);
    release(exec);
    return NULL;
}
