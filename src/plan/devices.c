/* The device nodes that the permissions gpu, audio and video expose. */
#include "plan/planner.h"

static const cordon_permissions kinds[] = {CORDON_PERMIT_GPU, CORDON_PERMIT_AUDIO, CORDON_PERMIT_VIDEO};

void plan_devices(struct planner *planner)
{
    struct arena *arena = planner->arena;
    struct plan *plan = planner->plan;
    cordon_permissions present = 0;
    const char *nodes = "the minimal /dev, and";
    list_each (device, &planner->facts->devices) {
        list_add(arena, &plan->devices, *device);
        present |= device->permission;
        nodes = arena_format(arena, "%s %s", nodes, device->target);
    }
    if (present)
        list_add(arena, &plan->guarantees, {"devices", LEVEL_ENFORCED, nodes});
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (planner->policy->permissions & kinds[i] & ~present)
            list_add(arena, &plan->warnings,
                     arena_format(arena, "%s is permitted, but this machine has no such device",
                                  cordon_permission_name(kinds[i])));
}
