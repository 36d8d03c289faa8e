#include "backend/link_root.h"

bool link_assume_root(struct link *link, const struct plan *plan, cordon_error **error)
{
    auto_frame struct frame frame = frame_new(MESSAGE_ASSUME_ROOT, ++link->last_id);
    frame_add_number(&frame, plan->uid);
    frame_add_number(&frame, plan->gid);
    frame_add_number(&frame, plan->groups.count);
    list_each (group, &plan->groups)
        frame_add_number(&frame, *group);
    return link_ask(link, &frame, MESSAGE_DONE, error);
}
