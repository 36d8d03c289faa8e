/* The merge: a built-in policy, the user's defaults, files, then SANDBOX_* variables, then options, then the call's own
 * choices. */
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "policy/chain.h"
#include "policy/config.h"
#include "policy/defaults.h"
#include "policy/image_options.h"
#include "policy/kube_options.h"
#include "policy/load.h"
#include "policy/permissions.h"
#include "policy/secret.h"
#include "policy/settings.h"
#include "policy/variables.h"
#include "policy/workspace.h"

#include <sys/sysinfo.h>

#define SERVED_DISK_LIMIT (10 * GIBIBYTE)

/* The folders that relative paths start at. */
struct places {
    const char *caller;  /* -C, else the caller's directory: relative paths of files that cordon reads start here */
    const char *usual;   /* the working directory when a call names none: other relative paths start here */
    cordon_error *unfit; /* why the workspace that was found may not be shown */
    /* Why the working directory is no folder of the workspace. Only the merge tells whether it may be an image's. */
    cordon_error *not_on_host;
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

static const char *named_workspace(const cordon_config *config, const struct call_choices *call)
{
    return call->workspace ? call->workspace : cordon_config_get(config, "workspace");
}

static const char *named_policy(const cordon_config *config, const struct call_choices *call)
{
    return call->policy ? call->policy : cordon_config_get(config, "policy");
}

/* directory is the configuration's -C, and workspace the one that was named. Either may be NULL. */
static bool find_on_host(struct draft *draft, const char *directory, const char *workspace,
                         const struct call_choices *call, struct places *places, cordon_error **error)
{
    struct policy *policy = draft->policy;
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

static bool names_container(struct draft *draft, const char *name)
{
    struct policy_source source;
    draft->file_start = "/";
    return name && load_identify(draft, name, &source, NULL) && source.built_in &&
           text_equal(source.built_in, "container");
}

static bool find_places(struct draft *draft, const cordon_config *config, const struct call_choices *call,
                        struct places *places, cordon_error **error)
{
    if (config->served.empty_folder) {
        const char *current = draft->policy->caller.directory;
        places->caller = places->usual = current ? current : "/";
        draft->policy->workspace = draft->policy->directory = config->served.empty_folder;
        return true;
    }
    const char *directory = cordon_config_get(config, "directory");
    const char *workspace = named_workspace(config, call);
    bool is_in_image = !workspace && names_container(draft, named_policy(config, call));
    if (!is_in_image && find_on_host(draft, directory, workspace, call, places, &places->not_on_host))
        return true;

    struct call_choices without_directory = {.workspace = call->workspace};
    error_clear(&places->unfit);
    draft->policy->workspace = NULL;
    draft->policy->named_folders = (struct strings){0};
    if (find_on_host(draft, NULL, workspace, &without_directory, places, &places->not_on_host) &&
        (is_in_image || directory || call->directory)) {
        draft->policy->image_directory = "";
        return true;
    }
    error_move(error, &places->not_on_host);
    return false;
}

/* The call's working directory starts at the configuration's. NULL if neither names one. */
static const char *named_directory(struct arena *arena, const cordon_config *config, const struct call_choices *call)
{
    const char *usual = cordon_config_get(config, "directory");
    if (usual && call->directory && call->directory[0] != '/')
        return arena_format(arena, "%s/%s", usual, call->directory);
    return call->directory ? call->directory : usual;
}

/* False if the working directory is neither a folder of the workspace nor can be one of an image. */
static bool settle_directory(struct draft *draft, const cordon_config *config, const struct call_choices *call)
{
    struct policy *policy = draft->policy;
    const char *directory = named_directory(draft->arena, config, call);
    bool was_left_out = take(policy->image_directory) != NULL;
    bool is_all_image = policy->is_container && policy->view == WORKSPACE_ABSENT;
    if (!directory || (!was_left_out && !is_all_image))
        return true;
    policy->image_directory = arena_copy(draft->arena, directory);
    return is_all_image || (policy->image && !policy->full_access && directory[0] == '/') ||
           (policy->is_container && directory[0] != '~');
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
    if (call->user && !apply_user(draft, NULL, call->user, error))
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

/* What else a policy says of the workspace stays as it is, for the server to refuse. */
static void settle_served(struct draft *draft, const struct served_choices *served)
{
    struct policy *policy = draft->policy;
    policy->view = WORKSPACE_ABSENT;
    policy->access = WORKSPACE_READ_ONLY;
    policy->no_cache = policy->is_served = true;
    policy->is_container = policy->writable_root = served->image != NULL;
    policy->guest_home = served->home;
    policy->boot_id = served->boot_id ? arena_copy(draft->arena, served->boot_id) : NULL;
    if (served->image || served->home)
        policy->image = served->image;
    for (size_t i = 0; i < COUNT_OF(served->hidden); i++)
        if (served->hidden[i])
            list_add(draft->arena, &policy->hide, served->hidden[i]);
}

static bool merge(struct draft *draft, const cordon_config *config, const struct call_choices *call,
                  const struct places *places, cordon_error **error)
{
    const char *chosen = named_policy(config, call);
    draft->file_start = places->caller;
    draft->skips_defaults = is_set_to(config, "no-defaults", "true");
    if (!(chosen ? load_named(draft, chosen, error)
                 : load_default(draft, call->is_build || config->is_build ? "workspace-write" : "readonly", error)))
        return false;

    draft->origin = ORIGIN_CALLER;
    draft->file_start = places->caller;
    draft->mount_start = places->usual;
    if (config->served.empty_folder && !draft->policy->limits.disk)
        draft->policy->limits.disk = SERVED_DISK_LIMIT;
    if (!apply_caller(draft, config, call, error))
        return false;
    const char *unused = kube_options_unused(draft->arena, config, draft->policy);
    if (unused)
        list_add(draft->arena, &draft->policy->warnings, unused);
    if (draft->policy->stage || draft->policy->atomic)
        draft->policy->access = WORKSPACE_READ_WRITE;
    defaults_yield(draft);
    draft->policy->names_memory = draft->asks_for_memory;
    if (!settle_limits(draft, error) || !permissions_settle(draft, error))
        return false;
    if (config->served.empty_folder)
        settle_served(draft, &config->served);
    else if (!image_options_settle(draft, named_workspace(config, call) != NULL, error))
        return false;
    return secrets_settle(draft, error) && arena_check(draft->arena, error);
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

/* The workspace of a call that names none. NULL if there is none, as in the home folder. */
static const char *usual_workspace(const cordon_config *config, struct arena *arena, const struct caller *caller)
{
    struct policy policy = {.caller = *caller};
    auto_draft struct draft draft = {.arena = arena, .policy = &policy};
    struct places places = {0};
    bool is_found = find_places(&draft, config, &(struct call_choices){0}, &places, NULL) && !places.unfit;
    error_clear(&places.unfit);
    error_clear(&places.not_on_host);
    return is_found ? policy.workspace : NULL;
}

bool config_resolve(const cordon_config *config, const struct call_choices *call, struct arena *arena,
                    struct policy *policy, cordon_error **error)
{
    *policy = (struct policy){
        .caller = config_caller(config, arena),
        .is_named = config->is_named,
        .sandbox = config->sandbox_name,
        .enabled = true,
        .reaper_interval = config->reaper_interval,
        .orphan_threshold = config->orphan_threshold,
        .kube = {.login = config->login},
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
    auto_error cordon_error *not_on_host = places.not_on_host;
    auto_error cordon_error *cause = NULL;
    bool is_merged =
        merge(&draft, config, call, &places, &cause) && chain_settle(arena, &policy->caller, &policy->network, &cause);
    policy->kube.workspace = call->is_stand_in ? usual_workspace(config, arena, &policy->caller) : policy->workspace;
    if (call->mirrors)
        policy->mirrors = *call->mirrors;
    if (!settle_directory(&draft, config, call) && not_on_host) {
        error_move(error, &not_on_host);
        return false;
    }
    /* A policy that shows no workspace can run from anywhere, the home folder included. */
    bool is_refused = unfit && (policy->permissions & CORDON_PERMIT_FILESYSTEM) && policy->view != WORKSPACE_ABSENT &&
                      (is_merged || !policy->is_container);
    if (is_merged && !is_refused)
        return true;
    error_move(error, is_refused ? &unfit : &cause);
    return false;
}
