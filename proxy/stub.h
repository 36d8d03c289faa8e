/* The sandbox's name server. It answers from the rules alone, and passes no query on. */
#pragma once

#include "policy/policy.h"
#include "wire/frame.h"

/* Takes over a datagram socket. */
bool stub_open(int given_socket, const struct network_policy *given_policy);
/* Takes PROXY_NAMED, and answers the queries that waited for it. */
bool stub_add_name(struct frame *frame);
