#include "plan/planner.h"

static bool has_pattern(const struct policy *policy, bool hides)
{
    list_each (pattern, &policy->patterns)
        if (pattern->hides == hides && !pattern->is_exception)
            return true;
    return false;
}

static bool plan_host(struct planner *planner)
{
    const struct policy *policy = planner->policy;
    const struct {
        bool is_set;
        const char *what;
    } promises[] = {
        {policy->network.secrets.count != 0, "keep a secret from the command"},
        {policy->network.ssh_agent, "filter what is asked of your SSH agent"},
        {policy->network.deny.count != 0, "honour a deny rule"},
        {!policy->network.enabled, "cut off the network"},
        {policy->network.max_sent || policy->network.max_received, "cap traffic"},
        {policy->hide.count != 0 || has_pattern(policy, true), "hide a path"},
        {policy->protect.count != 0 || has_pattern(policy, false), "protect a path"},
        {policy->limits.memory != 0, "limit memory"},
        {policy->limits.millicpus != 0, "limit cpus"},
        {policy->limits.cpu_time != 0, "limit cpu-time"},
        {policy->limits.pids != 0, "limit pids"},
        {policy->limits.tmp_size != 0, "limit tmp-size"},
        {policy->limits.disk != 0, "limit disk"},
        {policy->home != NULL, "keep a home apart from yours"},
        {policy->runtime != NULL, "use a runtime"},
    };
    for (size_t i = 0; i < COUNT_OF(promises); i++)
        if (promises[i].is_set)
            return fail_with_hint(planner->error, ERROR_UNSUPPORTED,
                                  "use --policy workspace-write, or leave out secrets, --no-network, limits, and deny, "
                                  "hide and protect rules",
                                  "full-access runs on the host, where cordon cannot %s", promises[i].what);
    if (policy->image)
        list_add(planner->arena, &planner->plan->warnings,
                 "full-access runs on the host, so the image is not used; --policy workspace-write runs in it");
    else if (policy->backend != BACKEND_AUTO)
        list_add(planner->arena, &planner->plan->warnings,
                 "full-access runs on the host, so --backend has no effect; --policy workspace-write uses it");
    if (policy->audit)
        list_add(planner->arena, &planner->plan->warnings,
                 "on the host, the command can change the audit log, and its connections are not recorded");

    planner->plan->workspace = policy->workspace;
    planner->plan->directory = policy->directory;
    plan_host_environment(planner);
    return plan_host_guarantees(planner);
}

static bool plan_directory(struct planner *planner)
{
    if (plan_image_directory(planner))
        return true;
    if (!plan_shows_workspace(planner)) {
        plan_place_directory(planner);
        return true;
    }
    return mount_shows_host(mount_covering(&planner->plan->mounts, planner->plan->directory)) ||
           fail_with_hint(planner->error, ERROR_INVALID, "choose a folder in it with -C, or show this one with --read",
                          "the working directory %s lies outside the workspace", planner->policy->directory);
}

static bool plan_sandbox(struct planner *planner)
{
    const struct policy *policy = planner->policy;
    const struct network_policy *network = &policy->network;
    struct plan *plan = planner->plan;
    plan->has_proxy = network->enabled;
    plan->intercepts = network->enabled && (network->secrets.count || rules_need_inspection(&network->allow) ||
                                            rules_need_inspection(&network->deny));
    plan->workspace = policy->mount_at ? policy->mount_at : policy->workspace;
    plan->directory = inside_path(planner, policy->directory);

    if (!plan_image(planner) || !plan_views(planner) || !plan_directory(planner))
        return false;
    plan_image_volumes(planner);
    plan_files(planner);
    plan_cpu_list(planner);
    plan_mirror_files(planner);
    plan_aliases(planner);
    plan_toolchain_files(planner);
    if (!plan_ssh(planner) || !plan_restrictions(planner))
        return false;
    plan_cache_mount(planner);
    plan_private_paths(planner);
    plan_home(planner);
    plan_finish_mounts(planner);
    plan_environment(planner);
    plan_devices(planner);
    return plan_guarantees(planner) && (!planner->facts->stage.source || plan_stage(planner)) &&
           (!planner->facts->wasm || plan_wasm(planner));
}

bool plan_make(struct arena *arena, const struct policy *policy, const struct facts *facts, struct plan *plan,
               cordon_error **error)
{
    *plan = (struct plan){policy, facts->features.is_isolated, facts->identity.uid, .gid = facts->identity.gid};
    struct planner planner = {arena, policy, facts, plan, .error = error};
    list_each (warning, &policy->warnings)
        list_add(arena, &plan->warnings, *warning);
    bool planned = plan->is_isolated ? plan_sandbox(&planner) : plan_host(&planner);
    return planned && arena_check(arena, error);
}
