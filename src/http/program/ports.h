/* The reverse proxy to ports inside a sandbox. Each request gets a connection of its own there. */
#pragma once

#include "http/program/request.h"

/* For a request that may enter: request->guest is set. */
void ports_forward(struct http_request *request);
