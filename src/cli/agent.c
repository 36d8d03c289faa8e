/* cordon agent. */
#include "cli/cli.h"
#include "cli/host_agent.h"
#include "cli/report_file.h"
#include "cli/terminal.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int list_profiles(const struct invocation *invocation)
{
    if (invocation->operand_count > 0)
        return refuse_usage(invocation, "cordon agent --list takes no profile");
    cordon_error *error = NULL;
    cordon_answer *answer = cordon_agent_list(invocation->config, &error);
    if (!answer)
        return refuse(invocation, error);
    if (invocation->flags[FLAG_JSON])
        puts(cordon_answer_json(answer));
    else
        (void)fputs(cordon_answer_text(answer), stdout);
    cordon_answer_free(answer);
    return 0;
}

static void say_name(const struct invocation *invocation, const cordon_agent *agent)
{
    const char *name = cordon_agent_sandbox_name(agent);
    if (!invocation->flags[FLAG_QUIET])
        say("the sandbox is named %s; to let it reach one more host, run: cordon allow %s HOST", name, name);
}

static cordon_result *run_agent(const struct invocation *invocation, cordon_agent *agent, bool *has_started,
                                cordon_error **error)
{
    cordon_request *request = cordon_agent_request(agent, (const char *const *)invocation->operands + 1, error);
    cordon_sandbox *sandbox =
        request && terminal_offer(invocation, request, error) ? cordon_agent_start(agent, error) : NULL;
    cordon_result *result = NULL;
    if (sandbox) {
        *has_started = true;
        say_name(invocation, agent);
        cordon_request_set_stdin_fd(request, STDIN_FILENO);
        if (!invocation->flags[FLAG_JSON])
            cordon_request_set_output_fds(request, STDOUT_FILENO, STDERR_FILENO);
        forward_signals_to(request);
        result = cordon_sandbox_run(sandbox, request, error);
        forward_signals_to(NULL);
    }
    terminal_restore(!result || cordon_result_exit_code(result) >= 124);
    cordon_request_free(request);
    return result;
}

/* False if work was not brought back. A run that failed has said already why its sandbox is gone. */
static bool stop_agent(cordon_agent *agent, bool has_failed)
{
    cordon_error *error = NULL;
    cordon_result *result = cordon_agent_stop(agent, &error);
    const cordon_error *fault = result ? cordon_result_error(result) : error;
    bool has_stopped = !fault;
    if (fault && (result || !has_failed))
        say_error(fault);
    cordon_error_free(error);
    cordon_result_free(result);
    return has_stopped;
}

static int run_outside(const struct invocation *invocation)
{
    static const enum flag refused[] = {FLAG_TTY, FLAG_NO_TTY, FLAG_JSON, FLAG_REPORT};
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        if (invocation->flags[refused[i]])
            return refuse_usage(invocation, "--%s is for an agent in the sandbox, and does not go with --outside",
                                flag_options[refused[i]].name);
    cordon_error *error = NULL;
    const char *const *operands = (const char *const *)invocation->operands;
    cordon_agent *agent = cordon_agent_start_outside(operands[0], invocation->config, operands + 1, &error);
    if (!agent)
        return refuse(invocation, error);
    say_name(invocation, agent);
    say("%s runs on the host. Its commands are confined, and these are not: %s", operands[0],
        cordon_agent_unconfined(agent));
    int status = host_agent_run(agent);
    if (!stop_agent(agent, false))
        status = EXIT_REFUSED;
    cordon_agent_free(agent);
    return status;
}

static int agent_main(struct invocation *invocation)
{
    if (invocation->flags[FLAG_LIST])
        return list_profiles(invocation);
    if (invocation->operand_count == 0)
        return refuse_usage(invocation, "say which agent to run; 'cordon agent --list' lists them");
    if (invocation->flags[FLAG_OUTSIDE])
        return run_outside(invocation);
    cordon_error *error = NULL;
    struct report_file file;
    if (!report_file_open(&file, invocation->flags[FLAG_REPORT], &error))
        return refuse(invocation, error);

    bool has_started = false;
    say_warnings_once(invocation);
    cordon_agent *agent = cordon_agent_new(invocation->operands[0], invocation->config, &error);
    cordon_result *result = agent ? run_agent(invocation, agent, &has_started, &error) : NULL;
    bool has_failed = !result || cordon_result_error(result);
    int status = conclude_run(invocation, &file, result, error);
    if (has_started && !stop_agent(agent, has_failed))
        status = EXIT_REFUSED;
    cordon_agent_free(agent);
    return status;
}

const struct subcommand agent_subcommand = {
    .name = "agent",
    .summary = "run a coding agent, such as Claude Code or Codex, in a sandbox",
    .usage = "  cordon agent PROFILE [OPTIONS] [-- ARG...]\n"
             "  cordon agent PROFILE --outside [OPTIONS] [-- ARG...]\n"
             "  cordon agent --list [--json]\n",
    .examples = "  cordon agent claude\n"
                "  cordon agent claude -- --continue\n"
                "  cordon agent codex --stage review --allow @github-read -- exec 'fix the failing test'\n",
    .flags = WITH_COMMON | WITH(FLAG_TTY) | WITH(FLAG_NO_TTY) | WITH(FLAG_JSON) | WITH(FLAG_REPORT) | WITH(FLAG_LIST) |
             WITH(FLAG_OUTSIDE),
    .takes_policy = true,
    .main = agent_main,
};
