#include "http/program/egress.h"

#include "base/text.h"
#include "http/program/settings.h"
#include "policy/amendments.h"
#include "policy/match.h"

#include <arpa/inet.h>
#include <ifaddrs.h>

#define IPV4_PREFIX 96
#define EVERY_HOST "*"

static bool is_wildcard(const struct sockaddr_storage *address)
{
    if (address->ss_family == AF_INET)
        return ((const struct sockaddr_in *)address)->sin_addr.s_addr == htonl(INADDR_ANY);
    return IN6_IS_ADDR_UNSPECIFIED(&((const struct sockaddr_in6 *)address)->sin6_addr);
}

static void add_host(struct arena *arena, struct strings *deny, const char *host)
{
    strings_add_once(arena, deny, arena_format(arena, "%s:%u", host, settings.port));
}

static bool add_interfaces(struct arena *arena, struct strings *deny, cordon_error **error)
{
    struct ifaddrs *interfaces = NULL;
    if (getifaddrs(&interfaces) != 0)
        return fail_errno(error, "cannot list this machine's addresses");
    for (const struct ifaddrs *each = interfaces; each; each = each->ifa_next) {
        char text[INET6_ADDRSTRLEN];
        int family = each->ifa_addr ? each->ifa_addr->sa_family : AF_UNSPEC;
        if (family == AF_INET &&
            inet_ntop(family, &((struct sockaddr_in *)each->ifa_addr)->sin_addr, text, sizeof text))
            add_host(arena, deny, text);
        if (family == AF_INET6 &&
            inet_ntop(family, &((struct sockaddr_in6 *)each->ifa_addr)->sin6_addr, text, sizeof text))
            add_host(arena, deny, arena_format(arena, "[%s]", text));
    }
    freeifaddrs(interfaces);
    return true;
}

bool egress_name_server(struct arena *arena, struct strings *deny, cordon_error **error)
{
    static const char *const loopback[] = {"localhost", "127.0.0.0/8", "0.0.0.0", "[::1]", "[::]"};
    bool is_everywhere = is_wildcard(&settings.address);
    for (size_t i = 0; i < COUNT_OF(loopback) && (settings.is_loopback || is_everywhere); i++)
        add_host(arena, deny, loopback[i]);
    add_host(arena, deny, settings.host);
    /* A proxy in front of the server has another address, but the same names. */
    struct rule rule;
    const char *names = arena_format(arena, "*.%s", settings.domain);
    if (rule_parse(arena, names, &rule, NULL))
        strings_add(arena, deny, names);
    return !is_everywhere || add_interfaces(arena, deny, error);
}

/* The SDK's name for all traffic is the range of every IPv4 address. */
static bool parse_hosts(struct arena *arena, const char *hosts, struct rule *rule, cordon_error **error)
{
    if (!rule_parse(arena, text_equal(hosts, "0.0.0.0/0") ? EVERY_HOST : hosts, rule, error))
        return false;
    return (!rule->port && !rule->path && !rule->methods.count) ||
           fail_with_hint(error, ERROR_INVALID, "leave out the port, method or path",
                          "'%s' is not a host, an address or a range", hosts);
}

/* No block that is set aside is smaller than 256 addresses. */
static bool is_public(const struct rule *range)
{
    struct address address = range->address;
    if (range->prefix_length < (address_is_ipv4(&address) ? IPV4_PREFIX + 16 : 128))
        return false;
    unsigned blocks = range->prefix_length < IPV4_PREFIX + 24 ? 1U << (IPV4_PREFIX + 24 - range->prefix_length) : 1;
    address.bytes[14] &= (unsigned char)~(blocks - 1);
    for (unsigned i = 0; i < blocks; i++, address.bytes[14]++)
        if (address_classify(&address) != ADDRESS_PUBLIC)
            return false;
    return true;
}

/* A rule for a range opens private addresses, and one for a single address opens local ones, which wider rules do not.
 */
static bool opens_more(const struct rule *wide, const struct rule *narrow)
{
    if (narrow->kind != RULE_RANGE)
        return rule_names_loopback(narrow);
    if (wide->kind != RULE_RANGE)
        return !is_public(narrow);
    return narrow->prefix_length == 128 && address_classify(&narrow->address) == ADDRESS_LOCAL;
}

/* The operator's rule, with its methods, port and path, for fewer hosts. */
static const char *narrow_rule(struct arena *arena, const struct rule *wide, const struct rule *narrow)
{
    const char *text = "";
    list_each (method, &wide->methods)
        text = arena_format(arena, "%s%s%s", text, text[0] ? "," : "", *method);
    return arena_format(arena, "%s%s%s%s%s", text, text[0] ? " " : "", narrow->text,
                        wide->port ? arena_format(arena, ":%u", wide->port) : "", wide->path ? wide->path : "");
}

bool egress_allow(struct arena *arena, const char *hosts, struct strings *allow, cordon_error **error)
{
    const struct network_policy *policy = &settings.policy.network;
    struct rule asked;
    if (!parse_hosts(arena, hosts, &asked, error))
        return false;
    bool is_allowed = asked.kind == RULE_ANY_HOST;
    list_each (rule, &policy->allow) {
        bool is_whole = rule_includes_hosts(&asked, rule);
        if (!policy->enabled || !(is_whole || (rule_includes_hosts(rule, &asked) && !opens_more(rule, &asked))))
            continue;
        struct rule common = *rule;
        if (!is_whole && !rule_parse(arena, narrow_rule(arena, rule, &asked), &common, error))
            return false;
        bool is_denied = false;
        amendments_find_override(policy, &common, &is_denied);
        if (!is_denied)
            strings_add_once(arena, allow, common.text);
        is_allowed |= !is_denied;
    }
    return is_allowed || fail_with_hint(error, ERROR_DENIED, "have the operator add it with --allow",
                                        "'%s' is not among the hosts that this server allows", hosts);
}

bool egress_deny(struct arena *arena, const char *hosts, struct strings *deny, cordon_error **error)
{
    struct rule rule;
    if (!parse_hosts(arena, hosts, &rule, error))
        return false;
    strings_add_once(arena, deny, rule.text);
    return true;
}

bool egress_apply(cordon_sandbox *sandbox, const struct strings *allow, const struct strings *deny,
                  cordon_error **error)
{
    if (!settings.policy.network.enabled)
        return true;
    if (!deny->count || !allow->count)
        return cordon_sandbox_set_rules(sandbox, NULL, deny->items, NULL, error);
    if (strings_contain(deny, EVERY_HOST) && !strings_contain(allow, EVERY_HOST))
        return cordon_sandbox_set_rules(sandbox, allow->items, (const char *[]){EVERY_HOST, NULL}, NULL, error);
    /* Within one set deny wins, and between changes the later one does. */
    return cordon_sandbox_set_rules(sandbox, allow->items, deny->items, NULL, error) &&
           cordon_sandbox_allow(sandbox, allow->items, NULL, error);
}
