/* One command in a standing sandbox. */
#include "base/clock.h"
#include "base/path.h"
#include "base/text.h"
#include "sandbox/result.h"
#include "sandbox/run_events.h"
#include "sandbox/standing.h"
#include "sandbox/verdict.h"

#include <signal.h>
#include <sys/wait.h>

/* Reading the sandbox's counters costs a good part of a short command, which cannot have moved them much. */
#define BRIEF (20 * MILLISECOND)
#define DEATH_TIMEOUT (200 * MILLISECOND)

static uint64_t growth(uint64_t before, uint64_t now)
{
    return now > before ? now - before : 0;
}

static bool died_of_sigkill(const struct run *run)
{
    int status = run->exit.status;
    return !run->has_exited ||
           (WIFSIGNALED(status) ? WTERMSIG(status) == SIGKILL : WEXITSTATUS(status) == EXIT_SIGNAL_BASE + SIGKILL);
}

/* The counters are the whole sandbox's. In company, a memory kill is this command's only if its end shows one. */
static void measure_turn(struct instance *instance, struct usage *usage)
{
    struct turn *turn = instance->state;
    struct standing *standing = turn->standing;
    const struct run *run = turn->run;
    *usage = (struct usage){0};
    if (run->has_exited && run->exit.status == 0 && clock_now() - run->started_at < BRIEF)
        return;
    pthread_mutex_lock(&standing->lock);
    standing_measure(standing);
    const struct usage *now = &standing->usage;
    if (!run->has_exited && turn->sandbox.plan.limits.cpu_time)
        usage->cpu_time = now->cpu_time - turn->before.cpu_time;
    if (!turn->had_company || died_of_sigkill(run))
        usage->memory_kills = growth(turn->before.memory_kills, now->memory_kills);
    usage->refused_forks = growth(turn->before.refused_forks, now->refused_forks);
    pthread_mutex_unlock(&standing->lock);
}

static bool make_view(struct turn *turn, cordon_error **error)
{
    const struct sandbox *shared = &turn->standing->sandbox;
    const struct call_choices *choices = &turn->request->choices;
    struct sandbox *view = &turn->sandbox;
    turn->backend = (struct backend){.name = shared->instance.backend->name, .measure = measure_turn};
    view->instance.backend = &turn->backend;
    view->instance.state = turn;
    if (choices->directory)
        view->plan.directory = path_join(&view->arena, shared->plan.directory, choices->directory);
    if (turn->request->has_timeout)
        plan_change_timeout(&view->arena, &view->plan, turn->request->timeout);
    plan_add_variables(&view->arena, &view->plan, shared->facts, &choices->env);
    return arena_check(&view->arena, error) &&
           (!shared->network || (view->network = network_share_open(shared->network, &view->log, error)));
}

static bool record(struct turn *turn, struct run *run, const cordon_error *refusal, bool is_end, cordon_error **error)
{
    audit_set_run(turn->sandbox.audit, turn->audit_id);
    bool is_recorded = is_end ? run_record_end(run, refusal, error) : run_record_start(run, error);
    standing_choose_audit_id(turn->standing);
    return is_recorded;
}

static void join(struct turn *turn)
{
    struct standing *standing = turn->standing;
    turn->had_company = standing->turns || standing->has_background;
    for (struct turn *other = standing->turns; other; other = other->next)
        other->had_company = true;
    turn->heard = standing->unheard;
    standing->unheard = (struct heard){0};
    turn->next = standing->turns;
    standing->turns = turn;
}

static void leave(struct turn *turn)
{
    struct turn **entry = &turn->standing->turns;
    while (*entry != turn)
        entry = &(*entry)->next;
    *entry = turn->next;
    standing_choose_audit_id(turn->standing);
    network_share_close(turn->sandbox.network);
    list_each (line, &turn->heard.lines)
        strings_add(&turn->sandbox.arena, &turn->sandbox.notices, *line);
    arena_free(&turn->heard.arena);
}

/* Under the lock. What happened before this command is kept out of its report. */
static bool begin(struct turn *turn, struct run *run, cordon_error **error)
{
    struct standing *standing = turn->standing;
    bool is_stirring = standing->turns || standing->has_background;
    if (is_stirring)
        standing_hear_network(standing);
    if (standing->sandbox.plan.limits.cpu_time || (is_stirring && clock_now() - standing->measured_at > BRIEF))
        standing_measure(standing);
    turn->before = standing->usage;
    join(turn);
    return make_view(turn, error) && record(turn, run, NULL, false, error);
}

/* Under the lock. */
static void explain_loss(struct turn *turn, struct run *run)
{
    auto_error cordon_error *cause = NULL;
    bool is_lost = !run->has_exited && run->error && run->error->code == ERROR_PROTOCOL;
    if (!is_lost)
        return;
    if (standing_check(turn->standing, DEATH_TIMEOUT, &cause))
        error_set(&cause, ERROR_PROTOCOL, "the process that watched the command was killed; the sandbox still stands");
    error_clear(&run->error);
    error_move(&run->error, &cause);
}

static bool check_request(const cordon_request *request, cordon_error **error)
{
    if (request->is_wasm)
        return fail_with_hint(error, ERROR_UNSUPPORTED, "use cordon_run",
                              "a WebAssembly module needs a sandbox of its own");
    if (request->choices.workspace || request->choices.policy || request->choices.is_build)
        return fail_with_hint(error, ERROR_INVALID, "set it in the configuration that opens the sandbox",
                              "a command cannot change the workspace or the policy of a sandbox that stands");
    return request_check(request, error);
}

static void conclude(struct turn *turn, struct run *run)
{
    struct standing *standing = turn->standing;
    pthread_mutex_lock(&standing->lock);
    standing->has_background |= run->command.id && (!run->has_exited || run->exit.left_processes);
    explain_loss(turn, run);
    standing_hear_network(standing);
    /* As when a lost protection, or an event that could not be recorded, ended the sandbox just now. */
    standing_check(standing, 0, &run->error);
    leave(turn);
    pthread_mutex_unlock(&standing->lock);

    if (run->has_exited)
        run->usage.cpu_time = 0;
    network_share_log(turn->sandbox.network);
    verdict_reach(run);
    if (run->outcome == OUTCOME_OUT_OF_MEMORY && run->exit.left_processes)
        link_kill(&turn->sandbox.instance.link, run->command.id);
}

static cordon_result *carry_out(struct turn *turn, struct run *run, cordon_error **error)
{
    struct standing *standing = turn->standing;
    run_in_standing_sandbox(run);
    /* Only a refusal comes without a command and leaves the link sound: a bad directory, or no room for pipes. */
    auto_error cordon_error *refusal = NULL;
    if (run->command.stdio[1] < 0 && run->error && run->error->code != ERROR_PROTOCOL) {
        refusal = take(run->error);
        pthread_mutex_lock(&standing->lock);
        leave(turn);
        pthread_mutex_unlock(&standing->lock);
    } else {
        conclude(turn, run);
    }

    auto_error cordon_error *unrecorded = NULL;
    pthread_mutex_lock(&standing->lock);
    if (!record(turn, run, refusal, true, &unrecorded))
        run_fail_unrecorded(run, &unrecorded);
    pthread_mutex_unlock(&standing->lock);
    if (!refusal)
        return result_new(run, error);
    error_move(error, &refusal);
    return NULL;
}

cordon_result *turn_run(cordon_sandbox *sandbox, cordon_request *request, cordon_error **error)
{
    struct standing *standing = (struct standing *)sandbox;
    struct turn turn = {.standing = standing, .request = request};
    struct run run = run_new(&turn.sandbox, request);
    turn.run = &run;
    if (!check_request(request, error) || (standing->sandbox.audit && !audit_make_id(turn.audit_id, error)))
        return NULL;

    pthread_mutex_lock(&standing->lock);
    sandbox_view(&turn.sandbox, &standing->sandbox);
    struct link *helper = &turn.sandbox.instance.link;
    if (!standing_take_helper(standing, helper, error)) {
        pthread_mutex_unlock(&standing->lock);
        return NULL;
    }
    bool has_begun = begin(&turn, &run, error);
    if (!has_begun)
        leave(&turn);
    pthread_mutex_unlock(&standing->lock);

    cordon_result *result = has_begun ? carry_out(&turn, &run, error) : NULL;
    bool is_clean = run.has_exited && !run.exit.left_processes;
    run_free(&run);
    network_free(turn.sandbox.network);
    arena_free(&turn.sandbox.arena);
    sandbox->calls->give_helper(sandbox, helper, is_clean);
    return result;
}
