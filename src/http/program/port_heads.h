/* Which header lines pass between a client and a port inside a sandbox. */
#pragma once

#include "http/program/port_reply.h"

/* "NAME: VALUE" for each header that goes inside. None holds cordon's keys or tokens, or says where the body ends. */
struct strings port_request_lines(struct http_request *request);
bool port_wants_websocket(struct http_request *request);
/* Those that go outside. */
struct http_pairs port_reply_fields(const struct port_reply *reply, struct arena *arena);
