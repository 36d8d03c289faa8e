#include "report/traffic.h"

#include "base/text.h"
#include "base/units.h"
#include "policy/match.h"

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

static void log_entry(const char *verb, const struct traffic_entry *entry, const char *reason,
                      const struct policy *policy, const struct log *log)
{
    bool is_ipv6 = strchr(entry->host, ':') != NULL;
    char port[sizeof ":65535"] = "";
    if (entry->port) /* a look-up has none */
        text_format(port, sizeof port, ":%u", entry->port);
    char remedy[REMEDY_SIZE];
    denial_remedy(entry->hint, policy ? policy->sandbox : NULL, remedy);
    log_notice(log, "%s %s%s%s%s: %s%s", verb, is_ipv6 ? "[" : "", entry->host, is_ipv6 ? "]" : "", port, reason,
               remedy);
}

void traffic_log_question(const struct traffic_entry *entry, const struct policy *policy, const struct log *log)
{
    log_entry("waiting for", entry, "no rule names it, and it is denied in a minute", policy, log);
}

static void log_denials(struct traffic *traffic, size_t end, const struct policy *policy, const struct log *log)
{
    size_t first = traffic->logged_denials;
    size_t count = end > first ? end - first : 0;
    traffic->logged_denials += count;
    for (size_t i = first; i < first + count && i < first + LOGGED_LIMIT; i++)
        log_entry("denied", &traffic->denied.items[i], traffic->denied.items[i].reason, policy, log);
    if (count > LOGGED_LIMIT)
        log_notice(log, "%zu more denials are in the report (--report FILE)", count - LOGGED_LIMIT);
}

/* The first command began last, so what is new to any of them is new to it. */
void traffic_announce(struct traffic *first, const struct policy *policy, const struct log *log)
{
    for (size_t i = first->announced_denials; i < first->denied.count; i++)
        log_entry("denied", &first->denied.items[i], first->denied.items[i].reason, policy, log);
    for (struct traffic *each = first; each; each = each->next)
        each->announced_denials = each->denied.count;
}

void traffic_log_announced(struct traffic *traffic, const struct policy *policy, const struct log *log)
{
    log_denials(traffic, traffic->announced_denials, policy, log);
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
    log_denials(traffic, traffic->denied.count, policy, log);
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

static void report_rules(const struct traffic *traffic, bool *failed, json_object *network)
{
    const struct network_policy *policy = traffic->rules ? traffic->rules : &(struct network_policy){0};
    json_object *rules = json_put_object(failed, network, "rules");
    json_object *array = json_put_array(failed, rules, "allow");
    list_each (rule, &policy->allow)
        json_put_text(failed, array, NULL, rule->text);
    array = json_put_array(failed, rules, "deny");
    list_each (rule, &policy->deny)
        json_put_text(failed, array, NULL, rule->text);
    array = json_put_array(failed, rules, "added");
    list_each (each, &traffic->amendments) {
        json_object *item = json_put_object(failed, array, NULL);
        json_put_text(failed, item, "action", each->is_deny ? "deny" : "allow");
        json_put_text(failed, item, "rule", each->rule.text);
    }
    array = json_put_array(failed, network, "published");
    list_each (port, &traffic->published) {
        json_object *item = json_put_object(failed, array, NULL);
        json_put_number(failed, item, "host_port", port->outside);
        json_put_number(failed, item, "port", port->inside);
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
    report_rules(traffic, failed, object);
    if (traffic->omitted > 0)
        json_put_number(failed, object, "omitted", traffic->omitted);
    *failed |= traffic->arena.failed;
}
