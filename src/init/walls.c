#include "init/walls.h"

#include "base/clock.h"

#include <sys/stat.h>

#define PLAN_TIMEOUT (120 * SECOND)

static void read_steps(struct walls *walls, struct arena *arena, struct frame *frame)
{
    walls->steps.count = 0;
    for (uint64_t left = frame_number(frame); left > 0 && !frame->malformed; left--) {
        uint64_t kind = frame_number(frame);
        struct wall_step step = {.step = (enum step)kind};
        step.flags = frame_number(frame);
        step.target = arena_copy(arena, frame_text(frame));
        step.text = arena_copy(arena, frame_text(frame));
        step.size = frame_number(frame);
        frame->malformed |= kind >= STEP_COUNT || step.target[0] != '/';
        list_add(arena, &walls->steps, step);
    }
}

static void copy_strings(struct frame *frame, struct arena *arena, struct strings *copies)
{
    struct strings texts = {0};
    frame_strings(frame, arena, &texts);
    list_each (text, &texts)
        strings_add(arena, copies, *text);
}

static void read_ids(struct walls *walls, struct frame *frame)
{
    walls->uid = (uid_t)frame_number(frame);
    walls->gid = (gid_t)frame_number(frame);
}

static void read_image(struct image_walls *image, struct arena *arena, struct frame *frame)
{
    struct id_map *map = &image->id_map;
    map->kind = (enum id_map_kind)frame_number(frame);
    map->uid = (uid_t)frame_number(frame);
    map->gid = (gid_t)frame_number(frame);
    map->first_uid = (uid_t)frame_number(frame);
    map->first_gid = (gid_t)frame_number(frame);
    map->uid_program = arena_copy(arena, frame_text(frame));
    map->gid_program = arena_copy(arena, frame_text(frame));
    image->has_root_inside = frame_number(frame) != 0;
    image->pids = frame_number(frame);
    image->upper = arena_copy(arena, frame_text(frame));
    copy_strings(frame, arena, &image->layers);
    copy_strings(frame, arena, &image->shared);
    for (uint64_t left = frame_number(frame); left > 0 && !frame->malformed; left--)
        list_add(arena, &image->groups, (gid_t)frame_number(frame));
    frame->malformed |= image->layers.count == 0;
}

bool walls_receive(struct walls *walls, enum walls_part part, int link, struct arena *arena, cordon_error **error)
{
    auto_frame struct frame frame = {0};
    if (!frame_receive(link, &frame, FRAME_LIMIT, deadline_in(PLAN_TIMEOUT)))
        return fail_errno(error, "the plan did not arrive whole");
    if (part == WALLS_FIRST_PART) {
        walls->cover_socket = frame.fd_count ? frame_take_fd(&frame, 0, S_IFSOCK) : -1;
        walls->cgroup_version = frame_number(&frame);
        copy_strings(&frame, arena, &walls->cgroups);
    } else {
        read_ids(walls, &frame);
    }
    if (part == WALLS_SECOND_PART)
        walls->root_shown_as = (uid_t)frame_number(&frame);
    if (part == WALLS_IMAGE_PART)
        read_image(&walls->image, arena, &frame);
    else
        read_steps(walls, arena, &frame);
    if (frame.type != MESSAGE_WALLS || frame.fd_count > (part == WALLS_FIRST_PART ? 1U : 0U) || !frame_is_whole(&frame))
        return fail(error, ERROR_PROTOCOL, "the plan did not arrive whole");
    return arena_check(arena, error);
}
