/*
 * Which of the policy's options each subcommand lists, and the defaults that it states. One that is left out is still
 * parsed: the subcommand either refuses it with its own reason, or ignores it as earlier releases did.
 */
#include "cli/cli.h"

#include <stdio.h>
#include <string.h>

#define DEFAULT_MARK " (default: "

/* Lists of options, with a space between them. A section's name stands for all of its options. */
#define ONE_SHOT_LACKS "idle pool ask"
#define WORKSPACE "directory workspace"

static const struct scope {
    const struct subcommand *subcommand;
    bool is_build; /* its default policy is workspace-write */
    const char *except, *only;
} scopes[] = {
    {&run_subcommand, .except = ONE_SHOT_LACKS},
    {&build_subcommand, .is_build = true, .except = ONE_SHOT_LACKS},
    {&shell_subcommand, .except = ONE_SHOT_LACKS},
    {&learn_subcommand, .is_build = true, .except = ONE_SHOT_LACKS " allow-full-access no-cache secret secret-file"},
    {&wasm_subcommand, .except = ONE_SHOT_LACKS " Network allow-full-access image writable-root user pull "
                                                "kube-context kube-namespace pod-template"},
    {&agent_subcommand, .is_build = true, .except = "pool atomic"},
    {&start_subcommand, .except = "pool atomic"},
    {&mcp_subcommand, .except = "idle ask atomic"},
    {&serve_subcommand, .is_build = true,
     .except = WORKSPACE " allow-full-access mount-at write stage atomic home private no-cache publish ask timeout "
                         "idle writable-root user"},
    {&explain_subcommand, .except = "idle pool"},
    {&setup_subcommand,
     .except = ONE_SHOT_LACKS " " WORKSPACE " allow-full-access mount-at stage atomic no-cache no-network publish"},
    {&apply_subcommand, .only = WORKSPACE " policy trust-policy no-defaults hide protect"},
    {&diff_subcommand, .only = WORKSPACE},
    {&discard_subcommand, .only = WORKSPACE},
    {&stages_subcommand, .only = WORKSPACE},
};

/* The first that matches holds. One with no subcommand is for all that are builds. */
static const struct {
    const struct subcommand *subcommand;
    const char *option, *text;
} defaults[] = {
    {&shell_subcommand, "timeout", "none"},
    {&agent_subcommand, "timeout", "none"},
    {&agent_subcommand, "idle", "none"},
    {&agent_subcommand, "home", "the profile's name"},
    {&exec_subcommand, "directory", "the sandbox's"},
    {&exec_subcommand, "timeout", "the sandbox's"},
    {&exec_subcommand, "user", "the sandbox's"},
    {&code_subcommand, "timeout", "5s"},
    {&serve_subcommand, "memory", "512M"},
    {&serve_subcommand, "disk", "10G"},
    {&setup_subcommand, "tmp-size", "2G"},
    {NULL, "policy", "workspace-write"},
    {NULL, "memory", "half the machine's, at least 2G"},
    {NULL, "timeout", "30m"},
    {NULL, "pids", "4096"},
    {NULL, "tmp-size", "half the memory limit"},
};

static struct scope scope_of(const struct subcommand *subcommand)
{
    for (size_t i = 0; i < COUNT_OF(scopes); i++)
        if (scopes[i].subcommand == subcommand)
            return scopes[i];
    return (struct scope){0};
}

static bool has_word(const char *list, const char *word)
{
    for (size_t length = 0; list && *list; list += length + (list[length] == ' ')) {
        length = strcspn(list, " ");
        if (length == strlen(word) && strncmp(list, word, length) == 0)
            return true;
    }
    return false;
}

bool lists_option(const struct subcommand *subcommand, const cordon_option *option)
{
    struct scope scope = scope_of(subcommand);
    if (scope.only)
        return has_word(scope.only, option->name);
    return accepts_option(subcommand, option) && !has_word(scope.except, option->name) &&
           !has_word(scope.except, option->section);
}

static const char *own_default(const struct subcommand *subcommand, const cordon_option *option)
{
    for (size_t i = 0; subcommand && i < COUNT_OF(defaults); i++)
        if (strcmp(defaults[i].option, option->name) == 0 &&
            (defaults[i].subcommand ? defaults[i].subcommand == subcommand : scope_of(subcommand).is_build))
            return defaults[i].text;
    return NULL;
}

struct option_text describe_option(const struct subcommand *subcommand, const cordon_option *option)
{
    struct option_text text = {0};
    const char *mark = strstr(option->help, DEFAULT_MARK);
    const char *own = own_default(subcommand, option);
    const char *usual = mark ? mark + strlen(DEFAULT_MARK) : ")";
    int length = (int)(mark ? (size_t)(mark - option->help) : strlen(option->help));
    (void)snprintf(text.summary, sizeof text.summary, "%.*s", length, option->help);
    (void)snprintf(text.by_default, sizeof text.by_default, "%.*s", (int)(own ? strlen(own) : strlen(usual) - 1),
                   own ? own : usual);
    (void)snprintf(text.line, sizeof text.line, "%s%s%s%s", text.summary, text.by_default[0] ? DEFAULT_MARK : "",
                   text.by_default, text.by_default[0] ? ")" : "");
    return text;
}
