#include "backend/link_usage.h"

bool link_read_usage(struct link *link, struct arena *arena, struct live_usages *usages, cordon_error **error)
{
    auto_frame struct frame frame = frame_new(MESSAGE_USAGE, ++link->last_id);
    if (!link_ask(link, &frame, MESSAGE_DONE, error))
        return false;
    do {
        struct live_usage usage = {.helper = frame_number(&frame)};
        usage.memory = frame_number(&frame) & (INT64_MAX / 2);
        usage.cpu_time = (int64_t)(frame_number(&frame) & (INT64_MAX / 2));
        usage.processes = frame_number(&frame) & INT32_MAX;
        list_add(arena, usages, usage);
    } while (!frame.malformed && !frame_is_whole(&frame));
    return arena_check(arena, error) &&
           (frame_is_whole(&frame) || fail(error, ERROR_PROTOCOL, "the sandbox sent a malformed message"));
}
