/* One mount holds every cache: it is ~/.cache, and tools that keep theirs elsewhere are pointed into it. */
#include "base/text.h"
#include "plan/planner.h"

#define INSIDE_CACHE INSIDE_HOME "/.cache"
#define MAVEN_REPOSITORY "-Dmaven.repo.local="

/* pip, uv, Go's compiler, Yarn 1, Deno, sccache and many more follow XDG_CACHE_HOME. */
static const char *const variables[] = {
    "XDG_CACHE_HOME=" INSIDE_CACHE,
    "CARGO_HOME=" INSIDE_CACHE "/cargo",
    "GOMODCACHE=" INSIDE_CACHE "/go-mod",
    "GRADLE_USER_HOME=" INSIDE_CACHE "/gradle",
    "MAVEN_USER_HOME=" INSIDE_CACHE "/maven",
    "CCACHE_DIR=" INSIDE_CACHE "/ccache",
    "npm_config_cache=" INSIDE_CACHE "/npm",
    "pnpm_config_store_dir=" INSIDE_CACHE "/pnpm-store",
    "YARN_GLOBAL_FOLDER=" INSIDE_CACHE "/yarn-berry",
    "BUN_INSTALL_CACHE_DIR=" INSIDE_CACHE "/bun",
    "NUGET_PACKAGES=" INSIDE_CACHE "/nuget",
    "UV_LINK_MODE=copy", /* no hard link can cross from one mount to another */
};

void plan_cache_mount(struct planner *planner)
{
    if (planner->facts->cache)
        mount_add(planner, (struct mount){MOUNT_BIND, INSIDE_CACHE, planner->facts->cache, .is_folder = true,
                                          .writable = true, .reason = "this workspace's caches"});
}

static void set_unless_chosen(struct planner *planner, const char *assignment)
{
    const char *name = arena_copy_bytes(planner->arena, assignment, strcspn(assignment, "="));
    bool is_passed =
        strings_contain(&planner->policy->pass_env, name) && variables_get(&planner->facts->environment, name) != NULL;
    if (!is_passed && !variables_get(&planner->policy->env, name))
        variables_assign(planner->arena, &planner->plan->env, assignment);
}

/* The variables are set with --no-cache too, because an image's own values name read-only folders. */
void plan_cache_variables(struct planner *planner)
{
    if (planner->policy->access != WORKSPACE_READ_WRITE)
        return;
    for (size_t i = 0; i < COUNT_OF(variables); i++)
        set_unless_chosen(planner, variables[i]);
    /* pnpm before 11 reads only this name, which npm warns about. */
    if (planner->facts->uses_pnpm)
        set_unless_chosen(planner, "npm_config_store_dir=" INSIDE_CACHE "/pnpm-store");

    const char *options = variables_get(&planner->plan->env, "MAVEN_OPTS");
    if (!options || !strstr(options, MAVEN_REPOSITORY))
        variables_set(planner->arena, &planner->plan->env, "MAVEN_OPTS",
                      arena_format(planner->arena, "%s%s" MAVEN_REPOSITORY INSIDE_CACHE "/maven/repository",
                                   options ? options : "", options ? " " : ""));
}
