#include "agent/agent.h"

#include "agent/program.h"
#include "base/text.h"
#include "keeper/named.h"
#include "sandbox/request.h"

#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#define SANDBOXES_PER_PROFILE 1000

/* Only the sandbox knows whether its image has the program. $1 is the host's. */
#define IMAGE_FIRST "host=$1; shift; command -v \"$0\" >/dev/null && exec \"$0\" \"$@\"; exec \"$host\" \"$@\""

static bool set_each(cordon_agent *agent, const char *option, const struct strings *values, cordon_error **error)
{
    list_each (value, values)
        if (!config_set_beneath(agent->config, option, *value, error))
            return false;
    return true;
}

static void add_arguments(cordon_agent *agent, const struct strings *words)
{
    list_each (word, words)
        list_add(&agent->arena, &agent->argv, *word);
}

static bool add_program(cordon_agent *agent, cordon_error **error)
{
    struct arena *arena = &agent->arena;
    const struct policy *policy = &agent->policy;
    const struct profile *profile = &agent->profile;
    const char *program = program_find(arena, &policy->caller, profile);
    if (!program && !policy->image) {
        program_fail_missing(profile, error);
        return false;
    }
    if (program && policy->image) {
        const char *words[] = {"/bin/sh", "-c", IMAGE_FIRST, profile->program};
        add_arguments(agent, &(struct strings){words, COUNT_OF(words), 0});
    }
    struct strings paths = {0};
    program = program_needs(arena, &policy->caller, profile, policy->workspace, program, &paths);
    strings_add(arena, &agent->argv, program ? program : profile->program);
    return set_each(agent, "read", &paths, error);
}

/* An agent saves at the top of the project, in whichever folder it starts. */
static bool set_private_paths(cordon_agent *agent, cordon_error **error)
{
    const char *top = agent->policy.workspace;
    list_each (name, &agent->profile.private_paths) {
        const char *path = top && **name != '/' ? arena_format(&agent->arena, "%s/%s", top, *name) : *name;
        if (!config_set_beneath(agent->config, "private", path, error))
            return false;
    }
    return true;
}

static bool apply_profile(cordon_agent *agent, cordon_error **error)
{
    const struct profile *profile = &agent->profile;
    if (!add_program(agent, error))
        return false;
    add_arguments(agent, &profile->arguments);
    if (!agent->policy.allow_nested) {
        add_arguments(agent, &profile->unsandboxed_arguments);
        if (!set_each(agent, "env", &profile->unsandboxed_env, error))
            return false;
    }
    if (!set_each(agent, "allow", &profile->hosts, error) || !set_each(agent, "env", &profile->env, error) ||
        !set_each(agent, "env", &profile->pass_env, error) || !set_private_paths(agent, error)) {
        error_prefix(error, "%s", profile->file ? profile->file : profile->name);
        return false;
    }
    if (!agent->policy.home && !config_set_beneath(agent->config, "home", profile->name, error))
        return false;
    return providers_apply(agent, error) && config_set_beneath(agent->config, "hide", "@secrets", error) &&
           config_set_beneath(agent->config, "timeout", "0", error) &&
           config_set_beneath(agent->config, "idle", "0", error) && arena_check(&agent->arena, error);
}

cordon_agent *agent_load(const char *profile, const cordon_config *config, cordon_error **error)
{
    if (!profile || !config) {
        (void)fail_with_hint(error, ERROR_INVALID, "pass a profile's name and a configuration", "an argument is NULL");
        return NULL;
    }
    cordon_agent *agent = calloc(1, sizeof *agent);
    if (agent)
        *agent = (cordon_agent){.config = cordon_config_copy(config), .tie = -1};
    struct policy *policy = agent ? &agent->policy : NULL;
    if (((agent && agent->config) || fail_no_memory(error)) &&
        config_resolve(config, &(struct call_choices){.is_build = true}, &agent->arena, policy, error) &&
        profile_load(&agent->arena, &policy->caller, policy->workspace, profile, &agent->profile, error))
        return agent;
    cordon_agent_free(agent);
    return NULL;
}

cordon_agent *cordon_agent_new(const char *profile, const cordon_config *config, cordon_error **error)
{
    cordon_agent *agent = agent_load(profile, config, error);
    if (!agent || apply_profile(agent, error))
        return agent;
    cordon_agent_free(agent);
    return NULL;
}

cordon_request *cordon_agent_request(const cordon_agent *agent, const char *const *arguments, cordon_error **error)
{
    auto_arena struct arena arena = {0};
    struct strings argv = {0};
    list_each (word, &agent->argv)
        list_add(&arena, &argv, *word);
    for (size_t i = 0; arguments && arguments[i]; i++)
        list_add(&arena, &argv, arguments[i]);
    cordon_request *request = arena_check(&arena, error) ? cordon_request_new(argv.items, error) : NULL;
    if (request)
        request->log = *config_log(agent->config);
    return request;
}

static bool is_port_free(uint16_t port)
{
    struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
    auto_close int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    return fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
           bind(fd, (struct sockaddr *)&address, sizeof address) == 0;
}

static bool is_name_taken(const char *text)
{
    auto_name struct name name = NO_NAME;
    return name_open(&name, text, NULL) && name_is_taken(&name);
}

/* Takes PROFILE, or else PROFILE-2 and so on. Another agent may take a name between the look and the start. */
static bool start_named(cordon_agent *agent, const cordon_config *config, cordon_error **error)
{
    for (unsigned number = 1; number <= SANDBOXES_PER_PROFILE; number++) {
        if (number == 1)
            text_format(agent->name, sizeof agent->name, "%s", agent->profile.name);
        else
            text_format(agent->name, sizeof agent->name, "%s-%u", agent->profile.name, number);
        if (is_name_taken(agent->name))
            continue;
        auto_error cordon_error *cause = NULL;
        if ((agent->tie = named_start_tied(agent->name, config, &cause)) >= 0)
            return true;
        if (cause->number != EEXIST) {
            error_move(error, &cause);
            return false;
        }
    }
    return fail_with_hint(error, ERROR_EXCEEDED, "end some; 'cordon ls' lists them", "%d agents of this profile run",
                          SANDBOXES_PER_PROFILE);
}

/* True, with no sandbox started, if the port is another's. */
static bool start_with_login_port(cordon_agent *agent, cordon_error **error)
{
    uint16_t port = agent->profile.login_port;
    if (is_port_free(port)) {
        cordon_config *config = cordon_config_copy(agent->config);
        auto_error cordon_error *cause = NULL;
        bool has_started = (config || fail_no_memory(&cause)) &&
                           config_set_beneath(config, "publish", arena_format(&agent->arena, "%u", port), &cause) &&
                           start_named(agent, config, &cause);
        cordon_config_free(config);
        if (has_started || is_port_free(port)) {
            error_move(error, &cause);
            return has_started;
        }
    }
    log_notice(config_log(agent->config), "port %u is in use, so a login in the browser cannot reach this agent", port);
    return true;
}

cordon_sandbox *cordon_agent_start(cordon_agent *agent, cordon_error **error)
{
    if (agent->tie >= 0) {
        error_set(error, ERROR_INVALID, "the agent's sandbox has been started already");
        return NULL;
    }
    if (!offers_apply(agent, error))
        return NULL;
    bool may_log_in = agent->profile.login_port && !agent->has_key && agent->policy.network.enabled;
    if ((may_log_in && !start_with_login_port(agent, error)) ||
        (agent->tie < 0 && !start_named(agent, agent->config, error)))
        return NULL;
    cordon_sandbox_close(agent->sandbox);
    if (!(agent->sandbox = cordon_sandbox_attach(agent->name, error))) {
        close_fd(&agent->tie);
        return NULL;
    }
    return agent->sandbox;
}

const char *cordon_agent_sandbox_name(const cordon_agent *agent)
{
    return agent->name;
}

cordon_result *cordon_agent_stop(cordon_agent *agent, cordon_error **error)
{
    auto_close int tie = take_fd(&agent->tie);
    if (tie < 0) {
        error_set(error, ERROR_INVALID, "the agent has no sandbox to stop");
        return NULL;
    }
    /* The keeper has gone, and its name is another sandbox's by now. */
    if (poll(&(struct pollfd){.fd = tie}, 1, 0) > 0 && is_name_taken(agent->name)) {
        error_set(error, ERROR_NOT_FOUND, "the agent's sandbox had been stopped already");
        return NULL;
    }
    auto_error cordon_error *cause = NULL;
    cordon_result *result = cordon_sandbox_stop_with_result(agent->name, agent->config, &cause);
    /* The usual advice, to start the sandbox again, would not start the agent. */
    if (!result && cause->code == ERROR_NOT_FOUND) {
        error_set(error, ERROR_NOT_FOUND, "%s", cause->message);
        error_hint(error, "'cordon logs %s' has all that it said", agent->name);
    } else {
        error_move(error, &cause);
    }
    return result;
}

void cordon_agent_free(cordon_agent *agent)
{
    if (!agent)
        return;
    cordon_sandbox_close(agent->sandbox);
    close_fd(&agent->tie);
    outside_release(&agent->outside);
    cordon_config_free(agent->config);
    arena_free(&agent->arena);
    free(agent);
}
