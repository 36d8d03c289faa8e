/*
 * In version 1 a sandbox's cgroups go beneath the caller's own. In version 2 only the root cgroup may hold both
 * processes and children with limits, so elsewhere they go beside the caller's, inside a subtree that was delegated
 * to it, or in a scope that systemd delegates for the one run. The caller's own process is never moved.
 */
#include "backend/native/cgroup_place.h"

#include "backend/native/systemd.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"

#include <linux/magic.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

#define FILE_LIMIT ((size_t)64 << 10)
#define SCOPE_TIMEOUT (5 * SECOND)

const char *controller_name(enum controller controller)
{
    static const char *const names[] = {"memory", "pids", "cpu", "cpuacct"};
    return names[controller];
}

/* "" if it cannot be read. */
static const char *read_text(struct arena *arena, const char *folder, const char *name)
{
    auto_buffer struct buffer content = BUFFER_UP_TO(FILE_LIMIT);
    return file_read(AT_FDCWD, path_join(arena, folder, name), &content) ? arena_copy(arena, buffer_text(&content))
                                                                         : "";
}

static bool allows(const char *path, int access)
{
    return faccessat(AT_FDCWD, path, access, AT_EACCESS) == 0;
}

/* The folder of the hierarchy with this controller, or of the unified one for "", from the text of /proc/PID/cgroup. */
static const char *folder_of(struct arena *arena, const char *memberships, const char *controller)
{
    struct strings lines = {0};
    strings_split(arena, &lines, memberships, "\n");
    list_each (line, &lines) {
        const char *names = strchr(*line, ':');
        const char *path = names ? strchr(++names, ':') : NULL;
        /* A cgroup outside the caller's cgroup namespace is shown with "..". */
        if (!path || path[1] != '/' || text_after(path, ":/.."))
            continue;
        const char *hierarchy = arena_copy_bytes(arena, names, (size_t)(path - names));
        struct strings controllers = {0};
        strings_split(arena, &controllers, hierarchy, ",");
        if (controller[0] ? strings_contain(&controllers, controller) : !hierarchy[0])
            return path_join(arena, CGROUP_TOP, arena_format(arena, "./%s%s", hierarchy, path + 1));
    }
    return NULL;
}

static bool has_limit(struct arena *arena, const char *folder, const char *name)
{
    const char *text = read_text(arena, folder, name);
    return text[0] && !text_after(text, "max");
}

static bool caps_memory_or_cpu(struct arena *arena, const char *folder)
{
    return has_limit(arena, folder, "memory.max") || has_limit(arena, folder, "memory.high") ||
           has_limit(arena, folder, "cpu.max");
}

/* A scope lies under the user's slice, or for root under the top. systemd caps the tasks of every unit by itself. */
static bool scope_would_escape(struct arena *arena, const char *own)
{
    const char *shared = arena_format(arena, "user-%u.slice", geteuid());
    for (const char *folder = own; path_within(folder, CGROUP_TOP); folder = path_parent(arena, folder)) {
        if (geteuid() != 0 && text_equal(path_name(folder), shared))
            break;
        if (caps_memory_or_cpu(arena, folder))
            return true;
    }
    return false;
}

/* systemd is the only writer of its slices and of the top of a manager's tree, whoever owns their files. */
static bool belongs_to_systemd(const char *folder)
{
    const char *name = path_name(folder);
    if (text_equal(folder, CGROUP_TOP) || text_ends_with(name, ".slice") || text_after(name, "user@"))
        return true;
    bool is_unit = text_ends_with(name, ".service") || text_ends_with(name, ".scope");
    return is_unit && geteuid() == 0 && getxattr(folder, "trusted.delegate", NULL, 0) < 0;
}

static bool can_fill(struct arena *arena, const char *folder)
{
    return allows(folder, W_OK) && allows(path_join(arena, folder, "cgroup.procs"), W_OK);
}

static const char *unified_parent(struct arena *arena, const char *own, bool has_systemd)
{
    /* Only the real root, unlike that of a cgroup namespace, has no type. */
    if (text_equal(own, CGROUP_TOP))
        return !allows(CGROUP_TOP "/cgroup.type", F_OK) && can_fill(arena, CGROUP_TOP) ? CGROUP_TOP : NULL;
    const char *parent = path_parent(arena, own);
    if ((has_systemd && belongs_to_systemd(parent)) || !can_fill(arena, parent) ||
        !text_equal(read_text(arena, own, "cgroup.type"), "domain\n"))
        return NULL;
    return caps_memory_or_cpu(arena, own) || has_limit(arena, own, "pids.max") ? NULL : parent;
}

static struct cgroup_place unified_place(const char *parent)
{
    return (struct cgroup_place){.version = 2, .parents = {parent, parent, parent, parent}};
}

struct cgroup_place cgroup_place_find(struct arena *arena)
{
    const char *memberships = read_text(arena, "/proc/self", "cgroup");
    struct statfs top;
    if (statfs(CGROUP_TOP, &top) == 0 && top.f_type == CGROUP2_SUPER_MAGIC) {
        const char *own = folder_of(arena, memberships, "");
        bool has_systemd = systemd_is_running();
        struct cgroup_place place = unified_place(own ? unified_parent(arena, own, has_systemd) : NULL);
        place.memberships = memberships;
        place.may_ask_systemd = own && has_systemd && !place.parents[0] && !scope_would_escape(arena, own);
        return place;
    }
    struct cgroup_place place = {.version = 1, .memberships = memberships};
    for (enum controller each = 0; each < CONTROLLER_COUNT; each++) {
        const char *own = folder_of(arena, memberships, controller_name(each));
        place.parents[each] = own && allows(own, W_OK) ? own : NULL;
    }
    return place;
}

const char *cgroup_place_of_caller(struct arena *arena, const struct cgroup_place *place, const char *controller)
{
    return place->memberships ? folder_of(arena, place->memberships, controller) : NULL;
}

bool cgroup_place_from_systemd(struct cgroup_place *place, struct instance *instance, pid_t monitor,
                               cordon_error **error)
{
    struct arena *arena = instance->arena;
    const char *unit = arena_format(arena, "cordon-%s.scope", instance->id);
    if (!arena_check(arena, error) || !systemd_start_scope(unit, monitor, deadline_in(SCOPE_TIMEOUT), error))
        return false;

    const char *process = arena_format(arena, "/proc/%d", monitor);
    const char *scope = folder_of(arena, read_text(arena, process, "cgroup"), "");
    if (!scope || !text_equal(path_name(scope), unit))
        return fail(error, ERROR_UNAVAILABLE, "systemd did not start %s", unit);

    /* The scope itself must be empty before its children can have limits. */
    const char *leaf = path_join(arena, scope, "monitor");
    if (!folder_make(AT_FDCWD, leaf, 0755) ||
        !file_write_text(AT_FDCWD, path_join(arena, leaf, "cgroup.procs"), path_name(process)))
        return fail_errno(error, "cannot use %s", scope);
    *place = unified_place(scope);
    return true;
}
