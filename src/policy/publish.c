#include "policy/publish.h"

#include "base/text.h"
#include "policy/match.h"

#define PUBLISH_LIMIT 64

/* What follows the port, or NULL. */
static const char *read_port(const char *text, uint16_t *port)
{
    size_t digits = strspn(text, "0123456789");
    unsigned long value = digits > 0 && digits <= 5 ? strtoul(text, NULL, 10) : 0;
    *port = (uint16_t)value;
    return digits > 0 && digits <= 5 && value <= UINT16_MAX ? text + digits : NULL;
}

bool publish_parse(const char *text, struct published_port *port, cordon_error **error)
{
    const char *rest = read_port(text, &port->outside);
    port->inside = port->outside;
    if (rest && *rest == ':')
        rest = read_port(rest + 1, &port->inside);
    return (rest && !*rest && port->inside) ||
           fail_with_hint(
               error, ERROR_INVALID,
               "write PORT or HOST_PORT:PORT, each from 1 to 65535, or 0:PORT for any free port of the host; "
               "the address is always 127.0.0.1",
               "'%s' is not a port to publish", text);
}

bool publish_has_room(const struct published_ports *ports, cordon_error **error)
{
    return ports->count < PUBLISH_LIMIT ||
           fail_with_hint(error, ERROR_INVALID, "publish fewer", "more than %d ports are published", PUBLISH_LIMIT);
}

bool apply_publish(struct draft *draft, const struct option *option, const char *value, cordon_error **error)
{
    (void)option;
    struct published_ports *ports = &draft->policy->network.publish;
    struct published_port port;
    if (!publish_parse(value, &port, error))
        return false;
    list_each (each, ports) {
        if (each->outside == port.outside && (port.outside || each->inside == port.inside)) {
            *each = port;
            return true;
        }
    }
    if (!publish_has_room(ports, error))
        return false;
    list_add(draft->arena, ports, port);
    return true;
}

/* A connection would go round between the two without end. */
static bool check_loop(const struct rules *allow, uint16_t port, cordon_error **error)
{
    list_each (rule, allow)
        if (rule_names_loopback(rule) && (rule->port ? rule->port == port : port == 80 || port == 443))
            return fail_with_hint(error, ERROR_INVALID, "give the server inside another port",
                                  "port %u cannot be published, because the rule '%s' leads it to the host", port,
                                  rule->text);
    return true;
}

bool publish_check_port(const struct network_policy *network, struct published_port port, cordon_error **error)
{
    if (!network->enabled)
        return fail_with_hint(error, ERROR_INVALID,
                              "leave out --no-network, or add --permit network; no host is allowed unless named",
                              "port %u cannot be published while the network is off", port.inside);
    if (port.inside == network->proxy_port)
        return fail_with_hint(error, ERROR_INVALID, "move the proxy with --proxy-port",
                              "port %u cannot be published, because the proxy has it", port.inside);
    return check_loop(&network->allow, port.inside, error) && check_loop(&network->later_allow, port.inside, error);
}

bool publish_check(const struct network_policy *network, cordon_error **error)
{
    list_each (port, &network->publish)
        if (!publish_check_port(network, *port, error))
            return false;
    return true;
}
