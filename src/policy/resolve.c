/* The merge: a built-in policy, then files, then SANDBOX_* variables, then options, then the call's own choices. */
#include "base/path.h"
#include "base/text.h"
#include "policy/chain.h"
#include "policy/config.h"
#include "policy/load.h"
#include "policy/permissions.h"
#include "policy/secret.h"
#include "policy/settings.h"
#include "policy/variables.h"
#include "policy/workspace.h"

#include <sys/sysinfo.h>

/* The folders that relative paths start at. */
struct places {
    const char *caller;  /* -C, else the caller's directory: relative paths of files that cordon reads start here */
    const char *usual;   /* the working directory when a call names none: other relative paths start here */
    cordon_error *unfit; /* why the workspace that was found may not be shown */
};

static const char *find_folder(const struct draft *draft, const char *start, const char *text, bool is_workspace,
                               cordon_error **error)
{
    const char *path = draft_path(draft, start, text, error);
    if (!path)
        return NULL;
    list_add(draft->arena, &draft->policy->named_folders, path);
    return is_workspace ? workspace_resolve_folder(draft->arena, path, "workspace", "--workspace", error)
                        : workspace_resolve_folder(draft->arena, path, "working directory", "-C", error);
}

static bool check_inside(const char *directory, const char *workspace, cordon_error **error)
{
    return path_within(directory, workspace) ||
           fail_with_hint(error, ERROR_INVALID, "choose a directory inside it, or a --workspace that holds it",
                          "the working directory %s is outside the workspace %s", directory, workspace);
}

static bool is_absolute(const char *text)
{
    return text && (text[0] == '/' || text[0] == '~');
}

static bool find_places(struct draft *draft, const cordon_config *config, const struct call_choices *call,
                        struct places *places, cordon_error **error)
{
    struct policy *policy = draft->policy;
    const char *directory = cordon_config_get(config, "directory");
    const char *workspace = call->workspace ? call->workspace : cordon_config_get(config, "workspace");
    bool needs_current = !is_absolute(directory) && (directory || !is_absolute(workspace));
    const char *current = caller_directory(&draft->policy->caller, needs_current ? error : NULL);
    if (!current && needs_current)
        return false;
    places->caller = directory ? find_folder(draft, current ? current : "/", directory, false, error) : current;
    if (directory && !places->caller)
        return false;

    const char *start = places->caller ? places->caller : "/";
    if (workspace && !(policy->workspace = find_folder(draft, start, workspace, true, error)))
        return false;
    if (workspace && directory && !call->workspace && !check_inside(start, policy->workspace, error))
        return false;
    places->caller = places->caller ? places->caller : policy->workspace;
    places->usual = !workspace || path_within(start, policy->workspace) ? start : policy->workspace;

    policy->directory =
        call->directory ? find_folder(draft, places->usual, call->directory, false, error) : places->usual;
    if (!policy->directory)
        return false;
    if (!workspace &&
        !(policy->workspace = workspace_find(draft->arena, &policy->caller, policy->directory, &places->unfit)))
        policy->workspace = policy->directory;
    if (!path_within(places->usual, policy->workspace))
        places->usual = policy->directory;
    return check_inside(policy->directory, policy->workspace, error);
}

static bool apply_settings(struct draft *draft, const struct settings *list, cordon_error **error)
{
    list_each (setting, list)
        if (!option_apply(draft, setting->option, setting->value, error))
            return false;
    return true;
}

static bool apply_caller(struct draft *draft, const cordon_config *config, const struct call_choices *call,
                         cordon_error **error)
{
    if (!apply_settings(draft, &config->from_environment, error) || !apply_settings(draft, &config->from_caller, error))
        return false;
    list_each (assignment, &call->env)
        if (!variable_assign(draft, *assignment, error))
            return false;
    return true;
}

static bool settle_limits(struct draft *draft, cordon_error **error)
{
    struct sysinfo machine = {0};
    permissions_lower_defaults(draft);
    if ((draft->memory_percent || draft->tmp_percent) && sysinfo(&machine) != 0) {
        error_set_errno(error, "cannot learn how much memory this machine has");
        error_hint(error, "give --memory and --tmp-size as sizes");
        return false;
    }
    draft_settle_limits(draft, (uint64_t)machine.totalram * machine.mem_unit);
    return true;
}

static bool is_set_to(const cordon_config *config, const char *option, const char *value)
{
    const char *found = cordon_config_get(config, option);
    return found && text_equal(found, value);
}

static bool merge(struct draft *draft, const cordon_config *config, const struct call_choices *call,
                  const struct places *places, cordon_error **error)
{
    const char *chosen = call->policy ? call->policy : cordon_config_get(config, "policy");
    draft->file_start = places->caller;
    if (!(chosen ? load_named(draft, chosen, error)
                 : load_default(draft, call->is_build ? "workspace-write" : "readonly", error)))
        return false;

    draft->origin = ORIGIN_CALLER;
    draft->file_start = places->caller;
    draft->mount_start = places->usual;
    if (!apply_caller(draft, config, call, error))
        return false;
    if (draft->policy->stage || draft->policy->atomic)
        draft->policy->access = WORKSPACE_READ_WRITE;
    return settle_limits(draft, error) && permissions_settle(draft, error) && secrets_settle(draft, error) &&
           arena_check(draft->arena, error);
}

/* The audit log's path never comes from a policy file, so that a refused policy can be recorded too. */
static bool find_audit(struct draft *draft, const cordon_config *config, cordon_error **error)
{
    const char *text = cordon_config_get(config, "audit");
    if (!text)
        return true;
    const char *start = is_absolute(text) ? "/" : caller_directory(&draft->policy->caller, error);
    if (start && (draft->policy->audit = draft_path(draft, start, text, error)))
        return true;
    error_prefix(error, "--audit");
    return false;
}

bool config_resolve(const cordon_config *config, const struct call_choices *call, struct arena *arena,
                    struct policy *policy, cordon_error **error)
{
    *policy = (struct policy){
        .caller = config_caller(config, arena),
        .is_named = config->is_named,
        .enabled = true,
        .reaper_interval = config->reaper_interval,
        .orphan_threshold = config->orphan_threshold,
        .network = {.enabled = true, .proxy_port = DEFAULT_PROXY_PORT},
    };
    policy->caller.umask = caller_umask(&config->caller);
    policy->caller.has_umask = true;
    auto_draft struct draft draft = {
        .arena = arena, .policy = policy, .trusts_every_file = is_set_to(config, "trust-policy", "true")};
    struct places places = {0};
    if (!arena_check(&config->arena, error) || !find_audit(&draft, config, error) ||
        !find_places(&draft, config, call, &places, error))
        return false;

    auto_error cordon_error *unfit = places.unfit;
    auto_error cordon_error *cause = NULL;
    bool is_merged =
        merge(&draft, config, call, &places, &cause) && chain_settle(arena, &policy->caller, &policy->network, &cause);
    if (call->mirrors)
        policy->mirrors = *call->mirrors;
    /* A policy that shows no workspace can run from anywhere, the home folder included. */
    bool is_refused = unfit && (policy->permissions & CORDON_PERMIT_FILESYSTEM);
    if (is_merged && !is_refused)
        return true;
    error_move(error, is_refused ? &unfit : &cause);
    return false;
}
