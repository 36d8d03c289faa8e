/* One mount holds every cache: it is ~/.cache, and tools that keep theirs elsewhere are pointed into it. */
#include "base/path.h"
#include "base/text.h"
#include "plan/planner.h"

#define MAVEN_REPOSITORY "-Dmaven.repo.local="

/* pip, uv, Go's compiler, Yarn 1, Deno, sccache and many more follow XDG_CACHE_HOME. */
static const char *const variables[] = {
    "XDG_CACHE_HOME=" INSIDE_CACHE,
    "CARGO_HOME=" INSIDE_CARGO,
    "GOMODCACHE=" INSIDE_CACHE "/go-mod",
    "GRADLE_USER_HOME=" INSIDE_CACHE "/gradle",
    "MAVEN_USER_HOME=" INSIDE_CACHE "/maven",
    "CCACHE_DIR=" INSIDE_CACHE "/ccache",
    "npm_config_cache=" INSIDE_CACHE "/npm",
    "pnpm_config_store_dir=" INSIDE_CACHE "/pnpm-store",
    "YARN_GLOBAL_FOLDER=" INSIDE_CACHE "/yarn-berry",
    "BUN_INSTALL_CACHE_DIR=" INSIDE_CACHE "/bun",
    "GEM_HOME=" INSIDE_CACHE "/gem",
    "GEM_SPEC_CACHE=" INSIDE_CACHE "/gem/specs",
    "NUGET_PACKAGES=" INSIDE_CACHE "/nuget",
    "UV_LINK_MODE=copy", /* no hard link can cross from one mount to another */
};

/* What cargo reads and writes in its home folder, apart from the programs that it installs. */
static const char *const cargo_parts[] = {
    "registry", "git", ".package-cache", ".package-cache-mutate", ".global-cache", "config.toml",
};

static bool is_chosen(const struct planner *planner, const char *name)
{
    return variables_get(&planner->policy->env, name) ||
           (strings_contain(&planner->policy->pass_env, name) && variables_get(&planner->facts->environment, name));
}

/* Whether the caller's CARGO_HOME can be replaced without covering anything that the policy shows or hides. */
static bool is_cargo_home_free(const struct planner *planner, const struct location *home)
{
    const struct mount *cover = mount_covering(&planner->plan->mounts, home->name);
    if (cover && (cover->kind == MOUNT_HIDDEN || text_equal(cover->target, home->name)))
        return false;
    if (cover && mount_shows_host(cover) && (!cover->is_system || home->kind != LOCATION_FOLDER || home->links.count))
        return false;
    const char *bin = path_join(planner->arena, home->name, "bin");
    list_each (mount, &planner->plan->mounts)
        if (path_within(mount->target, home->name) && !path_within(mount->target, bin) &&
            !(mount->kind == MOUNT_HIDDEN && text_after(path_name(mount->target), "credentials")))
            return false;
    return !path_within(home->name, INSIDE_FOLDER) && !path_within(home->name, "/proc") &&
           !path_within(home->name, "/sys") && !path_within(home->name, "/dev");
}

/*
 * cargo builds a crate again when the path of its source changes, so target/ serves both sides only if CARGO_HOME
 * has the same path in both. It holds links into the cache: a command could redirect a mount made from there.
 */
static void place_cargo_home(struct planner *planner)
{
    const struct toolchain_facts *found = &planner->facts->toolchains;
    const char *home = found->cargo_home.name;
    if (!home || is_chosen(planner, "CARGO_HOME") || !is_cargo_home_free(planner, &found->cargo_home))
        return;
    const char *reason = "cargo's cache";
    const struct location *bin = &found->cargo_bin;
    const struct mount *cover = mount_covering(&planner->plan->mounts, bin->name);
    if (cover && mount_shows_host(cover) && cover->is_system && bin->kind == LOCATION_FOLDER) {
        if (bin->links.count)
            return;
        mount_add(planner, (struct mount){MOUNT_BIND, bin->name, bin->path, .is_folder = true, .is_system = true,
                                          .reason = cover->reason});
    }
    planner->cargo_home = home;
    if (!planner->facts->cache) {
        mount_add(planner, (struct mount){MOUNT_SCRATCH, home, .is_folder = true, .writable = true,
                                          .size = planner->policy->limits.tmp_size, .reason = reason});
        return;
    }
    mount_add(planner, (struct mount){MOUNT_EMPTY, home, .is_folder = true, .reason = reason});
    for (size_t i = 0; i < COUNT_OF(cargo_parts); i++) {
        const char *cached = path_join(planner->arena, INSIDE_CARGO, cargo_parts[i]);
        mount_add(planner, (struct mount){MOUNT_LINK, path_join(planner->arena, home, cargo_parts[i]), cached, cached,
                                          .reason = reason});
    }
}

void plan_cache_mount(struct planner *planner)
{
    place_cargo_home(planner);
    if (planner->facts->cache)
        mount_add(planner, (struct mount){MOUNT_BIND, INSIDE_CACHE, planner->facts->cache, .is_folder = true,
                                          .writable = true, .reason = "this workspace's caches"});
}

static void set_unless_chosen(struct planner *planner, const char *assignment)
{
    if (!is_chosen(planner, arena_copy_bytes(planner->arena, assignment, strcspn(assignment, "="))))
        plan_default_variable(planner, assignment);
}

static void set_maven_options(struct planner *planner)
{
    const char *options = variables_get(&planner->plan->env, "MAVEN_OPTS");
    if (!options)
        plan_default_variable(planner, "MAVEN_OPTS=" MAVEN_REPOSITORY INSIDE_CACHE "/maven/repository");
    else if (!strstr(options, MAVEN_REPOSITORY))
        variables_set(planner->arena, &planner->plan->env, "MAVEN_OPTS",
                      arena_format(planner->arena, "%s " MAVEN_REPOSITORY INSIDE_CACHE "/maven/repository", options));
}

/* The variables are set with --no-cache too, because some tools' own defaults name read-only folders. */
void plan_cache_variables(struct planner *planner)
{
    if (planner->policy->access != WORKSPACE_READ_WRITE || planner->policy->writable_root)
        return;
    for (size_t i = 0; i < COUNT_OF(variables); i++)
        set_unless_chosen(planner, variables[i]);
    if (planner->cargo_home) {
        variables_set(planner->arena, &planner->plan->env, "CARGO_HOME", planner->cargo_home);
        set_unless_chosen(planner, "CARGO_INSTALL_ROOT=" INSIDE_CARGO);
    }
    /* pnpm before 11 reads only this name, which npm warns about. */
    if (planner->facts->uses_pnpm)
        set_unless_chosen(planner, "npm_config_store_dir=" INSIDE_CACHE "/pnpm-store");
    set_maven_options(planner);
}
