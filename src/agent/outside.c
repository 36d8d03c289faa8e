#include "agent/agent.h"
#include "agent/program.h"
#include "base/file.h"
#include "base/helper.h"
#include "base/json.h"
#include "base/path.h"
#include "base/places.h"
#include "base/text.h"
#include "keeper/launchers.h"
#include "keeper/named.h"
#include "policy/reach.h"
#include "sandbox/request.h"

#include <sys/stat.h>

#define INSIDE_HINT "leave out --outside, and the whole agent runs in the sandbox"

/* $1 is the directory and $2 the command. An image may lack bash. */
#define RUN_LINE "cd \"$1\" || exit 125; command -v bash >/dev/null && exec bash -c \"$2\"; exec sh -c \"$2\""

/* Without the variable no command runs, so one file serves every Codex that uses this home. */
#define LAUNCHER_VARIABLE "AGENT_LAUNCHER"
static const char environments_toml[] = "default = \"cordon\"\n"
                                        "include_local = false\n\n"
                                        "[[environments]]\n"
                                        "id = \"cordon\"\n"
                                        "program = \"/bin/sh\"\n"
                                        "args = [\"-c\", 'exec \"${" LAUNCHER_VARIABLE ":?}\"']\n"
                                        "initialize_timeout_sec = 60\n";

static bool set(cordon_agent *agent, const char *option, const char *value, cordon_error **error)
{
    return config_set_beneath(agent->config, option, value, error);
}

/* Whether commands have a say in what the path leads to. */
static bool is_in_reach(cordon_agent *agent, const char *path)
{
    struct arena *arena = &agent->arena;
    struct strings folders = {0};
    list_add(arena, &folders, agent->policy.workspace);
    list_each (folder, &agent->policy.write)
        list_add(arena, &folders, path_resolve(arena, *folder));
    list_each (folder, &folders) {
        struct route route;
        if (*folder && (!reach_follow(arena, path, *folder, &route, NULL) || route.touches_workspace))
            return true;
    }
    return false;
}

/* The agent runs git and more from PATH, on the host. */
static void keep_commands_off_path(cordon_agent *agent)
{
    struct arena *arena = &agent->arena;
    const char *path = caller_variable(&agent->policy.caller, "PATH");
    struct strings folders = {0};
    strings_split(arena, &folders, path ? path : "", ":");
    const char *kept = NULL;
    list_each (folder, &folders)
        if (**folder == '/' && !is_in_reach(agent, path_join(arena, "/", *folder)))
            kept = kept ? arena_format(arena, "%s:%s", kept, *folder) : *folder;
    variables_set(arena, &agent->outside.environment, "PATH", kept ? kept : "/usr/bin:/bin");
}

static const char *find_cordon(cordon_agent *agent, cordon_error **error)
{
    struct arena *arena = &agent->arena;
    const char *keeper = helper_find(arena, "cordon-keeper", error);
    if (!keeper)
        return NULL;
    const char *expected = path_join(arena, keeper, "../../../bin/cordon");
    const char *program = path_resolve(arena, expected);
    if (!program) {
        (void)fail_with_hint(error, ERROR_NOT_FOUND, "reinstall cordon", "cannot find the program %s", expected);
        return NULL;
    }
    return !is_in_reach(agent, program) || set(agent, "protect", program, error) ? program : NULL;
}

/* Claude Code runs each command as `PREFIX LINE`. It learns the directory from a file in its temporary folder. */
static const char *use_shell_prefix(cordon_agent *agent, cordon_error **error)
{
    struct arena *arena = &agent->arena;
    struct outside *outside = &agent->outside;
    if (agent->policy.stage || agent->policy.atomic) {
        (void)fail_with_hint(error, ERROR_INVALID, INSIDE_HINT, "%s's file tools would go past the stage",
                             agent->profile.title);
        return NULL;
    }
    const char *sockets = path_join(arena, outside->shared, "cc-socks");
    if (mkdir(sockets, 0700) != 0) {
        (void)fail_errno(error, "cannot make %s", sockets);
        return NULL;
    }
    if (!set(agent, "write", outside->shared, error) || !set(agent, "hide", sockets, error) ||
        !set(agent, "env", "CLAUDECODE=1", error) || !set(agent, "env", "GIT_EDITOR=true", error))
        return NULL;

    /* The variables are settings too, since those in a file of the project's would win over the environment. */
    const char *variables[][2] = {{"CLAUDE_CODE_SHELL_PREFIX", outside->launcher},
                                  {"CLAUDE_CODE_TMPDIR", outside->shared}};
    auto_json json_object *env = json_object_new_object();
    bool failed = !env;
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        variables_set(arena, &outside->environment, variables[i][0], variables[i][1]);
        json_put_text(&failed, env, variables[i][0], variables[i][1]);
    }
    const char *text = failed ? NULL : json_text(env);
    if (!text) {
        (void)fail_no_memory(error);
        return NULL;
    }
    list_add(arena, &outside->argv, "--settings");
    list_add(arena, &outside->argv, arena_format(arena, "{\"sandbox\":{\"enabled\":false},\"env\":%s}", text));
    outside->unconfined = "its file tools (Read, Edit, Write, Glob, Grep), its web tools, its language servers and "
                          "its own calls of git";
    return arena_format(arena, "-e \"CLAUDE_PROJECT_DIR=${CLAUDE_PROJECT_DIR-}\" -- /bin/sh -c %s sh \"$PWD\" \"$1\"",
                        shell_quote(arena, RUN_LINE));
}

/* Codex reads its environments only from its home, so it gets one of cordon's, with links to the user's files. */
static bool make_codex_home(cordon_agent *agent, cordon_error **error)
{
    static const char *const linked[] = {"auth.json", ".credentials.json", "config.toml",        "hooks.json", "rules",
                                         "prompts",   "AGENTS.md",         "AGENTS.override.md", "skills"};
    struct arena *arena = &agent->arena;
    const char *own = NULL;
    list_each (folder, &agent->profile.config_folders)
        own = own ? own : profile_path(arena, &agent->policy.caller, *folder);
    const char *home =
        arena_format(arena, "%s/%s.home", path_parent(arena, agent->outside.launcher), agent->profile.name);
    if (!folder_make(AT_FDCWD, home, 0700) || !file_replace(AT_FDCWD, path_join(arena, home, "environments.toml"),
                                                            environments_toml, strlen(environments_toml), 0600))
        return fail_errno(error, "cannot prepare %s", home);
    for (size_t i = 0; own && i < COUNT_OF(linked); i++) {
        const char *target = path_join(arena, own, linked[i]);
        if (access(target, F_OK) == 0 && symlink(target, path_join(arena, home, linked[i])) != 0 && errno != EEXIST)
            return fail_errno(error, "cannot link %s into %s", target, home);
    }
    variables_set(arena, &agent->outside.environment, "CODEX_HOME", home);
    return true;
}

/* Codex has a server that does its work on processes and files. That runs in the sandbox. */
static const char *use_exec_server(cordon_agent *agent, const char *program, cordon_error **error)
{
    struct arena *arena = &agent->arena;
    struct outside *outside = &agent->outside;
    struct strings paths = {0};
    program = program_needs(arena, &agent->policy.caller, &agent->profile, agent->policy.workspace, program, &paths);
    list_each (path, &paths)
        if (!set(agent, "read", *path, error))
            return NULL;
    if (!make_codex_home(agent, error))
        return NULL;
    variables_set(arena, &outside->environment, LAUNCHER_VARIABLE, outside->launcher);
    /* With a setting among its arguments, Codex also keeps away from a server that it may share with other runs. */
    list_add(arena, &outside->argv, "-c");
    list_add(arena, &outside->argv, "sandbox_mode=\"danger-full-access\"");
    outside->unconfined = "its MCP servers, its hooks, its web search and its own calls of git";
    return arena_format(arena, "-- %s exec-server --listen stdio", shell_quote(arena, program));
}

/* The agent obeys this folder of the project at once, so moving a new one aside would be too late. */
static bool protect_settings(cordon_agent *agent, const char *name, cordon_error **error)
{
    struct arena *arena = &agent->arena;
    const struct policy *policy = &agent->policy;
    if (policy->stage || policy->atomic)
        return true;
    for (const char *folder = policy->directory; path_within(folder, policy->workspace) && !text_equal(folder, "/");
         folder = path_parent(arena, folder)) {
        const char *path = path_join(arena, folder, name);
        if (mkdir(path, 0777) != 0 && errno != EEXIST && errno != EROFS && errno != EACCES)
            return fail_errno(error, "cannot make %s, to keep commands from making it", path);
        if (!set(agent, "protect", path, error))
            return false;
    }
    return true;
}

static const char *find_agent(cordon_agent *agent, cordon_error **error)
{
    const struct profile *profile = &agent->profile;
    const char *program = program_find(&agent->arena, &agent->policy.caller, profile);
    if (!profile->outside)
        (void)fail_with_hint(error, ERROR_INVALID, INSIDE_HINT, "%s has no way to send its commands to a sandbox",
                             profile->title);
    else if (agent->policy.mount_at)
        (void)fail_with_hint(error, ERROR_INVALID, INSIDE_HINT,
                             "an agent on the host needs the workspace at its own path, not at %s",
                             agent->policy.mount_at);
    else if (!program)
        program_fail_missing(profile, error);
    else if (is_in_reach(agent, program))
        (void)fail_with_hint(error, ERROR_DENIED, "install it elsewhere, or " INSIDE_HINT,
                             "commands could change %s, which would run on the host", program);
    else
        return program;
    return NULL;
}

/* The name is not used again, so the commands of an agent that has lost its sandbox reach no other. */
static bool choose_name(cordon_agent *agent, cordon_error **error)
{
    struct arena *arena = &agent->arena;
    const char *state = place_make_state(arena, &agent->policy.caller, LAUNCHERS_FOLDER, error);
    if (!state)
        return false;
    char shared[sizeof SHARED_START + NAME_LIMIT];
    text_format(shared, sizeof shared, SHARED_START "%s-XXXXXX", agent->profile.name);
    if (!mkdtemp(shared))
        return fail_errno(error, "cannot make a folder in /tmp");
    text_format(agent->name, sizeof agent->name, "%s", shared + strlen(SHARED_START));
    agent->outside.shared = arena_copy(arena, shared);
    agent->outside.lock = -1;
    agent->outside.launcher = path_join(arena, state, agent->name);
    return true;
}

/* A remote engine works on copies, so what a command writes would not be there for the agent's file tools. */
static bool check_files_are_shared(cordon_agent *agent, cordon_error **error)
{
    const char *mark = path_join(&agent->arena, agent->outside.shared, "mark");
    cordon_request *request = cordon_request_new((const char *[]){"/bin/sh", "-c", ": >\"$0\"", mark, NULL}, error);
    agent->sandbox = request ? cordon_sandbox_attach(agent->name, error) : NULL;
    if (request)
        request->log = *config_log(agent->config);
    cordon_result *result = agent->sandbox ? cordon_sandbox_run(agent->sandbox, request, error) : NULL;
    bool is_shared =
        result && (unlink(mark) == 0 || fail_with_hint(error, ERROR_UNSUPPORTED, INSIDE_HINT,
                                                       "the sandbox does not share its files with the host, "
                                                       "where %s's file tools work",
                                                       agent->profile.title));
    cordon_result_free(result);
    cordon_request_free(request);
    return is_shared;
}

static bool start(cordon_agent *agent, const char *const *arguments, cordon_error **error)
{
    struct arena *arena = &agent->arena;
    struct outside *outside = &agent->outside;
    const char *program = find_agent(agent, error);
    const char *cordon = program ? find_cordon(agent, error) : NULL;
    if (!cordon || !choose_name(agent, error))
        return false;
    list_add(arena, &outside->argv, program);
    list_each (variable, &agent->policy.caller.environment)
        list_add(arena, &outside->environment, *variable);
    keep_commands_off_path(agent);
    bool has_prefix = text_equal(agent->profile.outside, OUTSIDE_SHELL_PREFIX);
    const char *words = has_prefix ? use_shell_prefix(agent, error) : use_exec_server(agent, program, error);
    if (!words || !protect_settings(agent, has_prefix ? ".claude" : ".codex", error))
        return false;
    for (size_t i = 0; arguments && arguments[i]; i++)
        strings_add(arena, &outside->argv, arguments[i]);
    const char *script =
        arena_format(arena, "#!/bin/sh\nexec %s exec %s --no-tty %s\n", shell_quote(arena, cordon), agent->name, words);
    if (!arena_check(arena, error))
        return false;
    outside->lock = launcher_create(outside->launcher, script);
    if (outside->lock < 0)
        return fail_errno(error, "cannot write %s", outside->launcher);
    return set(agent, "hide", "@secrets", error) && set(agent, "timeout", "0", error) &&
           set(agent, "idle", "0", error) && (agent->tie = named_start_tied(agent->name, agent->config, error)) >= 0 &&
           (!has_prefix || check_files_are_shared(agent, error));
}

cordon_agent *cordon_agent_start_outside(const char *profile, const cordon_config *config, const char *const *arguments,
                                         cordon_error **error)
{
    cordon_agent *agent = agent_load(profile, config, error);
    if (!agent || start(agent, arguments, error))
        return agent;
    /* Some refusals come once the sandbox is up, and must not leave it ending in the background. */
    cordon_result_free(cordon_agent_stop(agent, NULL));
    cordon_agent_free(agent);
    return NULL;
}

const char *const *cordon_agent_host_argv(const cordon_agent *agent)
{
    return agent->outside.argv.items;
}

const char *const *cordon_agent_host_environment(const cordon_agent *agent)
{
    return agent->outside.environment.items;
}

const char *cordon_agent_host_directory(const cordon_agent *agent)
{
    return agent->policy.directory;
}

const char *cordon_agent_unconfined(const cordon_agent *agent)
{
    return agent->outside.unconfined;
}
