/* Long options must be spelt in full, so that adding one never changes what an old command line means. */
#include "cli/cli.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const cordon_option flag_options[FLAG_COUNT] = {
    [FLAG_COMMAND] = {"command", "LINE", "Command", "run LINE through sh -c", 'c'},
    [FLAG_TTY] = {"tty", NULL, "Command", "give the command a terminal (default: if all three streams have one)", 't'},
    [FLAG_NO_TTY] = {"no-tty", NULL, "Command", "give the command pipes, never a terminal", 'T'},
    [FLAG_OUTSIDE] = {"outside", NULL, "Command", "run the agent on the host, and only its commands in the sandbox", 0},
    [FLAG_DETACH] = {"detach", NULL, "Command", "leave the command running, with no time-out, and print its process id",
                     'd'},
    [FLAG_SIGNAL] = {"signal", "SIGNAL", "Command", "send the command this signal, such as TERM, and do not wait", 's'},
    [FLAG_WASM] = {"wasm", NULL, "Command", "print the plan of cordon wasm", 0},
    [FLAG_FUEL] = {"fuel", "N", "Command", "stop a WebAssembly module after about N instructions (default: none)", 0},
    [FLAG_LANG] = {"lang", "js|python", "Program", "the program's language (default: python for a .py file, else js)",
                   0},
    [FLAG_SERVERS] = {"servers", "FILE", "Program", "offer the tools of the MCP servers in FILE", 0},
    [FLAG_LIMITS] = {"limits", "NAME=VALUE,...", "Program", "change limits such as max_heap_size and max_tool_calls",
                     0},
    [FLAG_JSON] = {"json", NULL, "Output", "print the result as JSON", 0},
    [FLAG_FOLLOW] = {"follow", NULL, "Output", "go on printing until the sandbox, or the command, has ended", 'f'},
    [FLAG_STAT] = {"stat", NULL, "Output", "list the changed paths, with counts of lines", 0},
    [FLAG_SKIP_IGNORED] = {"skip-ignored", NULL, "Files", "leave out the changes that git would ignore", 0},
    [FLAG_REPORT] = {"report", "FILE", "Output", "save the report in FILE", 0},
    [FLAG_CACHES] = {"caches", NULL, "Files", "also drop the package and compiler caches that are not in use", 0},
    [FLAG_STOP] = {"stop", NULL, "Files", "also stop the sandbox, so that its files are moved and not copied", 0},
    [FLAG_ALL] = {"all", NULL, "Output", "list the stages of every workspace, and saved remote changes", 0},
    [FLAG_LIST] = {"list", NULL, "Output", "list the profiles, and where their programs are", 0},
    [FLAG_YES] = {"yes", NULL, "Output", "save without asking", 'y'},
    [FLAG_OUTPUT] = {"output", "FILE", "Output", "write the policy to FILE", 0},
    [FLAG_QUIET] = {"quiet", NULL, "Output", "print only warnings and errors", 'q'},
    [FLAG_VERBOSE] = {"verbose", NULL, "Output", "say what cordon is doing", 'v'},
    [FLAG_HELP] = {"help", NULL, "Output", "print this help", 'h'},
};

struct word {
    const cordon_option *option; /* NULL if it is unknown */
    int flag;                    /* -1 for an option of the policy */
    const char *value;
    bool is_for_server;
};

static bool matches(const cordon_option *option, const char *text, const char **value)
{
    if (text[1] != '-') {
        *value = text[2] ? text + 2 : NULL;
        return option->letter == text[1] && (option->argument || !*value);
    }
    size_t length = strcspn(text + 2, "=");
    *value = text[2 + length] ? text + 3 + length : NULL;
    return strlen(option->name) == length && strncmp(option->name, text + 2, length) == 0;
}

static bool is_of_one_command(const cordon_option *option)
{
    static const char *const of_one_command[] = {"directory", "env", "env-file", "timeout", "user"};
    for (size_t i = 0; i < COUNT_OF(of_one_command); i++)
        if (strcmp(option->name, of_one_command[i]) == 0)
            return true;
    return false;
}

bool accepts_option(const struct subcommand *subcommand, const cordon_option *option)
{
    if (subcommand->takes_name && is_of_one_command(option))
        return true;
    for (const char *const *name = subcommand->policy_options; name && *name; name++)
        if (strcmp(option->name, *name) == 0)
            return true;
    return subcommand->takes_policy;
}

static struct word identify(const struct subcommand *subcommand, const char *text)
{
    const char *value = NULL;
    for (int flag = 0; flag < FLAG_COUNT; flag++)
        if ((subcommand->flags & WITH(flag)) && matches(&flag_options[flag], text, &value))
            return (struct word){&flag_options[flag], flag, value, false};
    for (size_t i = 0; subcommand->takes_server && cordon_serve_option_at(i); i++)
        if (matches(cordon_serve_option_at(i), text, &value))
            return (struct word){cordon_serve_option_at(i), -1, value, true};
    for (size_t i = 0; cordon_option_at(i); i++)
        if (matches(cordon_option_at(i), text, &value) && accepts_option(subcommand, cordon_option_at(i)))
            return (struct word){cordon_option_at(i), -1, value, false};
    return (struct word){.flag = -1};
}

void refuse_for_one_command(const char *option, cordon_error **error)
{
    if (strcmp(option, "allow") == 0 || strcmp(option, "deny") == 0 || strcmp(option, "publish") == 0)
        set_usage_error(error, "--%s applies to the whole sandbox; use 'cordon %s NAME ...'", option, option);
    else
        set_usage_error(error, "--%s is fixed when a sandbox starts; give it to 'cordon start'", option);
}

/* A near miss of one of cordon's own options keeps its hint. */
static void suggest_separator(const char *option, cordon_error **error)
{
    const char *near = cordon_error_hint(*error);
    bool is_near = near && strstr(near, "did you mean");
    char hint[256];
    (void)snprintf(hint, sizeof hint, "%s%sthe agent's own options go after --, as in: cordon agent PROFILE -- %s",
                   is_near ? near : "", is_near ? " Or else, " : "", option);
    cordon_error *hinted = cordon_error_new(cordon_error_message(*error), hint);
    cordon_error_free(*error);
    *error = hinted;
}

static bool add_server_option(struct invocation *invocation, struct word word)
{
    size_t count = invocation->server_option_count;
    char **options = realloc(invocation->server_options, (count + 2) * sizeof *options);
    if (!options)
        return false;
    invocation->server_options = options;
    bool is_added = asprintf(&options[count], "%s%s%s", word.option->name, word.value ? "=" : "",
                             word.value ? word.value : "") >= 0;
    invocation->server_option_count += is_added;
    options[invocation->server_option_count] = NULL;
    return is_added;
}

/* Parsing goes on after the first fault, which is kept, so that a later --json still gets its report. */
static void apply(struct invocation *invocation, struct word word, char *text, cordon_error **error)
{
    const char *name = invocation->subcommand->name;
    if (word.option && word.flag < 0 && !invocation->fixed_option && !is_of_one_command(word.option))
        invocation->fixed_option = word.option->name;
    if (word.option && word.option->argument && !word.value)
        set_usage_error(error, "%s needs a value: %s %s", text, text, word.option->argument);
    else if (word.flag >= 0 && word.value && !word.option->argument)
        set_usage_error(error, "--%s takes no value", word.option->name);
    else if (word.flag >= 0)
        invocation->flags[word.flag] = word.value ? word.value : "";
    else if (word.is_for_server && !add_server_option(invocation, word))
        set_usage_error(error, "out of memory");
    else if (word.option && !word.is_for_server && !*error)
        cordon_config_set(invocation->config, word.option->name, word.value, error);
    else if (!word.option && !*error) {
        /* The library knows the nearest name. A value is left out, in case it is a secret. */
        text[strcspn(text, "=")] = '\0';
        if (invocation->subcommand->takes_policy && text[1] == '-')
            cordon_config_set(invocation->config, text + 2, NULL, error);
        for (size_t i = 0; invocation->subcommand->takes_name && text[1] == '-' && cordon_option_at(i); i++)
            if (strcmp(cordon_option_at(i)->name, text + 2) == 0)
                refuse_for_one_command(text + 2, error);
        set_usage_error(error, "unknown option %s; see 'cordon %s --help'", text, name);
        if (invocation->subcommand == &agent_subcommand)
            suggest_separator(text, error);
    }
}

bool parse_fuel(const struct invocation *invocation, uint64_t *fuel, cordon_error **error)
{
    const char *text = invocation->flags[FLAG_FUEL] ? invocation->flags[FLAG_FUEL] : "0";
    *fuel = strtoull(text, NULL, 10);
    if (text[0] && !text[strspn(text, "0123456789")])
        return true;
    set_usage_error(error, "--fuel takes a whole number, such as 1000000, or 0 for no limit; not '%s'", text);
    return false;
}

bool parse_arguments(struct invocation *invocation, char **argv)
{
    cordon_error *error = NULL;
    bool in_options = true;
    invocation->operands = argv;
    for (char **at = argv; *at; at++) {
        char *text = *at;
        if (in_options && strcmp(text, "--") == 0) {
            in_options = false;
        } else if (in_options && text[0] == '-' && text[1]) {
            struct word word = identify(invocation->subcommand, text);
            if (word.option && word.option->argument && !word.value && at[1] && strcmp(at[1], "--") != 0)
                word.value = *++at;
            apply(invocation, word, text, &error);
        } else {
            argv[invocation->operand_count++] = text;
            bool is_name = invocation->subcommand->takes_name && invocation->operand_count == 1;
            in_options &= !invocation->subcommand->takes_program || is_name || error;
        }
    }
    argv[invocation->operand_count] = NULL;
    if (error)
        refuse(invocation, error);
    return !error;
}
