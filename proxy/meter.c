#include "proxy/meter.h"

#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"
#include "proxy/loop.h"
#include "wire/frame.h"

static uint64_t caps[FLOW_COUNT], totals[FLOW_COUNT];
static enum flow capped;
static struct denial denial;
static bool has_changed;

void meter_start(const struct network_policy *policy)
{
    caps[FLOW_SENT] = policy->max_sent;
    caps[FLOW_RECEIVED] = policy->max_received;
}

void meter_note_activity(void)
{
    has_changed = true;
}

bool meter_take(enum flow flow, size_t length)
{
    has_changed = true;
    if (flow == FLOW_NONE)
        return true;
    if (capped)
        return false;
    if (!caps[flow] || length <= caps[flow] - totals[flow]) {
        totals[flow] += length;
        return true;
    }
    capped = flow;
    char size[UNITS_TEXT_SIZE];
    text_format(denial.reason, sizeof denial.reason, "the run has reached --max-%s %s", flow_name(flow),
                units_format_size(size, caps[flow]));
    return false;
}

const struct denial *meter_denial(void)
{
    return &denial;
}

void meter_flush(int socket, bool is_last)
{
    if (!has_changed || (!is_last && !loop_can_send(socket)))
        return;
    auto_frame struct frame frame = frame_new(PROXY_TRAFFIC, 0);
    frame_add_number(&frame, totals[FLOW_SENT]);
    frame_add_number(&frame, totals[FLOW_RECEIVED]);
    frame_add_number(&frame, capped);
    has_changed = !frame_send(socket, &frame, deadline_in(SECOND));
}
