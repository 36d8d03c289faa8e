/* DNS over TCP, for a pod whose commands may have no UDP. Each query goes on to the DNS stub as a datagram. */
#pragma once

#include "init/init.h"

/* Listens on TCP at the address to which this datagram socket is bound. */
bool dns_relay_start(const struct init *init, int stub);
/* Readable when dns_relay_step has work; or -1. */
int dns_relay_awaited(const struct init *init);
void dns_relay_step(const struct init *init);
