#include "proxy/amend.h"

#include "policy/amendments.h"
#include "proxy/approval.h"
#include "proxy/bounds.h"
#include "proxy/server.h"
#include "proxy/tunnel.h"
#include "proxy/upstream.h"
#include "wire/proxy_messages.h"

static struct arena memory_in_force, memory_of_next;
static struct amendments next;

static bool take_rule(struct frame *frame)
{
    struct amendment added = {.is_deny = frame_number(frame) != 0};
    if (next.count == AMENDMENT_LIMIT || !rule_parse(&memory_of_next, frame_text(frame), &added.rule, NULL))
        return false;
    list_add(&memory_of_next, &next, added);
    return frame_is_whole(frame);
}

bool amend_handle_frame(struct frame *frame, struct network_policy *policy)
{
    if (frame->type == PROXY_RULE)
        return take_rule(frame);
    amendments_install(&memory_of_next, &next, policy);
    if (memory_of_next.failed)
        _exit(1);
    arena_free(&memory_in_force);
    memory_in_force = memory_of_next;
    memory_of_next = (struct arena){0};
    next = (struct amendments){0};

    tunnels_review();
    server_review();
    upstream_review(policy);
    approvals_review();
    auto_frame struct frame done = frame_new(PROXY_CAUGHT_UP, 0);
    return frame_send(PROXY_CONTROL_FD, &done, deadline_in(OPENING_TIMEOUT));
}
