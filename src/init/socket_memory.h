/* What waits in the socket buffers of the sandbox's network namespace, whoever holds the sockets. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Adds to *bytes. False if the kernel would not list some kind of socket through diag, a NETLINK_SOCK_DIAG socket. */
bool socket_memory_count(int proc, int diag, uint64_t *bytes);
