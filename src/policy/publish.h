/* --publish: ports inside that the host's loopback may reach. */
#pragma once

#include "policy/options.h"

option_applier apply_publish;
/* Once the policy is merged: refuses what contradicts a published port. */
bool publish_check(const struct network_policy *network, cordon_error **error);
bool publish_check_port(const struct network_policy *network, struct published_port port, cordon_error **error);
/* [HOST_PORT:]PORT. A host port of 0 stands for any free one. */
bool publish_parse(const char *text, struct published_port *port, cordon_error **error);
bool publish_has_room(const struct published_ports *ports, cordon_error **error);
