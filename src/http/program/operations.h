/* The routes for whoever runs the server: its health and its metrics. */
#pragma once

#include "http/program/route.h"

extern const struct http_route operation_routes[];
