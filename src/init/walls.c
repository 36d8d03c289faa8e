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

bool walls_receive(struct walls *walls, enum walls_part part, int link, struct arena *arena, cordon_error **error)
{
    auto_frame struct frame frame = {0};
    if (!frame_receive(link, &frame, FRAME_LIMIT, deadline_in(PLAN_TIMEOUT)))
        return fail_errno(error, "the plan did not arrive whole");
    if (part == WALLS_FIRST_PART) {
        struct strings cgroups = {0};
        walls->cover_socket = frame.fd_count ? frame_take_fd(&frame, 0, S_IFSOCK) : -1;
        walls->cgroup_version = frame_number(&frame);
        frame_strings(&frame, arena, &cgroups);
        list_each (folder, &cgroups)
            strings_add(arena, &walls->cgroups, *folder);
    } else {
        walls->uid = (uid_t)frame_number(&frame);
        walls->gid = (gid_t)frame_number(&frame);
    }
    read_steps(walls, arena, &frame);
    if (frame.type != MESSAGE_WALLS || frame.fd_count > (part == WALLS_FIRST_PART ? 1U : 0U) || !frame_is_whole(&frame))
        return fail(error, ERROR_PROTOCOL, "the plan did not arrive whole");
    return arena_check(arena, error);
}
