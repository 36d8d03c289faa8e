/* E2B's protocol, one table for each of its services. */
#pragma once

#include "http/program/route.h"

extern const struct http_route sandbox_routes[];
extern const struct http_route template_routes[];
extern const struct http_route build_routes[];
extern const struct http_route process_routes[];
extern const struct http_route interpreter_routes[];
extern const struct http_route file_routes[];
extern const struct http_route filesystem_routes[];
extern const struct http_route watcher_routes[];
extern const struct http_route pausing_routes[];
extern const struct http_route snapshot_routes[];
