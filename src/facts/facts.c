/* This runs before every command starts, so it looks only at named paths, and walks a tree only for a glob. */
#include "facts/facts.h"

#include "base/accounts.h"
#include "base/file.h"
#include "base/path.h"
#include "base/places.h"
#include "base/text.h"
#include "facts/autorun.h"
#include "facts/credentials.h"

#include <sys/stat.h>

#define ACCOUNTS_LIMIT ((size_t)1 << 20)

/* getpwuid would load the name service's modules, and perhaps ask a server. */
static const char *account_name(struct arena *arena, const char *file, unsigned id, const char *fallback)
{
    if (id == 0)
        return "root";
    auto_buffer struct buffer accounts = BUFFER_UP_TO(ACCOUNTS_LIMIT);
    file_read(AT_FDCWD, file, &accounts);
    struct account_field name = accounts_name_of(buffer_text(&accounts), id);
    return name.length ? accounts_copy(arena, name) : fallback;
}

/* A caller whose account is in a directory service is known by $USER. */
static void name_identity(struct arena *arena, const struct strings *environment, struct identity *identity)
{
    const char *name = identity->uid == geteuid() ? variables_get(environment, "USER") : NULL;
    if (!name || !name[0] || strpbrk(name, ":\n") || text_equal(name, "root"))
        name = "user";
    identity->user = account_name(arena, "/etc/passwd", identity->uid, name);
    identity->group = account_name(arena, "/etc/group", identity->gid, name);
}

static bool gather_identity(struct arena *arena, const struct policy *policy, struct facts *facts, cordon_error **error)
{
    struct stat workspace;
    if (stat(policy->workspace, &workspace) != 0)
        return fail_errno(error, "cannot look at the workspace %s", policy->workspace);

    struct identity *identity = &facts->identity;
    *identity = (struct identity){.uid = geteuid(), .gid = getegid()};
    if (identity->uid == 0 && !facts->features.caller_is_root_inside)
        *identity = (struct identity){.uid = workspace.st_uid, .gid = workspace.st_gid};
    identity->owns_workspace = identity->uid == workspace.st_uid;
    if (facts->features.caller_is_root_inside)
        identity->uid = identity->gid = 0;
    name_identity(arena, &facts->environment, identity);
    if (facts->features.own_uid) {
        identity->user = identity->uid ? identity->user : "user";
        identity->group = identity->gid ? identity->group : "user";
        identity->uid = identity->gid = facts->features.own_uid;
    }
    return true;
}

static bool gather_secrets(struct arena *arena, const struct policy *policy, struct facts *facts, cordon_error **error)
{
    list_each (secret, &policy->network.secrets) {
        char digits[PLACEHOLDER_DIGITS + 1];
        if (!text_random(digits, sizeof digits))
            return fail_errno(error, "cannot make a placeholder for %s", secret->variable);
        const char *prefix = credentials_prefix(arena, &policy->caller, secret);
        list_add(arena, &facts->placeholders, arena_format(arena, "%scordon-%s", prefix, digits));
        if (secret->file)
            list_add(arena, &facts->secret_files, locate(arena, policy->workspace, secret->file));
    }
    return true;
}

static void locate_all(struct arena *arena, const struct policy *policy, const struct strings *names,
                       struct locations *found)
{
    list_each (name, names)
        list_add(arena, found, locate(arena, policy->workspace, *name));
}

static void add_alias(struct arena *arena, const struct policy *policy, const char *name, struct facts *facts)
{
    if (!name || name[0] != '/' || text_equal(name, policy->directory))
        return;
    struct location found = locate(arena, policy->workspace, name);
    if (found.kind == LOCATION_FOLDER && found.links.count)
        list_add(arena, &facts->aliases, found);
}

static bool may_be_visible(const struct policy *policy, const struct facts *facts, const char *path)
{
    const struct locations *lists[] = {&facts->system, &facts->read, &facts->write};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        list_each (shown, lists[i])
            if (path_within(path, shown->path))
                return true;
    return path_within(path, policy->workspace);
}

static bool gather_own_places(struct arena *arena, const struct policy *policy, struct facts *facts,
                              cordon_error **error)
{
    const char *config = place_config(arena, &policy->caller);
    if (config)
        list_add(arena, &facts->own, locate(arena, policy->workspace, config));
    const char *name = place_state(arena, &policy->caller);
    if (!name)
        return true;

    /* This run may create the state folder later, and a mount can hide only a folder that exists. */
    struct location state = locate(arena, policy->workspace, name);
    if (state.kind == LOCATION_MISSING && may_be_visible(policy, facts, state.path)) {
        if (!folder_make(AT_FDCWD, state.path, 0700))
            return fail_errno(error, "cannot make %s", state.path);
        state = locate(arena, policy->workspace, name);
    }
    list_add(arena, &facts->own, state);
    return true;
}

/* Access to one of these sockets gives control of the host, so they are hidden when a mounted folder holds them. */
static void gather_sockets(struct arena *arena, const struct policy *policy, struct facts *facts)
{
    static const struct {
        const char *variable, *path;
    } sockets[] = {
        {NULL, "/run/docker.sock"},
        {NULL, "/run/containerd/containerd.sock"},
        {NULL, "/run/podman/podman.sock"},
        {NULL, "/run/dbus/system_bus_socket"},
        {NULL, "/run/systemd/private"},
        {"DOCKER_HOST", ""},
        {"SSH_AUTH_SOCK", ""},
        {"XDG_RUNTIME_DIR", "docker.sock"},
        {"XDG_RUNTIME_DIR", "podman/podman.sock"},
        {"XDG_RUNTIME_DIR", "bus"},
        {"XDG_RUNTIME_DIR", "systemd/private"},
        {"HOME", ".docker/run/docker.sock"},
        {"HOME", ".docker/desktop/docker.sock"},
        {"HOME", ".colima/default/docker.sock"},
        {"HOME", ".rd/docker.sock"},
    };
    for (size_t i = 0; i < COUNT_OF(sockets); i++) {
        const char *base = sockets[i].variable ? variables_get(&facts->environment, sockets[i].variable) : "/";
        if (base && text_after(base, "unix://"))
            base = text_after(base, "unix://");
        if (!base || base[0] != '/')
            continue;
        const char *name = path_join(arena, base, sockets[i].path);
        if (!facts->read.count && !facts->write.count && !may_be_visible(policy, facts, name))
            continue;
        struct location socket = locate(arena, policy->workspace, name);
        if (socket.kind == LOCATION_SPECIAL)
            list_add(arena, &facts->sockets, socket);
    }
}

static bool gather_for_sandbox(struct arena *arena, const struct policy *policy, struct facts *facts,
                               cordon_error **error)
{
    if (!gather_identity(arena, policy, facts, error) || !gather_secrets(arena, policy, facts, error))
        return false;
    facts_gather_system(arena, policy, facts);
    facts_gather_mirrors(arena, policy, facts);
    facts_gather_ssh(arena, policy, facts);
    locate_all(arena, policy, &policy->read, &facts->read);
    locate_all(arena, policy, &policy->write, &facts->write);
    locate_all(arena, policy, &policy->hide, &facts->hide);
    locate_all(arena, policy, &policy->protect, &facts->protect);
    locate_all(arena, policy, &policy->files, &facts->policy_files);
    list_each (name, &policy->named_folders)
        add_alias(arena, policy, *name, facts);
    add_alias(arena, policy, variables_get(&facts->environment, "PWD"), facts);
    if (policy->audit)
        list_add(arena, &facts->audit, locate(arena, "/", policy->audit));
    if (policy->mount_at)
        facts->mount_at = locate(arena, "/", policy->mount_at);
    if (!facts_gather_patterns(arena, policy, facts, error))
        return false;
    autorun_gather(arena, policy, facts);
    facts->uses_pnpm = policy->access == WORKSPACE_READ_WRITE &&
                       (access(path_join(arena, policy->workspace, "pnpm-lock.yaml"), F_OK) == 0 ||
                        access(path_join(arena, policy->directory, "pnpm-lock.yaml"), F_OK) == 0);
    gather_sockets(arena, policy, facts);
    return gather_own_places(arena, policy, facts, error) && facts_gather_git(arena, policy, facts, error) &&
           facts_gather_toolchains(arena, policy, facts, error) && facts_gather_devices(arena, policy, facts, error);
}

struct facts *facts_gather(struct arena *arena, const struct policy *policy, const struct features *features,
                           const struct etc_search *optional_search, cordon_error **error)
{
    struct facts *facts = arena_alloc(arena, sizeof *facts);
    if (!facts) {
        error_set_no_memory(error);
        return NULL;
    }
    facts->features = *features;
    facts->environment = policy->caller.environment;

    if (!features->is_isolated)
        facts->identity = (struct identity){.uid = geteuid(), .gid = getegid()};
    else if (gather_for_sandbox(arena, policy, facts, error))
        facts_gather_root_only(arena, policy, optional_search, facts);
    else
        return NULL;
    return arena_check(arena, error) ? facts : NULL;
}
