/* Tells the manager what was allowed and denied. Counts are gathered here, so that a request costs no message. */
#pragma once

#include "policy/match.h"
#include "wire/proxy_messages.h"

void events_allowed(const struct destination *destination);
void events_denied(const struct destination *destination, const struct denial *denial);
void events_obstacle(enum obstacle_kind kind, const struct destination *destination, size_t secret);
/* Sends the new counts. Only the last call waits for room in the socket; other calls leave the rest for later. */
void events_flush(int socket, bool is_last);
/* From now on each new denial is sent at once. Unless name is "", a 403 gives the line for cordon allow. */
void events_serve_owner(const char *name);
/* The body of a 403. */
void denial_explain(const struct destination *destination, const struct denial *denial, char *out, size_t size);

#define EXPLANATION_SIZE 1536
/* Sends everything unreported, empties the lists, and sends PROXY_CAUGHT_UP. */
bool events_catch_up(int socket);
