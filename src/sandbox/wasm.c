/* The way in: from a policy to the mounts, folders and arguments of cordon-wasm. */
#include "sandbox/wasm.h"

#include "base/helper.h"
#include "base/path.h"
#include "base/text.h"
#include "plan/planner.h"
#include "sandbox/request.h"
#include "sandbox/sandbox.h"

#include <inttypes.h>
#include <sys/stat.h>

#define PRIVATE_SIZE ((uint64_t)1 << 20)
/* Besides one for each CPU, which compiling in parallel takes. */
#define SPARE_THREADS 16

cordon_request *cordon_request_new_wasm(const char *const *argv, uint64_t fuel, cordon_error **error)
{
    cordon_request *request = cordon_request_new(argv, error);
    if (request) {
        request->is_wasm = true;
        request->fuel = fuel;
    }
    return request;
}

/* @packages comes unasked with workspace-write, so it alone is no request for a network. */
static bool check_policy(const struct policy *policy, const cordon_config *config, cordon_error **error)
{
    const struct network_policy *network = &policy->network;
    const char *no_sockets = "WASI preview 1 has no sockets";
    const struct {
        bool is_set;
        const char *what, *why;
    } demands[] = {
        {policy->full_access, "full-access", "a module runs only inside a sandbox"},
        {network->secrets.count != 0, "--secret", no_sockets},
        {network->publish.count != 0, "--publish", no_sockets},
        {network->enabled && network->allow.count && (!policy->has_packages || cordon_config_get(config, "allow")),
         "--allow", no_sockets},
        {(policy->permissions & (CORDON_PERMIT_GPU | CORDON_PERMIT_AUDIO | CORDON_PERMIT_VIDEO)) != 0,
         "--permit for a device", "WASI preview 1 has no devices"},
        {policy->image != NULL, "--image", "Wasmtime needs this machine's system libraries"},
    };
    for (size_t i = 0; i < COUNT_OF(demands); i++)
        if (demands[i].is_set)
            return fail_with_hint(error, ERROR_UNSUPPORTED, "leave it out, or run a native program with 'cordon run'",
                                  "a WebAssembly module cannot be given %s: %s", demands[i].what, demands[i].why);
    return true;
}

/* One in the workspace is read from inside, so that hidden paths, links and a stage count as for any other file. */
static bool place_module(struct sandbox *sandbox, struct wasm *wasm, cordon_error **error)
{
    const struct policy *policy = &sandbox->policy;
    const char *path = path_join(&sandbox->arena, policy->directory, wasm->name);
    const char *real = path_resolve(&sandbox->arena, path);
    int cause = errno;
    const char *below = path_below(path, policy->workspace);
    if (!below && real)
        below = path_below(real, policy->workspace);
    if (below && policy->view == WORKSPACE_WHOLE && (real || policy->stage)) {
        wasm->module = path_join(&sandbox->arena, policy->mount_at ? policy->mount_at : policy->workspace, below);
        return true;
    }
    struct stat status;
    if (!real)
        return fail_with_hint(error, ERROR_NOT_FOUND, "name a .wasm file", "cannot read the module %s: %s", wasm->name,
                              text_of_errno(cause));
    if (stat(real, &status) != 0 || !S_ISREG(status.st_mode))
        return fail_with_hint(error, ERROR_INVALID, "name a .wasm file", "the module %s is not a regular file",
                              wasm->name);
    if (below && !path_within(real, policy->workspace))
        return fail_with_hint(error, ERROR_DENIED, "if you mean where it leads, name that file",
                              "the module %s is a link out of the workspace, to %s", wasm->name, real);
    wasm->source = real;
    wasm->module = INSIDE_WASM_MODULE;
    return true;
}

bool wasm_prepare(struct sandbox *sandbox, const cordon_config *config, const char *name, uint64_t fuel,
                  cordon_error **error)
{
    struct policy *policy = &sandbox->policy;
    struct wasm *wasm = arena_alloc(&sandbox->arena, sizeof *wasm);
    if (!wasm)
        return fail_no_memory(error);
    if (fuel > INT64_MAX)
        return fail(error, ERROR_INVALID, "the most fuel that can be given is %" PRId64, INT64_MAX);
    *wasm = (struct wasm){name, .fuel = fuel};
    if (!check_policy(policy, config, error) || (name && !place_module(sandbox, wasm, error)) ||
        !(wasm->helper = helper_find(&sandbox->arena, "cordon-wasm", error)) ||
        !wasm_library_find(&sandbox->arena, policy, wasm->helper, &wasm->library, error))
        return false;
    policy->network.enabled = false;
    policy->has_packages = false;
    policy->mirrors = (struct mirrors){0};
    policy->no_cache = true;
    sandbox->wasm = wasm;
    return arena_check(&sandbox->arena, error);
}

/* WASI has one right for a whole tree, so a folder is writable if any part is. The mounts then tell the parts apart. */
static bool preopen(struct sandbox *sandbox, const char *name, const char *folder, cordon_error **error)
{
    if (path_within(INSIDE_WASM, folder) || path_within(folder, INSIDE_WASM) || path_within(folder, "/proc"))
        return fail_with_hint(error, ERROR_DENIED, "choose another folder",
                              "a module cannot be given %s, through which it could reach its own runtime", folder);
    const struct mount *cover = mount_covering(&sandbox->plan.mounts, folder);
    if (!cover || cover->kind == MOUNT_HIDDEN)
        return true;
    bool writable = cover->writable;
    list_each (mount, &sandbox->plan.mounts)
        writable |= mount->writable && path_within(mount->target, folder);
    list_each (earlier_one, &sandbox->wasm->preopens)
        if (text_equal(earlier_one->path, name))
            return true;
    list_add(&sandbox->arena, &sandbox->wasm->preopens, (struct preopen){name, writable});
    return true;
}

static bool is_preopened(const struct sandbox *sandbox, const char *path)
{
    list_each (folder, &sandbox->wasm->preopens)
        if (path_within(path, text_equal(folder->path, ".") ? sandbox->plan.directory : folder->path))
            return true;
    return false;
}

/* Folders first; then each single file must lie in one of them. */
static bool preopen_grants(struct sandbox *sandbox, bool takes_folders, cordon_error **error)
{
    const struct planner planner = {&sandbox->arena, &sandbox->policy, .plan = &sandbox->plan};
    const struct locations *lists[] = {&sandbox->facts->write, &sandbox->facts->read};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        list_each (grant, lists[i]) {
            const char *path = inside_path(&planner, grant->path);
            const char *name = inside_path(&planner, grant->name);
            if (takes_folders && grant->kind == LOCATION_FOLDER &&
                (!preopen(sandbox, path, path, error) || !preopen(sandbox, name, name, error)))
                return false;
            if (!takes_folders && grant->kind == LOCATION_FILE && !is_preopened(sandbox, path))
                return fail_with_hint(error, ERROR_UNSUPPORTED, "name its folder, or pass the file on stdin",
                                      "a WebAssembly module cannot be given the single file %s: WASI opens folders",
                                      grant->name);
        }
    return true;
}

static void show_file(struct sandbox *sandbox, const char *target, const char *source, const char *reason)
{
    list_add(&sandbox->arena, &sandbox->plan.mounts, (struct mount){MOUNT_BIND, target, source, .reason = reason});
}

bool wasm_shape_plan(struct sandbox *sandbox, cordon_error **error)
{
    struct wasm *wasm = sandbox->wasm;
    struct plan *plan = &sandbox->plan;
    if (sandbox->facts->features.is_remote)
        return fail_with_hint(error, ERROR_UNSUPPORTED, "pass --backend native, or use a local engine",
                              "a WebAssembly module cannot run on a remote engine");
    wasm->preopens = (struct preopens){0};
    if (!preopen(sandbox, ".", plan->directory, error) ||
        (sandbox->policy.view == WORKSPACE_WHOLE && !preopen(sandbox, plan->workspace, plan->workspace, error)) ||
        !preopen_grants(sandbox, true, error) || !preopen(sandbox, "/tmp", "/tmp", error) ||
        !preopen(sandbox, INSIDE_HOME, INSIDE_HOME, error) || !preopen_grants(sandbox, false, error))
        return false;

    show_file(sandbox, INSIDE_WASM_HELPER, wasm->helper, "cordon-wasm");
    show_file(sandbox, INSIDE_WASM_LIBRARY, wasm->library.path, "Wasmtime");
    if (wasm->source)
        show_file(sandbox, INSIDE_WASM_MODULE, wasm->source, "the module");
    list_add(&sandbox->arena, &plan->mounts,
             (struct mount){MOUNT_SCRATCH, INSIDE_WASM_PRIVATE, .is_folder = true, .writable = true,
                            .size = PRIVATE_SIZE, .reason = "cordon-wasm's verdict"});
    if (wasm->fuel)
        list_add(&sandbox->arena, &plan->guarantees,
                 (struct guarantee){"fuel", LEVEL_SUPERVISED, "counted by Wasmtime"});
    return arena_check(&sandbox->arena, error);
}

bool wasm_shape_spawn(struct sandbox *sandbox, struct spawn *spawn, cordon_error **error)
{
    struct wasm *wasm = sandbox->wasm;
    struct arena *arena = &sandbox->arena;
    const struct limits *limits = &sandbox->plan.limits;
    bool is_parallel = !limits->pids || limits->pids >= (uint64_t)sysconf(_SC_NPROCESSORS_ONLN) + SPARE_THREADS;
    const char *orders[WASM_ARGUMENT_FOLDERS] = {
        (INSIDE_WASM_HELPER),
        [WASM_ARGUMENT_MAJOR] = arena_format(arena, "%lu", wasm->library.major),
        [WASM_ARGUMENT_FUEL] = arena_format(arena, "%" PRIu64, wasm->fuel),
        [WASM_ARGUMENT_MEMORY] = arena_format(arena, "%" PRIu64, limits->memory),
        [WASM_ARGUMENT_IS_PARALLEL] = is_parallel ? "1" : "0",
        [WASM_ARGUMENT_MODULE] = wasm->module,
        [WASM_ARGUMENT_FOLDER_COUNT] = arena_format(arena, "%zu", wasm->preopens.count),
    };
    for (size_t i = 0; i < COUNT_OF(orders); i++)
        list_add(arena, &wasm->argv, orders[i]);
    list_each (folder, &wasm->preopens)
        list_add(arena, &wasm->argv, arena_format(arena, "%c%s", folder->writable ? 'w' : 'r', folder->path));
    list_each (argument, spawn->argv)
        list_add(arena, &wasm->argv, *argument);
    list_each (variable, spawn->env)
        list_add(arena, &wasm->env, arena_format(arena, WASM_VARIABLE_PREFIX "%s", *variable));
    spawn->argv = &wasm->argv;
    spawn->env = &wasm->env;
    spawn->flags &= ~(unsigned)SPAWN_INHERIT_ENVIRONMENT;
    return arena_check(arena, error);
}
