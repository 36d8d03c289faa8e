/* Finds the device nodes that the permissions expose. */
#include "facts/facts.h"

#include <glob.h>
#include <sys/stat.h>

#define DEVICE_LIMIT 256

static const struct {
    cordon_permissions permission;
    const char *pattern;
} kinds[] = {
    {CORDON_PERMIT_GPU, "/dev/dri/card[0-9]*"},
    {CORDON_PERMIT_GPU, "/dev/dri/renderD[0-9]*"},
    {CORDON_PERMIT_GPU, "/dev/nvidia[0-9]*"},
    {CORDON_PERMIT_GPU, "/dev/nvidiactl"},
    {CORDON_PERMIT_GPU, "/dev/nvidia-uvm"},
    {CORDON_PERMIT_GPU, "/dev/nvidia-uvm-tools"},
    {CORDON_PERMIT_GPU, "/dev/nvidia-modeset"},
    {CORDON_PERMIT_GPU, "/dev/kfd"},
    {CORDON_PERMIT_GPU, "/dev/dxg"},
    {CORDON_PERMIT_AUDIO, "/dev/snd/*"},
    {CORDON_PERMIT_VIDEO, "/dev/video[0-9]*"},
    {CORDON_PERMIT_VIDEO, "/dev/media[0-9]*"},
};

static void gather_device(struct arena *arena, const char *name, cordon_permissions permission, struct devices *found)
{
    struct location node = locate(arena, "/", name);
    struct stat status;
    if (node.kind != LOCATION_SPECIAL || stat(node.path, &status) != 0 || !S_ISCHR(status.st_mode))
        return;
    bool needs_group = (status.st_mode & S_IRWXG) >> 3 & ~status.st_mode & S_IRWXO;
    list_add(arena, found, {node.name, node.path, needs_group ? status.st_gid : 0, permission});
}

bool facts_gather_devices(struct arena *arena, const struct policy *policy, struct facts *facts, cordon_error **error)
{
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (!(policy->permissions & kinds[i].permission))
            continue;
        __attribute__((cleanup(globfree))) glob_t names = {0};
        /* NOLINTNEXTLINE(concurrency-mt-unsafe): only expanding '~' is unsafe, and that is not asked for */
        if (glob(kinds[i].pattern, 0, NULL, &names) == GLOB_NOSPACE)
            return fail_no_memory(error);
        for (size_t at = 0; at < names.gl_pathc; at++)
            gather_device(arena, names.gl_pathv[at], kinds[i].permission, &facts->devices);
    }
    return facts->devices.count <= DEVICE_LIMIT ||
           fail_with_hint(error, ERROR_UNSUPPORTED, "permit fewer kinds of device",
                          "the permissions cover more than %d device nodes", DEVICE_LIMIT);
}
