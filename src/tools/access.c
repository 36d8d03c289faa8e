/*
 * A path is followed name by name through the plan's mounts, as the kernel would follow it inside, so a link that
 * leads out of the workspace gets the answer of where it leads. A flag is suggested only if a plan made with it
 * gives the better answer.
 */
#include "tools/access.h"

#include "base/path.h"
#include "base/text.h"
#include "plan/planner.h"

#include <limits.h>
#include <sys/stat.h>

#define LINK_LIMIT 40

struct walk {
    struct arena *arena;
    const struct plan *plan;
    const struct facts *facts;
    const char *at;     /* inside */
    const char *closed; /* a folder on the way that the command may not search */
    unsigned links;
};

static const char *source_of(const struct walk *walk, const struct mount *mount, const char *inside)
{
    return path_join(walk->arena, mount->source, path_below(inside, mount->target));
}

/* wanted is R_OK, W_OK and X_OK, which are also the bits of a mode. The command has no capability that overrides. */
static bool mode_allows(const struct walk *walk, const struct mount *mount, const char *source, int wanted)
{
    const struct plan *plan = walk->plan;
    struct stat status;
    if (geteuid() != 0 && walk->facts->features.has_user_namespace)
        return access(source, wanted) == 0;
    if (stat(source, &status) != 0)
        return false;
    bool is_unmapped = mount->is_system && walk->facts->features.has_stand_in_for_root;
    bool is_owner = status.st_uid == (geteuid() ? geteuid() : plan->uid) && !(is_unmapped && status.st_uid == 0);
    /* A copy belongs to the command, whoever owns the original. */
    is_owner |= walk->facts->features.is_remote;
    bool is_member = status.st_gid == (geteuid() ? getegid() : plan->gid) && !(is_unmapped && status.st_gid == 0);
    return ((int)(status.st_mode >> (is_owner ? 6 : is_member ? 3 : 0)) & wanted) == wanted;
}

static const char *link_at(const struct walk *walk)
{
    const struct mount *mount = mount_covering(&walk->plan->mounts, walk->at);
    if (!mount_shows_host(mount))
        return NULL;
    if (mount->kind == MOUNT_LINK)
        return mount->source;
    char content[PATH_MAX];
    ssize_t length = readlink(source_of(walk, mount, walk->at), content, sizeof content);
    return length > 0 ? arena_copy_bytes(walk->arena, content, (size_t)length) : NULL;
}

static void follow(struct walk *walk, const char *rest)
{
    for (walk->at = "/"; *(rest += strspn(rest, "/"));) {
        const char *folder = walk->at;
        const struct mount *mount = mount_covering(&walk->plan->mounts, folder);
        const char *source = mount_shows_host(mount) ? source_of(walk, mount, folder) : NULL;
        struct stat status;
        if (source && !walk->closed && stat(source, &status) == 0 && S_ISDIR(status.st_mode) &&
            !mode_allows(walk, mount, source, X_OK))
            walk->closed = folder;

        size_t length = strcspn(rest, "/");
        walk->at = path_join(walk->arena, folder, arena_copy_bytes(walk->arena, rest, length));
        rest += length;
        const char *link = walk->links <= LINK_LIMIT ? link_at(walk) : NULL;
        if (link) {
            walk->links++;
            walk->at = link[0] == '/' ? "/" : folder;
            rest = arena_format(walk->arena, "%s/%s", link, rest);
        }
    }
}

static bool must_stay_absent(const struct plan *plan, const char *source)
{
    list_each (watch, &plan->watches)
        if (watch->kind == WATCH_ABSENT && path_within(source, watch->path))
            return true;
    return false;
}

static void judge_bind(const struct walk *walk, const struct mount *mount, struct access *answer)
{
    struct location found = locate(walk->arena, "/", source_of(walk, mount, walk->at));
    bool exists = location_exists(&found);
    /* A missing path would be created in the deepest folder that exists, so that folder's mode decides. */
    bool is_folder = !exists || found.kind == LOCATION_FOLDER;
    bool may_write = (exists || found.cause == ENOENT) &&
                     mode_allows(walk, mount, exists ? found.path : found.folder, W_OK | (is_folder ? X_OK : 0));
    bool is_watched = !exists && must_stay_absent(walk->plan, found.path);
    answer->is_visible = exists && mode_allows(walk, mount, found.path, R_OK);
    answer->is_writable = mount->writable && may_write && !is_watched;

    const char *but = "";
    if (is_watched)
        but = "; this path is protected, and what appears there is moved aside";
    else if (!exists)
        but = arena_format(walk->arena, "; on the host: %s", text_of_errno(found.cause));
    else if (!answer->is_visible || answer->is_writable != mount->writable)
        but = "; the file's own permissions keep the command out";
    answer->reason = arena_format(walk->arena, "%s is %s (%s)%s", mount->target,
                                  mount->writable ? "read-write" : "read-only", mount->reason, but);
}

static bool leads_to_mount(const struct walk *walk)
{
    list_each (mount, &walk->plan->mounts)
        if (path_within(mount->target, walk->at))
            return true;
    return false;
}

static void judge_kernel_folder(const struct walk *walk, struct access *answer)
{
    static const char *const devices[] = {"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"};
    static const char *const shown[] = {"/proc",      "/sys/devices/system", "/dev/pts",    "/dev/ptmx", "/dev/tty",
                                        "/dev/stdin", "/dev/stdout",         "/dev/stderr", "/dev/fd"};
    for (size_t i = 0; i < COUNT_OF(devices); i++)
        answer->is_writable |= text_equal(walk->at, devices[i]);
    list_each (device, &walk->plan->devices)
        answer->is_writable |= text_equal(walk->at, device->target);
    answer->is_visible = answer->is_writable || leads_to_mount(walk) || text_equal(walk->at, "/sys");
    for (size_t i = 0; i < COUNT_OF(shown); i++)
        answer->is_visible |= path_within(walk->at, shown[i]) && access(walk->at, F_OK) == 0;
    answer->is_private = true;
    answer->reason = "the sandbox has a minimal /dev, /proc and /sys of its own";
}

static void judge_own(const struct walk *walk, const struct mount *mount, struct access *answer)
{
    struct arena *arena = walk->arena;
    answer->is_private = true;
    if (mount && mount->kind == MOUNT_FILE) {
        answer->is_visible = text_equal(walk->at, mount->target);
        answer->is_writable = answer->is_visible && mount->writable;
        answer->reason = arena_format(arena, "cordon writes a %s of its own (%s)", mount->target, mount->reason);
    } else if (mount && mount->kind == MOUNT_SCRATCH) {
        answer->is_visible = leads_to_mount(walk);
        answer->is_writable = answer->is_visible || access(walk->at, F_OK) != 0;
        answer->reason = arena_format(arena, "%s is private scratch space, which starts empty and is lost at the end",
                                      mount->target);
    } else if (leads_to_mount(walk)) {
        answer->reason = "it is a made-up, read-only folder that holds only the way to what is mounted below it";
    } else {
        answer->is_private = false;
        answer->reason = !mount && walk->plan->policy->image ? "no mount shows it; the image may have one of its own"
                                                             : "no mount shows it";
    }
}

static struct access judge(struct arena *arena, const struct plan *plan, const struct facts *facts, const char *path)
{
    const char *rest = plan->policy->mount_at ? path_below(path, plan->policy->workspace) : NULL;
    struct walk walk = {arena, plan, .facts = facts};
    follow(&walk, rest ? arena_format(arena, "%s/%s", plan->workspace, rest) : path);

    struct access answer = {path, .inside = walk.at};
    const struct mount *mount = mount_covering(&plan->mounts, walk.at);
    if (walk.links > LINK_LIMIT)
        answer.reason = text_of_errno(ELOOP);
    else if (mount && mount->kind == MOUNT_HIDDEN)
        answer.reason = arena_format(arena, "%s is hidden (%s)", mount->target, mount->reason);
    else if (walk.closed)
        answer.reason = arena_format(arena, "the permissions of %s keep the command out", walk.closed);
    else if (mount_shows_host(mount))
        judge_bind(&walk, mount, &answer);
    else if (!mount && (path_within(walk.at, "/dev") || path_within(walk.at, "/proc") || path_within(walk.at, "/sys")))
        judge_kernel_folder(&walk, &answer);
    else
        judge_own(&walk, mount, &answer);
    return answer;
}

static bool would_allow(const struct policy *policy, const struct facts *facts, const char *path, bool to_write)
{
    auto_arena struct arena arena = {0};
    struct plan plan;
    const struct facts *other = facts_gather(&arena, policy, &facts->features, NULL, NULL);
    if (!other || !plan_make(&arena, policy, other, &plan, NULL))
        return false;
    struct access answer = judge(&arena, &plan, other, path);
    return !answer.is_private && (to_write ? answer.is_writable : answer.is_visible);
}

static const char *find_flag(struct arena *arena, const struct plan *plan, const struct facts *facts, const char *path,
                             bool to_write)
{
    struct policy opened = *plan->policy;
    opened.access = WORKSPACE_READ_WRITE;
    /* Replacing a policy file with a built-in policy would also drop what that file hides and denies. */
    if (to_write && text_equal(plan->policy->name, "readonly") && would_allow(&opened, facts, path, true))
        return "--policy workspace-write";

    struct location found = locate(arena, "/", path);
    const char *grants[] = {found.path, path, location_exists(&found) ? NULL : found.folder};
    for (size_t i = 0; i < COUNT_OF(grants) && grants[i]; i++) {
        struct policy granted = *plan->policy;
        struct strings *list = to_write ? &granted.write : &granted.read;
        struct strings longer = {0};
        list_each (name, list)
            list_add(arena, &longer, *name);
        list_add(arena, &longer, grants[i]);
        *list = longer;
        if (would_allow(&granted, facts, path, to_write))
            return arena_format(arena, "%s %s", to_write ? "--write" : "--read", shell_quote(arena, grants[i]));
    }
    return NULL;
}

static struct access judge_on_host(struct arena *arena, const char *path)
{
    struct location found = locate(arena, "/", path);
    return (struct access){path, found.path, .is_visible = access(path, R_OK) == 0,
                           .is_writable = access(found.cause == ENOENT ? found.folder : path, W_OK) == 0,
                           .reason = "full-access runs on the host, with the caller's own permissions"};
}

bool access_explain(struct arena *arena, const struct plan *plan, const struct facts *facts, const char *path,
                    struct access *access, cordon_error **error)
{
    if (strlen(path) >= PATH_MAX)
        return fail(error, ERROR_INVALID, "the path to explain is longer than %d bytes", PATH_MAX - 1);
    /* After a link, ".." is not the folder that the name suggests. */
    struct location found = locate(arena, plan->policy->directory, path);
    bool climbs = strstr(arena_format(arena, "/%s/", path), "/../") != NULL;
    path = climbs ? found.path : found.name;
    if (!plan->is_isolated) {
        *access = judge_on_host(arena, path);
        return arena_check(arena, error);
    }
    *access = judge(arena, plan, facts, path);
    if (!access->is_visible)
        access->to_read = find_flag(arena, plan, facts, path, false);
    if (!access->is_writable)
        access->to_write = find_flag(arena, plan, facts, path, true);
    return arena_check(arena, error);
}
