/* cordon ps and kill. */
#include "cli/listing.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define CELL_SIZE 32
#define SHOWN_COMMAND_LIMIT 200
#define ROW "%-6s %-20s %8s %9s %9s  "

bool parse_process_id(const char *text, uint64_t *id, cordon_error **error)
{
    errno = 0;
    *id = strtoull(text, NULL, 10);
    if (*id > 0 && errno == 0 && !text[strspn(text, "0123456789")])
        return true;
    set_usage_error(error, "'%s' is not a process id; 'cordon ps NAME' lists them", text);
    return false;
}

static const char *size_of(char out[CELL_SIZE], json_object *object, const char *key)
{
    json_object *value = json_object_object_get(object, key);
    double size = json_object_get_double(value);
    const char *unit = "BKMGTPE";
    for (; size >= 1024 && unit[1]; unit++)
        size /= 1024;
    (void)snprintf(out, CELL_SIZE, "%.*f%c", *unit != 'B', size, *unit);
    return value ? out : "-";
}

static const char *time_of(char out[CELL_SIZE], json_object *object, const char *key)
{
    json_object *value = json_object_object_get(object, key);
    int64_t milliseconds = json_object_get_int64(value);
    int64_t minutes = milliseconds / 60000;
    if (minutes >= 60)
        (void)snprintf(out, CELL_SIZE, "%" PRId64 "h%02dm", minutes / 60, (int)(minutes % 60));
    else if (minutes > 0)
        (void)snprintf(out, CELL_SIZE, "%dm%02ds", (int)minutes, (int)(milliseconds / 1000 % 60));
    else
        (void)snprintf(out, CELL_SIZE, "%.2fs", (double)milliseconds / 1000);
    return value ? out : "-";
}

/* The words are UTF-8, in which the second set of control characters starts with 0xc2. */
static void print_command(json_object *words)
{
    size_t shown = 0;
    for (size_t i = 0; i < json_object_array_length(words); i++) {
        const unsigned char *at = (const unsigned char *)json_object_get_string(json_object_array_get_idx(words, i));
        (void)fputs(i ? " " : "", stdout);
        for (; *at; at++) {
            if (++shown > SHOWN_COMMAND_LIMIT && (*at & 0xc0) != 0x80) {
                (void)fputs("...", stdout);
                return;
            }
            bool is_wide_control = at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0;
            putchar(*at < ' ' || *at == 0x7f || is_wide_control ? '?' : *at);
            at += is_wide_control;
        }
    }
}

static void print_processes(json_object *document)
{
    char cells[5][CELL_SIZE];
    json_object *list = json_object_object_get(document, "processes");
    printf(ROW "COMMAND\n", "ID", "STATE", "MEMORY", "CPU", "ELAPSED");
    for (size_t i = 0; i < json_object_array_length(list); i++) {
        json_object *entry = json_object_array_get_idx(list, i);
        (void)snprintf(cells[0], CELL_SIZE, "%s (%s)", text_of(entry, "outcome"), text_of(entry, "exit_code"));
        printf(ROW, text_of(entry, "id"), text_of(entry, "outcome")[0] ? cells[0] : text_of(entry, "state"),
               size_of(cells[1], entry, "memory_bytes"), time_of(cells[2], entry, "cpu_ms"),
               time_of(cells[3], entry, "elapsed_ms"));
        print_command(json_object_object_get(entry, "command"));
        putchar('\n');
    }
    json_object *usage = json_object_object_get(document, "usage");
    bool has_limit = json_object_get_int64(json_object_object_get(usage, "memory_limit_bytes")) > 0;
    printf("\nin all: %s running, memory %s%s%s, CPU %s, sent %s, received %s\n", text_of(usage, "process_count"),
           size_of(cells[0], usage, "memory_bytes"), has_limit ? " of " : "",
           has_limit ? size_of(cells[1], usage, "memory_limit_bytes") : "", time_of(cells[2], usage, "cpu_ms"),
           size_of(cells[3], usage, "sent_bytes"), size_of(cells[4], usage, "received_bytes"));
}

static int ps_main(struct invocation *invocation)
{
    if (invocation->operand_count != 1)
        return refuse_usage(invocation, "cordon ps takes the name of a sandbox; 'cordon ls' lists them");
    cordon_error *error = NULL;
    cordon_sandbox *sandbox = cordon_sandbox_attach(invocation->operands[0], &error);
    char *json = sandbox ? cordon_sandbox_processes(sandbox, &error) : NULL;
    cordon_sandbox_close(sandbox);
    return print_listing(invocation, json, print_processes, &error) ? 0 : refuse(invocation, error);
}

const struct subcommand ps_subcommand = {
    .name = "ps",
    .summary = "list a named sandbox's commands, with its memory, CPU and traffic",
    .usage = "  cordon ps NAME [--json]\n",
    .examples = "  cordon ps dev\n",
    .flags = WITH_COMMON | WITH(FLAG_JSON),
    .main = ps_main,
};

static bool parse_signal(const char *text, int *number, cordon_error **error)
{
    static const struct {
        const char *name;
        int number;
    } names[] = {{"HUP", SIGHUP},   {"INT", SIGINT},   {"QUIT", SIGQUIT}, {"ABRT", SIGABRT},  {"KILL", SIGKILL},
                 {"USR1", SIGUSR1}, {"USR2", SIGUSR2}, {"ALRM", SIGALRM}, {"TERM", SIGTERM},  {"CONT", SIGCONT},
                 {"STOP", SIGSTOP}, {"TSTP", SIGTSTP}, {"PIPE", SIGPIPE}, {"WINCH", SIGWINCH}};
    *number = strlen(text) <= 2 && !text[strspn(text, "0123456789")] ? (int)strtol(text, NULL, 10) : 0;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strcasecmp(strncasecmp(text, "SIG", 3) == 0 ? text + 3 : text, names[i].name) == 0)
            *number = names[i].number;
    if (*number == 0)
        set_usage_error(error, "--signal takes a name such as TERM, or a number from 1; not '%s'", text);
    return *number != 0;
}

static int kill_main(struct invocation *invocation)
{
    if (invocation->operand_count < 2)
        return refuse_usage(invocation, "cordon kill takes the name of a sandbox, and an id from 'cordon ps NAME'; "
                                        "'cordon stop NAME' ends the whole sandbox");
    cordon_error *error = NULL;
    int signal_number = 0;
    uint64_t id = 0;
    bool is_valid =
        !invocation->flags[FLAG_SIGNAL] || parse_signal(invocation->flags[FLAG_SIGNAL], &signal_number, &error);
    for (char **text = invocation->operands + 1; *text; text++)
        is_valid &= parse_process_id(*text, &id, &error);
    cordon_sandbox *sandbox = is_valid ? cordon_sandbox_attach(invocation->operands[0], &error) : NULL;
    if (!sandbox)
        return refuse(invocation, error);
    int status = 0;
    for (char **text = invocation->operands + 1; *text; text++) {
        error = NULL;
        if (!parse_process_id(*text, &id, &error) || !cordon_sandbox_kill(sandbox, id, signal_number, &error))
            status = refuse(invocation, error);
    }
    cordon_sandbox_close(sandbox);
    return status;
}

const struct subcommand kill_subcommand = {
    .name = "kill",
    .summary = "end one command of a named sandbox, and all that it started",
    .usage = "  cordon kill NAME ID... [--signal SIGNAL]\n",
    .examples = "  cordon kill dev 3\n"
                "  cordon kill dev 3 --signal TERM\n",
    .flags = WITH_COMMON | WITH(FLAG_SIGNAL),
    .main = kill_main,
};
