/* The subcommands that run a command: run, build, learn, exec, shell and wasm. */
#include "cli/cli.h"
#include "cli/report_file.h"
#include "cli/terminal.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int conclude_run(const struct invocation *invocation, struct report_file *file, cordon_result *result,
                 cordon_error *error)
{
    if (!result) {
        char *report = cordon_error_report(error);
        report_file_finish(file, report);
        free(report);
        return refuse(invocation, error);
    }
    if (cordon_result_error(result))
        say_error(cordon_result_error(result));
    if (invocation->flags[FLAG_JSON])
        puts(cordon_result_json(result));
    int status = report_file_finish(file, cordon_result_json(result)) ? cordon_result_exit_code(result) : EXIT_REFUSED;
    cordon_result_free(result);
    return status;
}

static cordon_result *run_in_new_sandbox(const struct invocation *invocation, cordon_request *request,
                                         cordon_error **error)
{
    /* Never freed, which would wait while the kernel takes the empty sandbox apart. */
    static cordon_manager *volatile manager;
    manager = cordon_manager_new(invocation->config, error);
    if (!manager)
        return NULL;
    cordon_request_set_build(request, invocation->subcommand == &build_subcommand);
    const char *output = invocation->flags[FLAG_OUTPUT];
    return output ? cordon_learn(manager, request, output, error) : cordon_run(manager, request, error);
}

static cordon_result *run_in_named_sandbox(const struct invocation *invocation, cordon_request *request,
                                           cordon_error **error)
{
    if (!cordon_request_configure(request, invocation->config, error))
        return NULL;
    cordon_sandbox *sandbox = cordon_sandbox_attach(invocation->operands[0], error);
    cordon_result *result = sandbox ? cordon_sandbox_run(sandbox, request, error) : NULL;
    cordon_sandbox_close(sandbox);
    return result;
}

static cordon_request *make_request(const struct invocation *invocation, const char *const *program,
                                    cordon_error **error)
{
    uint64_t fuel = 0;
    if (invocation->subcommand == &wasm_subcommand)
        return parse_fuel(invocation, &fuel, error) ? cordon_request_new_wasm(program, fuel, error) : NULL;
    return program[0] ? cordon_request_new(program, error)
                      : cordon_request_new_shell(invocation->flags[FLAG_COMMAND], error);
}

static int detach_program(const struct invocation *invocation, const char *const *program)
{
    if (invocation->flags[FLAG_REPORT])
        return refuse_usage(invocation, "a detached command has no report yet; 'cordon ps NAME' says how it ended");
    cordon_error *error = NULL;
    cordon_request *request = make_request(invocation, program, &error);
    if (request && invocation->flags[FLAG_TTY])
        cordon_request_set_terminal(request, 24, 80);
    if (request)
        cordon_request_set_timeout(request, 0);
    cordon_sandbox *sandbox = request && cordon_request_configure(request, invocation->config, &error)
                                  ? cordon_sandbox_attach(invocation->operands[0], &error)
                                  : NULL;
    uint64_t id = sandbox ? cordon_sandbox_spawn(sandbox, request, &error) : 0;
    cordon_sandbox_close(sandbox);
    cordon_request_free(request);
    if (!id)
        return refuse(invocation, error);
    if (invocation->flags[FLAG_JSON])
        printf("{\"version\":1,\"id\":%" PRIu64 "}\n", id);
    else
        printf("%" PRIu64 "\n", id);
    return 0;
}

static bool is_for_named_sandbox(const struct invocation *invocation)
{
    return invocation->subcommand->takes_name ||
           (invocation->subcommand == &shell_subcommand && invocation->operand_count > 0);
}

/* With no program, it runs the line of -c. */
static int run_program(const struct invocation *invocation, const char *const *program)
{
    cordon_error *error = NULL;
    struct report_file file;
    if (!report_file_open(&file, invocation->flags[FLAG_REPORT], &error))
        return refuse(invocation, error);

    cordon_request *request = make_request(invocation, program, &error);
    cordon_result *result = NULL;
    if (request && terminal_offer(invocation, request, &error)) {
        cordon_request_set_stdin_fd(request, STDIN_FILENO);
        if (!invocation->flags[FLAG_JSON])
            cordon_request_set_output_fds(request, STDOUT_FILENO, STDERR_FILENO);
        forward_signals_to(request);
        result = is_for_named_sandbox(invocation) ? run_in_named_sandbox(invocation, request, &error)
                                                  : run_in_new_sandbox(invocation, request, &error);
        forward_signals_to(NULL);
    }
    /* From 124 up, the status is a time-out, a lost sandbox or a signal, which a shell may have passed on. */
    terminal_restore(!result || cordon_result_exit_code(result) >= 124);
    cordon_request_free(request);
    return conclude_run(invocation, &file, result, error);
}

static int run_main(struct invocation *invocation)
{
    const char *line = invocation->flags[FLAG_COMMAND];
    bool takes_name = invocation->subcommand->takes_name;
    const char *name = takes_name ? "exec NAME" : invocation->subcommand->name;
    if (takes_name && invocation->operand_count == 0)
        return refuse_usage(invocation, "say which sandbox to use; 'cordon ls' lists them");
    const char *const *program = (const char *const *)invocation->operands + takes_name;
    if (line && program[0])
        return refuse_usage(invocation, "both -c and a program were given; quote the whole line after -c");
    if (!line && !program[0])
        return refuse_usage(invocation, "there is nothing to run; use 'cordon %s -- PROGRAM' or 'cordon %s -c LINE'",
                            name, name);
    return invocation->flags[FLAG_DETACH] ? detach_program(invocation, program) : run_program(invocation, program);
}

#define TERMINAL_FLAGS (WITH(FLAG_TTY) | WITH(FLAG_NO_TTY))
#define RUN_FLAGS (WITH_COMMON | TERMINAL_FLAGS | WITH(FLAG_COMMAND) | WITH(FLAG_JSON) | WITH(FLAG_REPORT))

const struct subcommand run_subcommand = {
    .name = "run",
    .summary = "run a command in a sandbox, by default read-only and with no network",
    .usage = "  cordon run [OPTIONS] -- PROGRAM [ARG...]\n"
             "  cordon run [OPTIONS] -c LINE\n",
    .examples = "  cordon run -- grep -r TODO .\n"
                "  cordon run --memory 512M --timeout 30s --json -c './check.sh | tail'\n"
                "  cordon run --secret TOKEN=api.example.com -c 'curl -H \"X-Key: $TOKEN\" https://api.example.com/'\n",
    .flags = RUN_FLAGS,
    .takes_policy = true,
    .takes_program = true,
    .main = run_main,
};

const struct subcommand build_subcommand = {
    .name = "build",
    .summary = "run a command in a sandbox, with a writable workspace and limits that suit a build",
    .usage = "  cordon build [OPTIONS] -- PROGRAM [ARG...]\n"
             "  cordon build [OPTIONS] -c LINE\n",
    .examples = "  cordon build -- make test\n"
                "  cordon build --hide .env --allow @github -c 'cargo build && cargo test'\n"
                "  cordon build --image example.com/builder:1 --report report.json -- make\n",
    .flags = RUN_FLAGS,
    .takes_policy = true,
    .takes_program = true,
    .main = run_main,
};

static int learn_main(struct invocation *invocation)
{
    if (!invocation->flags[FLAG_OUTPUT])
        return refuse_usage(invocation, "say where the policy goes, with --output FILE");
    return run_main(invocation);
}

const struct subcommand learn_subcommand = {
    .name = "learn",
    .summary = "run a command with public hosts open, and write the policy that it needed",
    .usage = "  cordon learn [OPTIONS] --output FILE -- PROGRAM [ARG...]\n"
             "  cordon learn [OPTIONS] --output FILE -c LINE\n",
    .examples = "  cordon learn --output build.json -- make test\n",
    .flags = RUN_FLAGS | WITH(FLAG_OUTPUT),
    .takes_policy = true,
    .takes_program = true,
    .main = learn_main,
};

const struct subcommand exec_subcommand = {
    .name = "exec",
    .summary = "run a command in a named sandbox",
    .usage = "  cordon exec NAME [OPTIONS] -- PROGRAM [ARG...]\n"
             "  cordon exec NAME [OPTIONS] -c LINE\n",
    .examples = "  cordon exec dev -- make test\n"
                "  cordon exec dev -C src -e DEBUG=1 --timeout 10s --json -c './check.sh'\n"
                "  cordon exec dev --detach -- python3 -m http.server 8000\n",
    .flags = RUN_FLAGS | WITH(FLAG_DETACH),
    .takes_program = true,
    .takes_name = true,
    .main = run_main,
};

/* Only the sandbox knows which shells it has. */
#define FIRST_SHELL "for shell; do command -v \"$shell\" >/dev/null && exec \"$shell\"; done; exec /bin/sh"

static int shell_main(struct invocation *invocation)
{
    if (invocation->operand_count > 1)
        return refuse_usage(invocation, "cordon shell takes no program; use 'cordon run -- PROGRAM'");
    cordon_error *error = NULL;
    if (invocation->operand_count == 1 && invocation->fixed_option) {
        refuse_for_one_command(invocation->fixed_option, &error);
        return refuse(invocation, error);
    }
    if (!cordon_config_get(invocation->config, "timeout") &&
        !cordon_config_set(invocation->config, "timeout", "0", &error))
        return refuse(invocation, error);
    const char *own = getenv("SHELL");
    const char *program[] = {"/bin/sh", "-c", FIRST_SHELL, "sh", own && own[0] == '/' ? own : "bash", "bash", NULL};
    return run_program(invocation, program);
}

const struct subcommand shell_subcommand = {
    .name = "shell",
    .summary = "open a shell in a new sandbox or a named one, with no time-out",
    .usage = "  cordon shell [OPTIONS]\n"
             "  cordon shell NAME\n",
    .examples = "  cordon shell --policy workspace-write --allow @github\n"
                "  cordon shell dev\n",
    .flags = WITH_COMMON | TERMINAL_FLAGS | WITH(FLAG_REPORT),
    .takes_policy = true,
    .main = shell_main,
};

static int wasm_main(struct invocation *invocation)
{
    if (invocation->operand_count == 0)
        return refuse_usage(invocation, "there is nothing to run; use 'cordon wasm MODULE'");
    return run_program(invocation, (const char *const *)invocation->operands);
}

const struct subcommand wasm_subcommand = {
    .name = "wasm",
    .summary = "run a WebAssembly module (WASI preview 1) on Wasmtime, in a sandbox",
    .usage = "  cordon wasm [OPTIONS] [--fuel N] MODULE [ARG...]\n",
    .examples = "  cordon wasm count.wasm notes.txt\n"
                "  cordon wasm --write out --memory 64M --fuel 1000000000 --json convert.wasm in.csv out/table.json\n",
    .flags = WITH_COMMON | TERMINAL_FLAGS | WITH(FLAG_FUEL) | WITH(FLAG_JSON) | WITH(FLAG_REPORT),
    .takes_policy = true,
    .takes_program = true,
    .main = wasm_main,
};
