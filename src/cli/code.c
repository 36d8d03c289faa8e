#include "cli/cli.h"
#include "cli/report_file.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The most that max_code_size can be. The library applies the limit itself. */
#define SOURCE_LIMIT ((size_t)128 << 20)

/* The policy's other options would open or shape a sandbox that workers do not run in. */
static const char *const worker_options[] = {"backend",      "image",          "runtime",      "pull",
                                             "retries",      "strict",         "audit",        "timeout",
                                             "kube-context", "kube-namespace", "pod-template", NULL};
static const int stopping[] = {SIGINT, SIGTERM, SIGHUP};

static _Atomic(cordon_program *) running;

static void cancel(int number)
{
    (void)number;
    cordon_program *program = running;
    if (program)
        cordon_program_cancel(program);
}

static char *read_source(const char *path, cordon_error **error)
{
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "re");
    /* Pages that are never touched cost nothing. */
    char *source = file ? malloc(SOURCE_LIMIT + 2) : NULL;
    size_t length = source ? fread(source, 1, SOURCE_LIMIT + 1, file) : 0;
    const char *problem = NULL;
    if (!source || ferror(file))
        problem = strerror(errno);
    else if (memchr(source, '\0', length))
        problem = "it holds a NUL, so it is not UTF-8 text";
    else
        source[length] = '\0';
    if (file && file != stdin)
        fclose(file);
    if (!problem)
        return source;
    set_usage_error(error, "cannot read the program %s: %s", path, problem);
    free(source);
    return NULL;
}

static cordon_program *read_program(const struct invocation *invocation, cordon_error **error)
{
    const char *path = invocation->operands[0];
    const char *language = invocation->flags[FLAG_LANG];
    const char *extension = strrchr(path, '.');
    if (!language)
        language = extension && strcasecmp(extension, ".py") == 0 ? "python" : "js";
    char *source = read_source(path, error);
    cordon_program *program = source ? cordon_program_new(language, source, error) : NULL;
    free(source);
    return program;
}

static bool set_limits(cordon_code *code, const char *list, cordon_error **error)
{
    char *copy = strdup(list ? list : "");
    bool is_set = copy != NULL;
    for (char *rest = NULL, *name = copy ? strtok_r(copy, ", ", &rest) : NULL; is_set && name;
         name = strtok_r(NULL, ", ", &rest)) {
        char *equals = strchr(name, '=');
        if (equals)
            *equals = '\0';
        is_set = equals && cordon_code_set(code, name, equals + 1, error);
    }
    free(copy);
    if (!is_set)
        set_usage_error(error, "--limits takes NAME=VALUE, with commas between several");
    return is_set;
}

static bool set_up(cordon_code *code, const struct invocation *invocation, cordon_error **error)
{
    const char *timeout = cordon_config_get(invocation->config, "timeout");
    const char *servers = invocation->flags[FLAG_SERVERS];
    return cordon_code_set(code, "pool_min", "0", error) &&
           (!timeout || cordon_code_set(code, "timeout", timeout, error)) &&
           set_limits(code, invocation->flags[FLAG_LIMITS], error) &&
           (!servers || cordon_code_add_servers(code, servers, error));
}

static int print_result(const struct invocation *invocation, struct report_file *file, const cordon_result *result)
{
    if (invocation->flags[FLAG_JSON]) {
        puts(cordon_result_json(result));
    } else {
        size_t length = 0;
        const char *logs = cordon_result_stderr(result, &length);
        fwrite(logs, 1, length, stderr);
        fputs(cordon_result_stdout(result, NULL), stdout);
    }
    if (cordon_result_error(result))
        say_error(cordon_result_error(result));
    return report_file_finish(file, cordon_result_json(result)) ? cordon_result_exit_code(result) : EXIT_REFUSED;
}

static int code_main(struct invocation *invocation)
{
    cordon_error *error = NULL;
    struct report_file file;
    if (invocation->operand_count != 1)
        return refuse_usage(invocation, "name one file that holds the program, or - for stdin");
    if (!report_file_open(&file, invocation->flags[FLAG_REPORT], &error))
        return refuse(invocation, error);

    cordon_program *program = read_program(invocation, &error);
    cordon_code *code = program ? cordon_code_new(invocation->config, &error) : NULL;
    cordon_result *result = NULL;
    if (code && set_up(code, invocation, &error)) {
        running = program;
        /* A second signal of the same kind ends cordon at once. */
        for (size_t i = 0; i < COUNT_OF(stopping); i++)
            sigaction(stopping[i], &(struct sigaction){.sa_handler = cancel, .sa_flags = (int)SA_RESETHAND}, NULL);
        result = cordon_code_run(code, program, &error);
        running = NULL;
    }
    cordon_code_free(code);
    cordon_program_free(program);
    if (!result) {
        char *report = cordon_error_report(error);
        report_file_finish(&file, report);
        free(report);
        return refuse(invocation, error);
    }
    int status = print_result(invocation, &file, result);
    cordon_result_free(result);
    return status;
}

const struct subcommand code_subcommand = {
    .name = "code",
    .summary = "run a JavaScript or Python program that calls tools, with no network and no workspace",
    .usage = "  cordon code [OPTIONS] FILE\n",
    .examples = "  cordon code --servers mcp.json sum.js\n"
                "  cordon code --lang python --timeout 30s --limits max_tool_calls=200,max_heap_size=256M -\n",
    .flags =
        WITH_COMMON | WITH(FLAG_LANG) | WITH(FLAG_SERVERS) | WITH(FLAG_LIMITS) | WITH(FLAG_JSON) | WITH(FLAG_REPORT),
    .policy_options = worker_options,
    .main = code_main,
};
