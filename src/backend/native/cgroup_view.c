/*
 * The sandbox's own cgroup is shown read-only. A supervised limit has none, so plain files state it. Java and Go read
 * those only where /proc/self/mountinfo lists a cgroup mount, so the caller's cgroup is mounted there and then covered.
 */
#include "backend/native/cgroup_view.h"

#include "base/path.h"
#include "base/text.h"

#include <inttypes.h>

/* What version 1 gives for no limit. */
#define NO_MEMORY_LIMIT "9223372036854771712"

struct view {
    struct arena *arena;
    const struct cgroup *cgroup;
    const struct limits *wanted;
    struct kernel_steps covered, shown;
};

static void add_file(struct view *view, const char *folder, const char *name, const char *value)
{
    list_add(view->arena, &view->shown,
             {STEP_FILE, 0, path_join(view->arena, folder, name), arena_format(view->arena, "%s\n", value)});
}

static const char *number(struct view *view, uint64_t value)
{
    return arena_format(view->arena, "%" PRIu64, value);
}

static const char *quota(struct view *view)
{
    return number(view, view->wanted->millicpus * CGROUP_CPU_PERIOD / 1000);
}

static bool supervises_memory(const struct view *view)
{
    return view->wanted->memory && !view->cgroup->applied.memory;
}

static bool supervises_cpus(const struct view *view)
{
    return view->wanted->millicpus && !view->cgroup->applied.millicpus;
}

/* In a container, the caller's cgroup may not be where its path says. */
static void add_covered(struct view *view, const char *target, const char *source)
{
    if (source && access(source, X_OK) == 0)
        list_add(view->arena, &view->covered, {STEP_BIND, STEP_IS_FOLDER, target, source});
}

static void add_unified(struct view *view)
{
    const struct cgroup *cgroup = view->cgroup;
    const char *own = cgroup->folders.count ? cgroup->folders.items[0] : NULL;
    if (own && !supervises_memory(view) && !supervises_cpus(view)) {
        list_add(view->arena, &view->shown, {STEP_BIND, STEP_IS_FOLDER, CGROUP_TOP, own});
        return;
    }
    add_covered(view, CGROUP_TOP, own ? own : cgroup_place_of_caller(view->arena, &cgroup->place, ""));
    add_file(view, CGROUP_TOP, "cgroup.controllers", "cpu memory");
    add_file(view, CGROUP_TOP, "memory.max", view->wanted->memory ? number(view, view->wanted->memory) : "max");
    add_file(view, CGROUP_TOP, "memory.high", "max");
    add_file(view, CGROUP_TOP, "memory.current", "0");
    add_file(
        view, CGROUP_TOP, "cpu.max",
        arena_format(view->arena, "%s %" PRIu64, view->wanted->millicpus ? quota(view) : "max", CGROUP_CPU_PERIOD));
}

static const char *own_below(const struct view *view, const char *parent)
{
    list_each (folder, &view->cgroup->folders)
        if (text_equal(path_parent(view->arena, *folder), parent))
            return *folder;
    return NULL;
}

/* Java ignores every limit unless all four of these are mounted. Controllers may share a hierarchy, as "cpu,cpuacct".
 */
static void add_hierarchies(struct view *view)
{
    static const char *const controllers[] = {"memory", "cpu", "cpuacct", "cpuset"};
    struct arena *arena = view->arena;
    struct strings seen = {0};
    for (size_t i = 0; i < COUNT_OF(controllers); i++) {
        const char *callers = cgroup_place_of_caller(arena, &view->cgroup->place, controllers[i]);
        const char *rest = callers ? path_below(callers, CGROUP_TOP) : NULL;
        if (!rest)
            continue;
        const char *hierarchy = arena_copy_bytes(arena, rest, strcspn(rest, "/"));
        const char *target = path_join(arena, CGROUP_TOP, hierarchy);
        bool states_memory = text_equal(controllers[i], "memory") && supervises_memory(view);
        bool states_cpus = text_equal(controllers[i], "cpu") && supervises_cpus(view);
        if (!text_equal(hierarchy, controllers[i]))
            list_add(arena, &view->shown, {STEP_LINK, 0, path_join(arena, CGROUP_TOP, controllers[i]), hierarchy});
        if (!strings_contain(&seen, hierarchy)) {
            list_add(arena, &seen, hierarchy);
            const char *own = own_below(view, callers);
            if (own && !states_memory && !states_cpus)
                list_add(arena, &view->shown, {STEP_BIND, STEP_IS_FOLDER, target, own});
            else
                add_covered(view, target, own ? own : callers);
        }
        if (states_memory) {
            add_file(view, target, "memory.limit_in_bytes", number(view, view->wanted->memory));
            add_file(view, target, "memory.soft_limit_in_bytes", NO_MEMORY_LIMIT);
            add_file(view, target, "memory.usage_in_bytes", "0");
        }
        if (states_cpus) {
            add_file(view, target, "cpu.cfs_quota_us", quota(view));
            add_file(view, target, "cpu.cfs_period_us", number(view, CGROUP_CPU_PERIOD));
        }
    }
}

void cgroup_view_add(struct arena *arena, const struct cgroup *cgroup, struct kernel_steps *steps)
{
    const struct limits *wanted = &cgroup->wanted;
    if (!wanted->memory && !wanted->millicpus)
        return;
    struct view view = {.arena = arena, .cgroup = cgroup, .wanted = wanted};
    if (cgroup->place.version == 2)
        add_unified(&view);
    else
        add_hierarchies(&view);
    list_each (step, &view.covered)
        list_add(arena, steps, *step);
    if (view.covered.count)
        list_add(arena, steps, {STEP_EMPTY, STEP_IS_FOLDER, CGROUP_TOP, ""});
    list_each (step, &view.shown)
        list_add(arena, steps, *step);
}
