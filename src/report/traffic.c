#include "report/traffic.h"

#include "base/text.h"
#include "base/units.h"

#include <inttypes.h>

#define LOGGED_LIMIT 20

void traffic_add(struct traffic *traffic, bool is_denied, struct traffic_entry added)
{
    struct traffic_entries *entries = is_denied ? &traffic->denied : &traffic->allowed;
    list_each (entry, entries) {
        if (entry->port == added.port && text_equal(entry->host, added.host) &&
            text_equal(entry->reason, added.reason) && text_equal(entry->hint, added.hint)) {
            entry->requests += added.requests;
            return;
        }
    }
    struct arena *arena = &traffic->arena;
    if (entries->count < PROXY_ENTRY_LIMIT)
        list_add(arena, entries,
                 {arena_copy(arena, added.host), arena_copy(arena, added.reason), arena_copy(arena, added.hint),
                  added.port, added.requests});
    else
        traffic->omitted += added.requests;
}

void traffic_add_obstacle(struct traffic *traffic, struct obstacle added)
{
    list_each (known, &traffic->obstacles)
        if (known->kind == added.kind && known->secret == added.secret && known->port == added.port &&
            text_equal(known->host, added.host))
            return;
    if (traffic->obstacles.count == PROXY_OBSTACLE_LIMIT)
        return;
    added.host = arena_copy(&traffic->arena, added.host);
    list_add(&traffic->arena, &traffic->obstacles, added);
}

static void log_denial(const struct traffic_entry *entry, const struct policy *policy, const struct log *log)
{
    bool is_ipv6 = strchr(entry->host, ':') != NULL;
    char port[sizeof ":65535"] = "";
    if (entry->port) /* a refused look-up has none */
        text_format(port, sizeof port, ":%u", entry->port);
    log_notice(log, "denied %s%s%s%s: %s%s%s%s", is_ipv6 ? "[" : "", entry->host, is_ipv6 ? "]" : "", port,
               entry->reason, *entry->hint ? "; to allow it, add " : "", entry->hint,
               *entry->hint ? where_flags_go(policy) : "");
}

void traffic_log(struct traffic *traffic, const struct policy *policy, const struct log *log)
{
    if (traffic->capped && !traffic->has_logged_cap) {
        const char *flow = flow_name(traffic->capped);
        char size[UNITS_TEXT_SIZE];
        log_notice(log, "the network was closed at the cap of %s %s; to allow more, raise --max-%s%s",
                   units_format_size(size, traffic->capped == FLOW_SENT ? policy->network.max_sent
                                                                        : policy->network.max_received),
                   flow, flow, where_flags_go(policy));
        traffic->has_logged_cap = true;
    }
    size_t first = traffic->logged_denials;
    size_t count = traffic->denied.count - first;
    traffic->logged_denials += count;
    for (size_t i = 0; i < count && i < LOGGED_LIMIT; i++)
        log_denial(&traffic->denied.items[first + i], policy, log);
    if (count > LOGGED_LIMIT)
        log_notice(log, "%zu more denials are in the report (--report FILE)", count - LOGGED_LIMIT);
    if (traffic->omitted > 0 && traffic->denied.count == PROXY_ENTRY_LIMIT && !traffic->has_logged_omitted) {
        log_notice(log, "the report had no room for %" PRId64 " more requests", traffic->omitted);
        traffic->has_logged_omitted = true;
    }
}

static void report_entries(const struct traffic_entries *entries, bool *failed, json_object *array)
{
    list_each (entry, entries) {
        json_object *item = json_put_object(failed, array, NULL);
        json_put_text(failed, item, "host", entry->host);
        json_put_number(failed, item, "port", entry->port);
        if (*entry->reason) {
            json_put_text(failed, item, "reason", entry->reason);
            json_put_text(failed, item, "hint", *entry->hint ? entry->hint : NULL);
        } else {
            json_put_number(failed, item, "requests", entry->requests);
        }
    }
}

void traffic_report(const struct traffic *traffic, bool *failed, json_object *report)
{
    json_object *object = json_put_object(failed, report, "network");
    report_entries(&traffic->allowed, failed, json_put_array(failed, object, "allowed"));
    report_entries(&traffic->denied, failed, json_put_array(failed, object, "denied"));
    json_put_number(failed, object, "sent_bytes", traffic->sent);
    json_put_number(failed, object, "received_bytes", traffic->received);
    json_put_text(failed, object, "capped", traffic->capped ? flow_name(traffic->capped) : NULL);
    if (traffic->omitted > 0)
        json_put_number(failed, object, "omitted", traffic->omitted);
    *failed |= traffic->arena.failed;
}
