#include "wasm/wasm.h"

#include "base/helper.h"
#include "base/path.h"
#include "base/text.h"

#include <inttypes.h>
#include <sys/stat.h>

/* Compiling in parallel takes one thread for each CPU, and the rest of Wasmtime may take this many. */
#define SPARE_THREADS 16

/* workspace-write allows @packages by default, so that rule alone does not count as asking for a network. */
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

/* A module in the workspace is read from inside, so hidden paths, links and a stage apply as to any other file. */
static bool place_module(struct arena *arena, const struct policy *policy, struct wasm *wasm, cordon_error **error)
{
    const char *path = path_join(arena, policy->directory, wasm->name);
    const char *real = path_resolve(arena, path);
    int cause = errno;
    const char *below = path_below(path, policy->workspace);
    if (!below && real)
        below = path_below(real, policy->workspace);
    if (below && policy->view == WORKSPACE_WHOLE && (real || policy->stage)) {
        wasm->module = path_join(arena, policy->mount_at ? policy->mount_at : policy->workspace, below);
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
    wasm->facts.module = real;
    wasm->module = INSIDE_WASM_MODULE;
    return true;
}

static bool find_files(struct arena *arena, const struct policy *policy, struct wasm *wasm, cordon_error **error)
{
    if ((wasm->name && !place_module(arena, policy, wasm, error)) ||
        !(wasm->facts.helper = helper_find(arena, "cordon-wasm", error)) ||
        !wasm_library_find(arena, policy, wasm->facts.helper, &wasm->library, error))
        return false;
    wasm->facts.library = wasm->library.path;
    return arena_check(arena, error);
}

struct wasm *wasm_prepare(struct arena *arena, struct policy *policy, const cordon_config *config, const char *name,
                          uint64_t fuel, cordon_error **error)
{
    struct wasm *wasm = arena_alloc(arena, sizeof *wasm);
    if (fuel > INT64_MAX) {
        error_set(error, ERROR_INVALID, "the most fuel that can be given is %" PRId64, INT64_MAX);
        return NULL;
    }
    if (!arena_check(arena, error) || !check_policy(policy, config, error))
        return NULL;
    *wasm = (struct wasm){name, .fuel = fuel, .facts.has_fuel = fuel != 0};
    if (!find_files(arena, policy, wasm, error))
        return NULL;
    policy->network.enabled = false;
    policy->has_packages = false;
    policy->mirrors = (struct mirrors){0};
    policy->no_cache = true;
    return wasm;
}

bool wasm_shape_spawn(struct wasm *wasm, struct arena *arena, const struct plan *plan, struct spawn *spawn,
                      cordon_error **error)
{
    const struct limits *limits = &plan->limits;
    bool is_parallel = !limits->pids || limits->pids >= (uint64_t)sysconf(_SC_NPROCESSORS_ONLN) + SPARE_THREADS;
    const char *arguments[WASM_ARGUMENT_FOLDERS] = {
        (INSIDE_WASM_HELPER),
        [WASM_ARGUMENT_MAJOR] = arena_format(arena, "%lu", wasm->library.major),
        [WASM_ARGUMENT_FUEL] = arena_format(arena, "%" PRIu64, wasm->fuel),
        [WASM_ARGUMENT_MEMORY] = arena_format(arena, "%" PRIu64, limits->memory),
        [WASM_ARGUMENT_IS_PARALLEL] = is_parallel ? "1" : "0",
        [WASM_ARGUMENT_MODULE] = wasm->module,
        [WASM_ARGUMENT_FOLDER_COUNT] = arena_format(arena, "%zu", plan->preopens.count),
    };
    for (size_t i = 0; i < COUNT_OF(arguments); i++)
        list_add(arena, &wasm->argv, arguments[i]);
    list_each (folder, &plan->preopens)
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
