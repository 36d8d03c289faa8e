/* The bounds on what a sandbox can make the proxy hold or wait for. docs/network.md lists them. */
#pragma once

#include "base/clock.h"

#define CONNECTION_LIMIT 1024 /* more wait in the listener's backlog */
#define FD_LIMIT 8192
#define HEADER_LIMIT ((size_t)80 << 10)
#define BODY_WINDOW ((size_t)128 << 10) /* what is held of a body before its sender must wait */

#define OPENING_TIMEOUT (30 * SECOND) /* for each of: CONNECT, the look-up, the connection, a TLS handshake */
#define IDLE_TIMEOUT (3600 * SECOND)  /* for a tunnel or a request on which no byte moves */
