#include "backend/link_disk.h"

static bool is_watched(const struct plan *plan)
{
    return plan->disk_places.overlays.count || plan->disk_places.folders.count;
}

bool link_limit_disk(struct link *link, const struct plan *plan, cordon_error **error)
{
    if (!is_watched(plan))
        return true;
    auto_frame struct frame frame = frame_new(MESSAGE_LIMIT_DISK, ++link->last_id);
    frame_add_number(&frame, plan->limits.disk);
    frame_add_strings(&frame, &plan->disk_places.overlays);
    frame_add_strings(&frame, &plan->disk_places.folders);
    return link_ask(link, &frame, MESSAGE_DONE, error);
}

void link_check_disk(struct link *link, const struct plan *plan, struct usage *usage)
{
    if (!is_watched(plan) || link->fd < 0)
        return;
    auto_frame struct frame frame = frame_new(MESSAGE_CHECK_DISK, ++link->last_id);
    frame_add_number(&frame, false);
    if (link_ask(link, &frame, MESSAGE_DONE, NULL))
        usage->disk_stops = frame_number(&frame);
}

bool link_measure_disk(struct link *link, const struct plan *plan, uint64_t *bytes, cordon_error **error)
{
    *bytes = 0;
    if (!is_watched(plan))
        return true;
    auto_frame struct frame frame = frame_new(MESSAGE_CHECK_DISK, ++link->last_id);
    frame_add_number(&frame, true);
    if (!link_ask(link, &frame, MESSAGE_DONE, error))
        return false;
    frame_number(&frame);
    *bytes = frame_number(&frame);
    return true;
}
