/* What a WebAssembly module adds to a plan: its runtime's files, and the folders that it can open. */
#include "base/path.h"
#include "base/text.h"
#include "plan/planner.h"
#include "wire/wasm_messages.h"

#define PRIVATE_SIZE ((uint64_t)1 << 20)

/* WASI has one right for a whole tree, so a folder is writable if any part is. The mounts then tell the parts apart. */
static bool preopen(struct planner *planner, const char *name, const char *folder)
{
    if (path_within(INSIDE_WASM, folder) || path_within(folder, INSIDE_WASM) || path_within(folder, "/proc"))
        return fail_with_hint(planner->error, ERROR_DENIED, "choose another folder",
                              "a module cannot be given %s, through which it could reach its own runtime", folder);
    const struct mount *cover = mount_covering(&planner->plan->mounts, folder);
    if (!cover || cover->kind == MOUNT_HIDDEN)
        return true;
    bool writable = cover->writable;
    list_each (mount, &planner->plan->mounts)
        writable |= mount->writable && path_within(mount->target, folder);
    list_each (known, &planner->plan->preopens)
        if (text_equal(known->path, name))
            return true;
    list_add(planner->arena, &planner->plan->preopens, (struct preopen){name, writable});
    return true;
}

static bool is_preopened(const struct planner *planner, const char *path)
{
    list_each (folder, &planner->plan->preopens)
        if (path_within(path, text_equal(folder->path, ".") ? planner->plan->directory : folder->path))
            return true;
    return false;
}

/* Called once to preopen the granted folders, and again to check that each granted file lies in a preopened one. */
static bool preopen_grants(struct planner *planner, bool takes_folders)
{
    const struct locations *lists[] = {&planner->facts->write, &planner->facts->read};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        list_each (grant, lists[i]) {
            const char *path = inside_path(planner, grant->path);
            const char *name = inside_path(planner, grant->name);
            if (takes_folders && grant->kind == LOCATION_FOLDER &&
                (!preopen(planner, path, path) || !preopen(planner, name, name)))
                return false;
            if (!takes_folders && grant->kind == LOCATION_FILE && !is_preopened(planner, path))
                return fail_with_hint(planner->error, ERROR_UNSUPPORTED, "name its folder, or pass the file on stdin",
                                      "a WebAssembly module cannot be given the single file %s: WASI opens folders",
                                      grant->name);
        }
    return true;
}

static void show_file(struct planner *planner, const char *target, const char *source, const char *reason)
{
    list_add(planner->arena, &planner->plan->mounts, (struct mount){MOUNT_BIND, target, source, .reason = reason});
}

bool plan_wasm(struct planner *planner)
{
    const struct wasm_facts *wasm = planner->facts->wasm;
    struct plan *plan = planner->plan;
    if (planner->facts->features.is_remote)
        return fail_with_hint(planner->error, ERROR_UNSUPPORTED, "pass --backend native, or use a local engine",
                              "a WebAssembly module cannot run on a remote engine or in a pod");
    if (!preopen(planner, ".", plan->directory) ||
        (planner->policy->view == WORKSPACE_WHOLE && !preopen(planner, plan->workspace, plan->workspace)) ||
        !preopen_grants(planner, true) || !preopen(planner, "/tmp", "/tmp") ||
        !preopen(planner, INSIDE_HOME, INSIDE_HOME) || !preopen_grants(planner, false))
        return false;

    show_file(planner, INSIDE_WASM_HELPER, wasm->helper, "cordon-wasm");
    show_file(planner, INSIDE_WASM_LIBRARY, wasm->library, "Wasmtime");
    if (wasm->module)
        show_file(planner, INSIDE_WASM_MODULE, wasm->module, "the module");
    list_add(planner->arena, &plan->mounts,
             (struct mount){MOUNT_SCRATCH, INSIDE_WASM_PRIVATE, .is_folder = true, .writable = true,
                            .size = PRIVATE_SIZE, .reason = "cordon-wasm's verdict"});
    if (wasm->has_fuel)
        list_add(planner->arena, &plan->guarantees,
                 (struct guarantee){"fuel", LEVEL_SUPERVISED, "counted by Wasmtime"});
    return true;
}
