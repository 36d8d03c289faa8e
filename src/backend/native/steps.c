#include "backend/native/steps.h"

#include "base/path.h"
#include "base/text.h"
#include "wire/messages.h"

#include <limits.h>

#define MEMORY_SETTINGS "/sys/kernel/mm"
#define LOOPBACK "/sys/class/net/lo/"
#define BOOT_ID "/proc/sys/kernel/random/boot_id"
#define IN_ROOT (STEP_IN_MADE_UP | STEP_IN_FROZEN)

/* These come first, so that the plan's own mounts, such as /dev/shm, go on top. */
static const struct kernel_step usual_steps[] = {
    {STEP_PROC, STEP_IS_FOLDER, "/proc", ""},
    {STEP_BIND, STEP_IS_FOLDER, "/sys/devices/system", "/sys/devices/system"},
    /* The host's own entry for the loopback would show its traffic. */
    {STEP_FILE, 0, LOOPBACK "address", "00:00:00:00:00:00\n"},
    {STEP_FILE, 0, LOOPBACK "flags", "0x9\n"},
    {STEP_FILE, 0, LOOPBACK "ifindex", "1\n"},
    {STEP_FILE, 0, LOOPBACK "mtu", "65536\n"},
    {STEP_FILE, 0, LOOPBACK "operstate", "unknown\n"},
    {STEP_FILE, 0, LOOPBACK "type", "772\n"},
    {STEP_FILE, STEP_IS_FOLDER, "/dev/mqueue", ""}, /* PID 1 mounts it once it is in the IPC namespace */
    {STEP_TERMINALS, STEP_IS_FOLDER, "/dev/pts", ""},
    {STEP_DEVICE, 0, "/dev/null", "/dev/null"},
    {STEP_DEVICE, 0, "/dev/zero", "/dev/zero"},
    {STEP_DEVICE, 0, "/dev/full", "/dev/full"},
    {STEP_DEVICE, 0, "/dev/random", "/dev/random"},
    {STEP_DEVICE, 0, "/dev/urandom", "/dev/urandom"},
    {STEP_DEVICE, 0, "/dev/tty", "/dev/tty"},
    {STEP_LINK, 0, "/dev/ptmx", "pts/ptmx"},
    {STEP_LINK, 0, "/dev/fd", "/proc/self/fd"},
    {STEP_LINK, 0, "/dev/stdin", "/proc/self/fd/0"},
    {STEP_LINK, 0, "/dev/stdout", "/proc/self/fd/1"},
    {STEP_LINK, 0, "/dev/stderr", "/proc/self/fd/2"},
};

static const enum step steps_of_kinds[] = {
    [MOUNT_BIND] = STEP_BIND, [MOUNT_SCRATCH] = STEP_SCRATCH, [MOUNT_EMPTY] = STEP_EMPTY,
    [MOUNT_FILE] = STEP_FILE, [MOUNT_HIDDEN] = STEP_HIDDEN,   [MOUNT_LINK] = STEP_LINK,
};

static void add_step(struct frame *frame, enum step step, unsigned flags, const char *target, const char *text,
                     uint64_t size)
{
    frame_add_number(frame, step);
    frame_add_number(frame, flags);
    frame_add_text(frame, target);
    frame_add_text(frame, text ? text : "");
    frame_add_number(frame, size);
}

static unsigned flags_of(const struct plan *plan, const struct mount *mount)
{
    unsigned flags = (mount->is_folder ? STEP_IS_FOLDER : 0U) | (mount->writable ? STEP_IS_WRITABLE : 0U) |
                     (mount->is_system ? 0U : STEP_AS_OWNER);
    if (text_equal(mount->target, INSIDE_CPU_LIST))
        return flags;
    for (const struct mount *above = mount; above-- > plan->mounts.items;) {
        if (!path_within(mount->target, above->target))
            continue;
        if (above->kind == MOUNT_SCRATCH)
            return flags | STEP_IN_MADE_UP;
        return above->kind == MOUNT_EMPTY ? flags | IN_ROOT : flags;
    }
    return flags | IN_ROOT;
}

struct kernel_steps steps_of_kernel(struct arena *arena)
{
    struct kernel_steps steps = {0};
    for (size_t i = 0; i < COUNT_OF(usual_steps); i++)
        list_add(arena, &steps, usual_steps[i]);
    if (access(MEMORY_SETTINGS, X_OK) == 0)
        list_add(arena, &steps, {STEP_BIND, STEP_IS_FOLDER, MEMORY_SETTINGS, MEMORY_SETTINGS});
    return steps;
}

void steps_add_kernel(struct frame *frame, const struct kernel_steps *steps)
{
    frame_add_number(frame, steps->count);
    list_each (step, steps)
        add_step(frame, step->step, step->flags | IN_ROOT, step->target, step->text, 0);
}

/* Where nobody can change user or the image's files, one id does, and gives the command the caller's own files. */
static enum id_map_kind kind_of_map(const struct plan *plan)
{
    bool needs_range = plan->has_root_inside || plan->root.is_writable;
    return plan->id_map.kind == ID_MAP_RANGE && !needs_range ? ID_MAP_SINGLE : plan->id_map.kind;
}

bool steps_add_image(struct frame *frame, struct arena *arena, const struct plan *plan)
{
    const struct id_map *map = &plan->id_map;
    enum id_map_kind kind = kind_of_map(plan);
    struct strings shared = {0};
    list_each (mount, &plan->mounts)
        if (kind != ID_MAP_SINGLE && (plan->has_root_inside || kind == ID_MAP_RANGE) && mount->kind == MOUNT_BIND &&
            mount->writable && mount->is_folder && !mount->is_pin)
            strings_add_once(arena, &shared, mount->upper ? mount->upper : mount->source);

    const uint64_t numbers[] = {plan->uid, plan->gid, kind, map->uid, map->gid, map->first_uid, map->first_gid};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        frame_add_number(frame, numbers[i]);
    frame_add_text(frame, kind == ID_MAP_RANGE ? map->uid_program : "");
    frame_add_text(frame, kind == ID_MAP_RANGE ? map->gid_program : "");
    frame_add_number(frame, plan->has_root_inside);
    frame_add_number(frame, plan->supervised.pids);
    frame_add_text(frame, plan->root.is_writable ? plan->root.upper : "");
    frame_add_strings(frame, &plan->root.layers);
    frame_add_strings(frame, &shared);
    frame_add_number(frame, plan->groups.count);
    list_each (group, &plan->groups)
        frame_add_number(frame, *group);
    return shared.count > 0;
}

void steps_add(struct frame *frame, const struct plan *plan)
{
    /* The kernel mounts no new /proc for a nested sandbox while a file of this one is covered. */
    bool has_boot_id = plan->policy->boot_id && !plan->policy->allow_nested;
    frame_add_number(frame, has_boot_id + plan->devices.count + plan->mounts.count);
    if (has_boot_id)
        add_step(frame, STEP_FILE, 0, BOOT_ID, plan->policy->boot_id, 0);
    list_each (device, &plan->devices)
        add_step(frame, STEP_DEVICE, IN_ROOT, device->target, device->source, device->group);
    list_each (mount, &plan->mounts) {
        char layers[2 * PATH_MAX];
        if (mount->is_pin && mount->writable)
            add_step(frame, STEP_PIN, STEP_IS_FOLDER, mount->target, mount->source, 0);
        else if (!mount->upper)
            add_step(frame, steps_of_kinds[mount->kind], flags_of(plan, mount), mount->target,
                     mount->kind == MOUNT_BIND ? mount->source : mount->content, mount->size);
        else if (text_format(layers, sizeof layers, "%s%s", mount->source, mount->upper))
            add_step(frame, STEP_OVERLAY, flags_of(plan, mount), mount->target, layers, strlen(mount->source));
    }
}
