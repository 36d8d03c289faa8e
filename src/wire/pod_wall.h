/* How cordon-init keeps a pod's commands from the cluster's network. It says which in its answer to MESSAGE_CONFINE. */
#pragma once

enum pod_wall {
    POD_WALL_NONE,      /* this is no pod */
    POD_WALL_NAMESPACE, /* a network namespace of its own */
    POD_WALL_SOCKETS,   /* the only Internet sockets are IPv4 TCP ones that it has bound to the loopback device */
};
