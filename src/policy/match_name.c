/* What the rules say about a name when no port is known, as in a DNS query. */
#include "base/text.h"
#include "policy/match.h"

static void try_port(const struct network_policy *policy, struct destination *destination, uint16_t port,
                     struct name_ports *ports, struct denial *denial)
{
    for (size_t i = 0; i < ports->count; i++)
        if (ports->items[i] == port)
            return;
    struct denial this_port;
    destination->port = port;
    if (match_destination(policy, destination, &this_port) != ACCESS_DENIED) {
        if (ports->count < COUNT_OF(ports->items))
            ports->items[ports->count++] = port;
    } else if (!denial->reason[0]) {
        *denial = this_port;
    }
}

bool match_name(const struct network_policy *policy, const char *name, struct name_ports *ports, struct denial *denial)
{
    struct destination destination = {0};
    text_format(destination.host, sizeof destination.host, "%s", name);
    ports->count = 0;
    denial->reason[0] = '\0';
    try_port(policy, &destination, 443, ports, denial);
    try_port(policy, &destination, 80, ports, denial);
    const struct rules *lists[] = {&policy->later_allow, &policy->allow};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        list_each (rule, lists[i])
            if (rule->port && rule->kind != RULE_RANGE)
                try_port(policy, &destination, rule->port, ports, denial);
    return ports->count > 0;
}

bool rule_names_loopback(const struct rule *rule)
{
    static const struct address ipv4 = {{[10] = 0xff, 0xff, 127}};
    static const struct address ipv6 = {{[15] = 1}};
    if (rule->kind == RULE_NAME)
        return text_equal(rule->host, "localhost");
    return rule->kind == RULE_RANGE && rule->prefix_length == 128 &&
           (address_in_range(&rule->address, &ipv4, 96 + 8) || address_in_range(&rule->address, &ipv6, 128));
}
