/* Connections from the host to a server inside. Their bytes are carried unread. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Takes over a client, and asks the manager for a connection to that port inside. */
void published_open(int client, uint16_t port);
size_t published_count(void);
/* In each sweep. */
void published_expire(int64_t now);
