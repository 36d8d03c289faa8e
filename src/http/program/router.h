/* Finds a request's route, checks who asks, and calls the handler. */
#pragma once

#include "http/program/request.h"

void router_route(struct http_request *request);
