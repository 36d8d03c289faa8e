/* Accepts the sandbox's connections, and takes CONNECT, which libmicrohttpd cannot answer. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Takes over the listener. */
bool acceptor_open(int given_listener);
/* Before each iteration of the loop. Accepts only while the proxy is below its connection limit. */
void acceptor_update_watch(void);
/* In each sweep. */
void acceptor_expire(int64_t now);
