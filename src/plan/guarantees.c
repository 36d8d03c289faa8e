/* The run's guarantees, each with its level and mechanism. A run whose guarantees are too weak is refused. */
#include "base/landlock.h"
#include "base/path.h"
#include "base/text.h"
#include "plan/planner.h"

#define DEFAULT_CPU_SHARES 1024
#define USUAL_NETWORK_WALL "network namespace"
#define SOCKETS_WALL "TCP sockets bound to loopback"

const char *level_name(enum level level)
{
    static const char *const names[] = {
        [LEVEL_UNSUPPORTED] = "unsupported",
        [LEVEL_SUPERVISED] = "supervised",
        [LEVEL_MEDIATED] = "mediated",
        [LEVEL_ENFORCED] = "enforced",
    };
    return names[level];
}

static void promise(struct planner *planner, const char *name, enum level level, const char *mechanism)
{
    list_add(planner->arena, &planner->plan->guarantees, (struct guarantee){name, level, mechanism});
}

/* For the guarantees that may fall short, unless the caller is strict. */
static bool concede(struct planner *planner, const char *name, enum level level, const char *mechanism)
{
    promise(planner, name, level, mechanism);
    if (!planner->policy->strict || level >= LEVEL_MEDIATED)
        return true;
    bool needs_cgroup = text_equal(name, "memory") || text_equal(name, "cpus") || text_equal(name, "pids");
    return fail_with_hint(planner->error, ERROR_UNSUPPORTED,
                          needs_cgroup
                              ? "'cordon doctor' says how to get a cgroup; or leave out --strict to accept that"
                              : "leave out --strict to accept that",
                          "--strict: the guarantee %s would be %s here (%s)", name, level_name(level), mechanism);
}

static void promise_timeout(struct planner *planner)
{
    if (planner->plan->limits.timeout)
        promise(planner, "timeout", LEVEL_SUPERVISED, "deadline, then every process is killed");
}

#define MEMORY_POLLING "polling, which estimates unmapped shared memory and misses some kernel buffers"

/* RLIMIT_NPROC counts each uid apart. Only an ordinary caller's sandbox has an outer namespace that adds them up. */
static bool counts_processes_by_user(const struct planner *planner)
{
    const struct plan *plan = planner->plan;
    return planner->facts->features.pids == LEVEL_SUPERVISED && plan->has_root_inside && plan->root.layers.count &&
           plan->id_map.kind == ID_MAP_ROOT;
}

static bool plan_limits(struct planner *planner)
{
    const struct features *features = &planner->facts->features;
    struct limits *limits = &planner->plan->limits;
    *limits = planner->policy->limits;
    if (features->cpu_count && limits->millicpus > features->cpu_count * UINT64_C(1000))
        limits->millicpus = features->cpu_count * UINT64_C(1000);
    /* Every process has the default weight already. */
    if (limits->cpu_shares == DEFAULT_CPU_SHARES && features->cpu_shares == LEVEL_UNSUPPORTED)
        limits->cpu_shares = 0;

    const struct {
        const char *name, *flag, *controller;
        bool is_set;
        enum level level;
    } rows[] = {
        {"memory", "--memory", "memory", limits->memory != 0, features->memory},
        {"cpus", "--cpus", "cpu", limits->millicpus != 0, features->cpus},
        {"cpu_shares", "--cpu-shares", "cpu", limits->cpu_shares != 0, features->cpu_shares},
        {"cpu_time", "--cpu-time", "cpu", limits->cpu_time != 0, features->cpu_time},
        {"pids", "--pids", "pids", limits->pids != 0, features->pids},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        if (!rows[i].is_set)
            continue;
        if (rows[i].level == LEVEL_UNSUPPORTED) {
            error_set(planner->error, ERROR_UNSUPPORTED, "the %s limit cannot be applied here", rows[i].name);
            error_hint(planner->error, "it needs the %s cgroup controller; %s 0 goes without the limit",
                       rows[i].controller, rows[i].flag);
            return false;
        }
        if (text_equal(rows[i].name, "pids") && counts_processes_by_user(planner)) {
            if (!concede(planner, "pids", LEVEL_UNSUPPORTED, "with no pids cgroup, each user inside is limited apart"))
                return false;
            continue;
        }
        const char *polling = text_equal(rows[i].name, "memory") ? MEMORY_POLLING : "polling";
        if (!concede(planner, rows[i].name, rows[i].level, rows[i].level == LEVEL_ENFORCED ? "cgroup" : polling))
            return false;
    }
    planner->plan->supervised = (struct limits){
        .memory = features->memory == LEVEL_SUPERVISED ? limits->memory : 0,
        .millicpus = features->cpus == LEVEL_SUPERVISED ? limits->millicpus : 0,
        .pids = features->pids == LEVEL_SUPERVISED ? limits->pids : 0,
    };
    if (limits->tmp_size)
        promise(planner, "tmp_size", LEVEL_ENFORCED, "tmpfs size");
    promise_timeout(planner);
    return true;
}

static bool promise_disk(struct planner *planner)
{
    enum level level = planner->facts->features.disk;
    struct disk_places *places = &planner->plan->disk_places;
    if (!planner->plan->limits.disk)
        return true;
    if (planner->policy->writable_root)
        list_add(planner->arena, &places->overlays, "/");
    if (planner->facts->stage.source)
        list_add(planner->arena, planner->facts->stage.upper ? &places->overlays : &places->folders,
                 planner->plan->workspace);
    list_each (mount, &planner->plan->mounts)
        if (mount->kind == MOUNT_BIND && mount->writable && mount->is_folder &&
            (path_within(mount->target, INSIDE_HOME) || path_within(mount->target, INSIDE_RUN_HOME) ||
             text_equal(mount->reason, PRIVATE_REASON) ||
             (planner->policy->guest_home && text_equal(mount->target, GUEST_HOME))))
            list_add(planner->arena, &places->folders, mount->target);
    if (!places->overlays.count && !places->folders.count)
        return concede(planner, "disk", LEVEL_ENFORCED, "a read-only root, and no stage or cache");
    if (level == LEVEL_UNSUPPORTED)
        return fail_with_hint(planner->error, ERROR_UNSUPPORTED, "--disk 0 goes without the limit",
                              "the disk limit cannot be applied here");
    return concede(planner, "disk", LEVEL_SUPERVISED, "polling, so a fast writer passes the cap before it is killed");
}

static bool promise_proxy(struct planner *planner, const char *wall)
{
    const struct network_policy *network = &planner->policy->network;
    promise(planner, "network", LEVEL_MEDIATED, arena_format(planner->arena, "%s and proxy", wall));
    if (network->secrets.count)
        promise(planner, "secrets", LEVEL_MEDIATED, "placeholders, swapped by the proxy");
    if (network->upstream_proxy && *network->upstream_proxy)
        return concede(planner, "address_check", LEVEL_UNSUPPORTED, "the upstream proxy resolves names");
    promise(planner, "address_check", LEVEL_MEDIATED, "proxy");
    return true;
}

static bool promise_network(struct planner *planner)
{
    if (planner->policy->network.ssh_agent)
        promise(planner, "ssh_agent", LEVEL_MEDIATED, "the proxy passes on only requests to list keys and to sign");
    const char *wall =
        planner->facts->features.may_filter_sockets ? USUAL_NETWORK_WALL " or " SOCKETS_WALL : USUAL_NETWORK_WALL;
    if (planner->plan->has_proxy && planner->policy->network.allow.count)
        return promise_proxy(planner, wall);
    promise(planner, "network", LEVEL_ENFORCED, wall);
    return true;
}

bool plan_open_network(struct arena *arena, struct plan *plan, cordon_error **error)
{
    struct guarantees shared = plan->guarantees;
    list_each (guarantee, &shared)
        if (text_equal(guarantee->name, "network") && guarantee->level == LEVEL_MEDIATED)
            return true;
    struct planner planner = {.arena = arena, .policy = plan->policy, .plan = plan, .error = error};
    plan->guarantees = (struct guarantees){0};
    list_each (guarantee, &shared) {
        if (!text_equal(guarantee->name, "network"))
            list_add(arena, &plan->guarantees, *guarantee);
        else if (!promise_proxy(&planner, guarantee->mechanism))
            return false;
    }
    return arena_check(arena, error);
}

void plan_note_pod_wall(struct plan *plan, bool has_namespace)
{
    const char *alone = has_namespace ? USUAL_NETWORK_WALL : SOCKETS_WALL;
    const char *with_proxy = has_namespace ? USUAL_NETWORK_WALL " and proxy" : SOCKETS_WALL " and proxy";
    list_each (guarantee, &plan->guarantees)
        if (text_equal(guarantee->name, "network"))
            guarantee->mechanism = guarantee->level == LEVEL_MEDIATED ? with_proxy : alone;
}

static void promise_paths(struct planner *planner)
{
    const char *watched = planner->facts->features.is_remote ? "mounts, and a check of what is brought back"
                                                             : "mounts, watched with inotify";
    if (planner->paths_are_watched)
        promise(planner, "protected_paths", LEVEL_SUPERVISED, watched);
    if (planner->git_is_opened)
        return;
    if (planner->git_is_watched)
        promise(planner, "git", LEVEL_SUPERVISED, watched);
    else if (planner->facts->git.folder)
        promise(planner, "git", LEVEL_ENFORCED, "read-only mount");
}

static void promise_privileges(struct planner *planner)
{
    if (planner->policy->allow_nested) {
        promise(
            planner, "privileges", LEVEL_ENFORCED,
            "no new privileges, seccomp; --allow-nested gave up Landlock, and the refusal of namespaces and mounts");
        return;
    }
    bool allows_namespaces = planner->policy->allow_namespaces;
    const char *mechanism = planner->plan->has_root_inside ? "eight capabilities for root inside, seccomp"
                            : allows_namespaces            ? "no new privileges, seccomp"
                                                           : "no capabilities, no new privileges, seccomp";
    promise(planner, "privileges", LEVEL_ENFORCED,
            arena_format(planner->arena, "%s%s", mechanism, allows_namespaces ? "; user namespaces are allowed" : ""));
}

/* Whether the image's accounts are apart from each other, and who root inside is on the host. */
static bool promise_identity(struct planner *planner)
{
    const struct plan *plan = planner->plan;
    if (!plan->has_root_inside)
        return true;
    if (plan->root.layers.count && plan->id_map.kind == ID_MAP_SINGLE)
        return concede(planner, "identity", LEVEL_UNSUPPORTED,
                       "one id, which is yours on the host; calls that change owner or user succeed and do nothing");
    const char *root = "the container's root, which is its host's unless the engine or the cluster remaps ids";
    if (plan->root.layers.count && plan->id_map.kind == ID_MAP_ROOT)
        root = "an unused id on the host";
    else if (plan->root.layers.count || planner->facts->features.caller_is_root_inside)
        root = "you on the host";
    promise(planner, "identity", LEVEL_ENFORCED,
            arena_format(planner->arena, "a range of ids; root inside is %s", root));
    return true;
}

static bool check_nesting(struct planner *planner)
{
    if (!planner->facts->features.allows_nesting)
        return fail_with_hint(planner->error, ERROR_UNSUPPORTED,
                              "use --backend native, or turn off the program's own sandbox",
                              "--allow-nested cannot work in a container or a pod, where parts of /proc are covered, "
                              "so that the kernel mounts no fresh one");
    return !planner->plan->has_root_inside ||
           fail_with_hint(planner->error, ERROR_UNSUPPORTED,
                          "leave out --user, --writable-root or the policy container",
                          "--allow-nested cannot work with an image's accounts");
}

bool plan_guarantees(struct planner *planner)
{
    bool is_nested = planner->policy->allow_nested;
    if (is_nested && !check_nesting(planner))
        return false;
    /* Landlock forbids every mount. */
    int landlock = is_nested ? 0 : planner->facts->features.landlock;
    bool allows_namespaces = planner->policy->allow_namespaces || is_nested;
    planner->plan->confinement = (landlock >= LANDLOCK_USABLE_VERSION ? CONFINE_LANDLOCK : 0U) |
                                 (landlock >= LANDLOCK_SOCKET_VERSION ? CONFINE_SOCKETS : 0U) |
                                 (allows_namespaces ? CONFINE_ALLOW_NAMESPACES : 0U) |
                                 (is_nested ? CONFINE_ALLOW_NESTED : 0U);
    /* Landlock's rights reach all that lies beneath a folder, so a writable root leaves it no write to refuse. */
    bool has_landlock = planner->plan->confinement & CONFINE_LANDLOCK && !planner->policy->writable_root;
    promise(planner, "filesystem", LEVEL_ENFORCED, has_landlock ? "mount namespace and Landlock" : "mount namespace");
    promise(planner, "processes", LEVEL_ENFORCED, "pid namespace");
    promise_privileges(planner);
    promise_paths(planner);
    enum level sockets = planner->plan->confinement & CONFINE_SOCKETS ? LEVEL_ENFORCED : LEVEL_UNSUPPORTED;
    return promise_network(planner) && plan_limits(planner) && promise_disk(planner) && promise_identity(planner) &&
           concede(planner, "unix_sockets", sockets,
                   sockets == LEVEL_ENFORCED ? "Landlock" : "a socket in a mounted folder can be reached");
}

bool plan_host_guarantees(struct planner *planner)
{
    static const char *const walls[] = {"filesystem", "processes", "privileges", "network"};
    const struct limits *asked = &planner->policy->limits;
    planner->plan->limits = (struct limits){.timeout = asked->timeout, .max_output = asked->max_output};
    for (size_t i = 0; i < COUNT_OF(walls); i++)
        if (!concede(planner, walls[i], LEVEL_UNSUPPORTED, "runs on the host"))
            return false;
    promise_timeout(planner);
    return true;
}

void plan_change_timeout(struct arena *arena, struct plan *plan, int64_t timeout)
{
    struct guarantees shared = plan->guarantees;
    plan->guarantees = (struct guarantees){0};
    list_each (guarantee, &shared)
        if (strcmp(guarantee->name, "timeout") != 0)
            list_add(arena, &plan->guarantees, *guarantee);
    plan->limits.timeout = timeout;
    promise_timeout(&(struct planner){.arena = arena, .policy = plan->policy, .plan = plan});
}
