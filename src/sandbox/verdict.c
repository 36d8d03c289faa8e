#include "sandbox/verdict.h"

#include "base/text.h"
#include "base/units.h"
#include "sandbox/hints.h"
#include "sandbox/wasm.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/wait.h>

static enum outcome outcome_of(struct run *run)
{
    if (run->was_stopped)
        return run->outcome;
    if (run->has_exited && run->exit.timed_out)
        return OUTCOME_TIMEOUT;
    /* A build whose compiler was killed fails in its own words, but the cause is the same. */
    if (run->usage.memory_kills > 0 && (!run->has_exited || run->exit.status != 0))
        return OUTCOME_OUT_OF_MEMORY;

    /* A command that succeeded may not know that its last output was lost. */
    for (size_t i = 0; i < 2; i++)
        if (run->outputs[i].write_errno != 0)
            error_set(&run->error, ERROR_SYSTEM, "cannot write the command's output: %s",
                      text_of_errno(run->outputs[i].write_errno));
    if (run->error || !run->has_exited)
        return OUTCOME_FAILED;
    return WIFSIGNALED(run->exit.status) ? OUTCOME_SIGNALED : OUTCOME_EXITED;
}

static int exit_code_of(const struct run *run)
{
    switch (run->outcome) {
    case OUTCOME_EXITED:
        return WEXITSTATUS(run->exit.status);
    case OUTCOME_SIGNALED:
        return EXIT_SIGNAL_BASE + run->signal;
    case OUTCOME_TIMEOUT:
    case OUTCOME_CPU_TIME:
    case OUTCOME_OUT_OF_FUEL:
        return EXIT_TIMEOUT;
    case OUTCOME_OUT_OF_MEMORY:
        return EXIT_SIGNAL_BASE + SIGKILL;
    case OUTCOME_TRAPPED:
        return EXIT_SIGNAL_BASE + SIGABRT;
    case OUTCOME_CANCELLED:
        return EXIT_SIGNAL_BASE + (run->request->last_signal ? run->request->last_signal : SIGINT);
    default:
        return EXIT_REFUSED;
    }
}

static void name_limits(const struct run *run)
{
    const struct log *log = &run->sandbox->log;
    const struct limits *limits = &run->sandbox->plan.limits;
    char amount[32];
    if (run->outcome == OUTCOME_TIMEOUT)
        log_notice(log, "the command ran out of time after %s; raise --timeout",
                   units_format_time(amount, limits->timeout));
    if (run->outcome == OUTCOME_CPU_TIME)
        log_notice(log, "the command used up its %s of CPU time; raise --cpu-time",
                   units_format_time(amount, limits->cpu_time));
    if (run->usage.memory_kills > 0 && limits->memory > 0)
        log_notice(log, "%s ran out of memory at %s and was killed; raise --memory",
                   run->outcome == OUTCOME_OUT_OF_MEMORY ? "the command" : "a process",
                   units_format_size(amount, limits->memory));
    else if (run->usage.memory_kills > 0)
        log_notice(log, "the machine ran out of memory, and a process was killed");
    if (run->usage.refused_forks > 0)
        log_notice(log, "the command reached its limit of %" PRIu64 " processes and threads; raise --pids",
                   limits->pids);
}

static void name_exec_failure(const struct run *run)
{
    const char *program = run->request->argv.items[0];
    if (run->command.exec_errno == ENOENT && hint_missing_program(run, program))
        return;
    if (run->command.exec_errno == ENOENT)
        log_notice(&run->sandbox->log, "%s: not found%s", program,
                   strchr(program, ' ') ? "; for a shell line, use -c LINE" : "");
    else if (run->command.exec_errno != 0)
        log_notice(&run->sandbox->log, "cannot execute %s: %s", program, text_of_errno(run->command.exec_errno));
}

void verdict_reach(struct run *run)
{
    run->outcome = outcome_of(run);
    if (run->outcome == OUTCOME_FAILED)
        error_set(&run->error, ERROR_PROTOCOL, "the sandbox ended unexpectedly");
    else
        error_clear(&run->error);
    if (run->sandbox->wasm)
        wasm_judge(run);
    run->signal = run->has_exited && WIFSIGNALED(run->exit.status) ? WTERMSIG(run->exit.status) : 0;
    run->exit_code = exit_code_of(run);
    if (run->usage.cpu_time < run->exit.cpu_time)
        run->usage.cpu_time = run->exit.cpu_time;
    bool is_sampled = run->usage.peak_memory == 0 || run->sandbox->plan.supervised.memory;
    if (is_sampled && run->usage.peak_memory < run->exit.peak_memory)
        run->usage.peak_memory = run->exit.peak_memory;
    name_limits(run);
    if (run->sandbox->wasm)
        return;
    name_exec_failure(run);
    hint_from_output(run);
}
