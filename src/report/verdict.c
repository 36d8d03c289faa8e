#include "report/verdict.h"

#include "base/text.h"
#include "base/units.h"
#include "report/filter_notices.h"
#include "report/hints.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/wait.h>

static enum outcome outcome_of(struct report *report, const struct command_end *end)
{
    if (end->was_stopped)
        return end->stop_reason;
    if (end->has_exited && end->exit.timed_out)
        return OUTCOME_TIMEOUT;
    /* A command can pass the cap and end between two checks. Its success would hide that. */
    if (report->usage.disk_stops > 0)
        return OUTCOME_OUT_OF_DISK;
    /* A build whose compiler was killed fails in its own words, but the cause is the same. */
    if (report->usage.memory_kills > 0 && (!end->has_exited || end->exit.status != 0))
        return OUTCOME_OUT_OF_MEMORY;

    /* A command that succeeded may not know that its last output was lost. */
    if (end->write_errno != 0)
        error_set(&report->error, ERROR_SYSTEM, "cannot write the command's output: %s",
                  text_of_errno(end->write_errno));
    if (report->error || !end->has_exited)
        return OUTCOME_FAILED;
    return WIFSIGNALED(end->exit.status) ? OUTCOME_SIGNALED : OUTCOME_EXITED;
}

static int exit_code_of(const struct report *report, const struct command_end *end)
{
    switch (report->outcome) {
    case OUTCOME_EXITED:
        return WEXITSTATUS(end->exit.status);
    case OUTCOME_SIGNALED:
        return EXIT_SIGNAL_BASE + report->signal;
    case OUTCOME_TIMEOUT:
    case OUTCOME_CPU_TIME:
    case OUTCOME_OUT_OF_FUEL:
        return EXIT_TIMEOUT;
    case OUTCOME_OUT_OF_MEMORY:
    case OUTCOME_OUT_OF_DISK:
        return EXIT_SIGNAL_BASE + SIGKILL;
    case OUTCOME_TRAPPED:
        return EXIT_SIGNAL_BASE + SIGABRT;
    case OUTCOME_CANCELLED:
        return EXIT_SIGNAL_BASE + (end->last_signal ? end->last_signal : SIGINT);
    default:
        return EXIT_REFUSED;
    }
}

/* A supervised limit is seen only in samples, and a shell that meets it may end between two. */
static bool could_not_fork(const struct report *report, const struct command_end *end)
{
    static const char *const complaints[] = {"Cannot fork", "can't fork", "fork: retry", "fork: Resource temporarily"};
    for (size_t i = 0; report->plan->supervised.pids && report->exit_code != 0 && i < COUNT_OF(complaints); i++)
        if (capture_mentions(end->captures[1], complaints[i]))
            return true;
    return false;
}

static void name_limits(struct report *report, const struct command_end *end)
{
    const struct log *log = report->log;
    const struct limits *limits = &report->plan->limits;
    char amount[32];
    if (report->outcome == OUTCOME_TIMEOUT && end->timeout_name)
        log_notice(log, "the command ran out of time after %s; raise %s", units_format_time(amount, limits->timeout),
                   end->timeout_name);
    else if (report->outcome == OUTCOME_TIMEOUT)
        report_suggest_for_command(report, "the command ran out of time after %s; raise --timeout",
                                   units_format_time(amount, limits->timeout));
    if (report->outcome == OUTCOME_CPU_TIME)
        report_suggest(report, "the command used up its %s of CPU time; raise --cpu-time",
                       units_format_time(amount, limits->cpu_time));
    if (report->usage.memory_kills > 0 && limits->memory > 0)
        report_suggest(report, "%s ran out of memory at %s and was killed; raise --memory",
                       report->outcome == OUTCOME_OUT_OF_MEMORY ? "the command" : "a process",
                       units_format_size(amount, limits->memory));
    else if (report->usage.memory_kills > 0)
        log_notice(log, "the machine ran out of memory, and a process was killed");
    if (report->usage.disk_stops > 0)
        report_suggest(report, "the sandbox added more than %s to the disk, and its commands were killed; raise --disk",
                       units_format_size(amount, limits->disk));
    if (report->usage.refused_forks > 0 || could_not_fork(report, end))
        report_suggest(report, "the command reached its limit of %" PRIu64 " processes and threads; raise --pids",
                       limits->pids);
}

static void name_exec_failure(struct report *report, const struct command_end *end)
{
    const char *program = end->program;
    if (end->exec_errno == ENOENT && hint_missing_program(report, program))
        return;
    if (end->exec_errno == ENOENT)
        log_notice(report->log, "%s: not found%s", program,
                   strchr(program, ' ') ? "; for a shell line, use -c LINE" : "");
    else if (end->exec_errno != 0)
        log_notice(report->log, "cannot execute %s: %s", program, text_of_errno(end->exec_errno));
}

void verdict_reach(struct report *report, const struct command_end *end)
{
    report->outcome = outcome_of(report, end);
    if (report->outcome == OUTCOME_FAILED)
        error_set(&report->error, ERROR_PROTOCOL, "the sandbox ended unexpectedly");
    else if (report->error && report->error->cause != CAUSE_LINK_CLOSED)
        log_error(report->log, report->error);
    if (report->outcome != OUTCOME_FAILED)
        error_clear(&report->error);
}

void verdict_explain(struct report *report, const struct command_end *end)
{
    report->signal = end->has_exited && WIFSIGNALED(end->exit.status) ? WTERMSIG(end->exit.status) : 0;
    report->exit_code = exit_code_of(report, end);
    if (!report->plan)
        return;

    struct usage *usage = &report->usage;
    if (usage->cpu_time < end->exit.cpu_time)
        usage->cpu_time = end->exit.cpu_time;
    bool is_sampled = usage->peak_memory == 0 || report->plan->supervised.memory;
    if (is_sampled && usage->peak_memory < end->exit.peak_memory)
        usage->peak_memory = end->exit.peak_memory;

    name_limits(report, end);
    if (!end->program)
        return;
    name_exec_failure(report, end);
    filter_notices_log(report, end->exit.refusals, end->captures[1]);
    hint_from_output(report, end->captures, end->argv);
}
